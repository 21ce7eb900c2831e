"""The draft workbench: a FastAPI application for writing drafts, scoring files and training models.

The names are imported on first use, so the training subprocess (`worker.py`) does not import FastAPI.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tweet_models.exceptions import require_extra

__all__ = ["build_app", "launch", "serve"]

if TYPE_CHECKING:
    from tweet_models.app.server import build_app, launch, serve
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with require_extra("app"):
            import_module("python_multipart")  # FastAPI would report its absence as a RuntimeError.
            return getattr(import_module("tweet_models.app.server"), name)
