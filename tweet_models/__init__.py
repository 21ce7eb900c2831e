"""Small Hugging Face models that learn from your own posts.

The public names are declared once, as the imports of `__init__.pyi`. Type checkers read that stub directly. At run
time each name is imported on first use, so importing the package loads no heavy dependency.
"""

import ast
import os
from functools import cache
from importlib import import_module
from pathlib import Path

__version__ = "0.1.0"

# These libraries report usage by default. Each reads its setting when it is first imported, so all are set here.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")


@cache
def _read_exports() -> dict[str, str]:
    """Map each public name to the module that `__init__.pyi` imports it from."""
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: f"{__name__}.{node.module}" for node in imports for alias in node.names}


def __getattr__(name: str) -> object:
    """Import a public name from its module."""
    if name == "__all__":
        return sorted(_read_exports())
    if name not in _read_exports():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_read_exports()[name]), name)


def __dir__() -> list[str]:
    """List the public names without importing them."""
    return [*_read_exports(), "__version__"]
