"""Warning suppression and the bounded thread map."""

import logging
import warnings
from itertools import count, islice

import pytest

from tests.helpers import ROOT, run_python
from tweet_models.utils.runtime import THREAD_COUNT, map_in_threads, suppress_warnings


def test_suppress_warnings_affects_only_library_loggers_and_restores_them(caplog, recwarn):
    library_logger = logging.getLogger("matplotlib.font_manager")
    with suppress_warnings():
        warnings.warn("suppressed", stacklevel=1)
        library_logger.warning("suppressed")
        logging.getLogger("web_server").warning("from the server")
    library_logger.warning("after the block")
    assert caplog.messages == ["from the server", "after the block"]
    assert not recwarn


@pytest.mark.slow
def test_onnx_export_and_chart_drawing_print_nothing(tmp_path):
    code = """
        import io, os, sys
        os.dup2(1, 2)
        from matplotlib.figure import Figure
        from tweet_models import export_onnx
        from tweet_models.utils.runtime import suppress_warnings
        export_onnx(sys.argv[1], sys.argv[2], int8=True)
        with suppress_warnings():
            figure = Figure()
            figure.text(0, 0, "你好", family="missing font")
            figure.savefig(io.StringIO(), format="svg")
    """
    assert run_python(code, ROOT / "tests/fixtures/format-2/relative-position-bias", tmp_path / "onnx") == ""


def test_map_in_threads_keeps_order_and_bounds_read_ahead():
    items = count()
    assert list(islice(map_in_threads(str, items), 3)) == ["0", "1", "2"]
    assert next(items) <= 3 + THREAD_COUNT
