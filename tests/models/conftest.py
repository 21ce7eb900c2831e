import pytest
import torch

from tests.models.tiny_configs import CONFIG_FACTORIES, get_auto_class


@pytest.fixture(params=CONFIG_FACTORIES)
def model(request):
    """Each tiny model, with noise added to every weight so that zero-initialized layers affect the output."""
    torch.manual_seed(0)
    config = CONFIG_FACTORIES[request.param]()
    model = get_auto_class(config).from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model
