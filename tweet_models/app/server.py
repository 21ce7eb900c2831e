"""Serve the workbench, the web page for scoring drafts and training models, with FastAPI and uvicorn."""

import logging
import mimetypes
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from tweet_models.app import draft_routes, file_routes, training_routes
from tweet_models.app.context import APP_DIRECTORY, AppConfig, AppState, RequestContext
from tweet_models.app.model_registry import ModelReference
from tweet_models.app.uploads import PUBLIC_UPLOAD_LIMIT_MB
from tweet_models.arguments import DEFAULT_PORT, DeviceName, PathLike
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.persistence.model_directory import CLASSIFIER, LANGUAGE_MODEL
from tweet_models.utils.devices import resolve_device
from tweet_models.utils.runtime import set_termination_handler

logger = logging.getLogger(__name__)

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
# The number of consecutive ports, from DEFAULT_PORT, that are tried when no port is given.
PORT_SEARCH_COUNT = 100
# How long `stop` waits for requests in progress.
SHUTDOWN_TIMEOUT_SECONDS = 5
# The browser loads nothing from another host and runs no inline script.
CONTENT_SECURITY_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'"

# Browsers refuse a script or a style sheet of another type. `mimetypes` would take these from the Windows registry.
STATIC_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
CROSS_ORIGIN_REFUSAL = '<p>The workbench does not accept cross-origin requests. <a href="/">Open it directly</a>.</p>'
CallNext = Callable[[Request], Awaitable[Response]]


class WorkbenchServer:
    """A uvicorn server that runs the workbench in a daemon thread. `launch` creates it.

    Attributes:
        url: The address of the workbench, with a trailing slash.
    """

    def __init__(self, state: AppState, host: str, port: int | None) -> None:
        listener = _bind_socket(host, port)
        self.url = f"http://{'localhost' if host == '0.0.0.0' else host}:{listener.getsockname()[1]}/"
        self._state = state
        # With log_config=None, uvicorn does not reconfigure the logging of the calling process.
        config = uvicorn.Config(_build_asgi_app(state), log_config=None, log_level="warning", access_log=False)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        _running_servers.add(self)
        _handled_signals.extend(set_termination_handler(_stop_servers_and_terminate))

    def wait(self) -> None:
        """Block until the server stops. A `KeyboardInterrupt` stops it and is not propagated."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                time.sleep(0.1)
        self.stop()

    def stop(self) -> None:
        """Close the port, cancel a running training job, which stays resumable, and delete the uploads."""
        self._server.should_exit = True
        self._thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        self._state.jobs.cancel_all()
        self._state.uploads.close()
        _running_servers.discard(self)
        while _handled_signals and not _running_servers and threading.current_thread() is threading.main_thread():
            signal.signal(_handled_signals.pop(), signal.SIG_DFL)


# The termination signals are handled for as long as any server runs.
_running_servers: set[WorkbenchServer] = set()
_handled_signals: list[int] = []


def _stop_servers_and_terminate(signal_number: int) -> None:
    """Stop every server, and then take the signal's default action, which alone would leave the uploads on disk."""
    for server in list(_running_servers):
        server.stop()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def build_app(
    model: PathLike | None = None, lm: PathLike | None = None, *, runs: PathLike = "runs", device: DeviceName = "auto"
) -> AppConfig:
    """Resolve the models and the settings of the web page that `launch` serves.

    Args:
        model: A classifier's directory or Hub id, or `general` for the built-in zero-shot model. Defaults to the
            newest saved classifier, or to `general` if there is none.
        lm: The directory or Hub id of the language model that suggests next words. If `model` is not given either,
            defaults to the newest one that was trained on the same file as the classifier.
        runs: The directory in which new models are saved. The models in it and in its parent are listed.
        device: The device for inference and training.

    Returns:
        The configuration to pass to `launch`.

    Raises:
        UserError: If a model cannot be opened or the device cannot be used.
    """
    resolve_device(device)  # An unusable device is rejected before the first request.
    return AppConfig(
        model=ModelReference.resolve(model, CLASSIFIER) if model else None,
        lm=ModelReference.resolve(lm, LANGUAGE_MODEL) if lm else None,
        runs_directory=Path(runs).expanduser().absolute(),
        device=device,
    )


def launch(app: AppConfig, *, host: str = "127.0.0.1", port: int | None = None, block: bool = True) -> WorkbenchServer:
    """Load the models and serve the workbench.

    Args:
        app: The result of `build_app`.
        host: The address to listen on. Any but `127.0.0.1`, `localhost` and `[::1]` makes the workbench public: it
            has no training and no model list, limits the size of uploads, and reads no private file of a model.
        port: The port to listen on. Defaults to 7860, or the next free one. With 0, the operating system chooses.
        block: Whether to serve until Ctrl-C. If False, the server runs in the background.

    Returns:
        The server. If `block` is False, it accepts connections at `url` until its `stop` method is called.

    Raises:
        UserError: If a model given to `build_app` cannot be loaded, or the port is invalid or in use.
    """
    state = AppState(app, is_public=host not in LOOPBACK_HOSTS)
    try:
        state.preload_models()
    except UserError as error:
        if app.model or app.lm:
            raise
        logger.warning(error.message)  # The page shows the error too, and can train or open another model.
    server = WorkbenchServer(state, host, port)
    if block:
        server.wait()
    return server


def serve(
    model: PathLike | None = None, lm: PathLike | None = None, *, port: int | None = None, device: DeviceName = "auto"
) -> None:
    """Serve the workbench on loopback until Ctrl-C, and print its URL. This is `tweet-models app`.

    Args:
        model: The classifier, as for `build_app`.
        lm: The language model, as for `build_app`.
        port: The port, as for `launch`.
        device: The device for inference and training.

    Raises:
        UserError: If a model, the device or the port cannot be used.
    """
    server = launch(build_app(model, lm, device=device), port=port, block=False)
    print(f"The workbench is at {server.url} (Ctrl-C stops it).", flush=True)
    server.wait()


def _bind_socket(host: str, port: int | None) -> socket.socket:
    """Return a socket that listens on `port`, or on the first free port from DEFAULT_PORT if `port` is None."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    candidate_ports = range(DEFAULT_PORT, DEFAULT_PORT + PORT_SEARCH_COUNT) if port is None else [port]
    for candidate_port in candidate_ports:
        try:
            listener = socket.create_server((host.strip("[]"), candidate_port), family=family)
        except (OSError, OverflowError, TypeError) as error:
            last_error = error
        else:
            # asyncio disables Nagle's algorithm only on listeners that it creates. Connections inherit the option.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise UserError(
        f"Port {candidate_port!r} cannot be used on {host}: {last_error}".rstrip(".") + ".",
        value=port,
        hint=Message("Set {} to a free port between 1 and 65535.", Parameter("port")),
    ) from last_error


def _build_asgi_app(state: AppState) -> FastAPI:
    """Register the routes and the middleware. A public workbench has no training, model or report routes."""
    # openapi_url=None also removes /docs and /redoc.
    app = FastAPI(
        openapi_url=None, telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False}
    )
    app.state.app_state = state
    for suffix, media_type in STATIC_MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/layout", StaticFiles(directory=APP_DIRECTORY / "static"))
    app.include_router(draft_routes.router)
    app.include_router(file_routes.router)
    app.add_exception_handler(UserError, _handle_error)
    app.add_exception_handler(OSError, _handle_error)
    app.middleware("http")(_add_security_headers)
    if state.is_public:
        app.add_middleware(RequestBodyLimitMiddleware, max_body_size=PUBLIC_UPLOAD_LIMIT_MB * 10**6)
    else:
        app.include_router(training_routes.router)
        # Any site that the user visits can send requests to loopback, cross-origin or by DNS rebinding.
        app.middleware("http")(_reject_cross_origin_requests)
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK_HOSTS)
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    """Render a `UserError` or an `OSError` with status 400: as a page for GET, and as a fragment otherwise."""
    if not isinstance(error, UserError):
        error = UserError(f"{error}.", hint="Check the directory's permissions and the free disk space.")
    context = RequestContext.from_request(request)
    render = context.render_page if request.method == "GET" else context.render_fragment
    return render("error", status_code=HTTPStatus.BAD_REQUEST, error=error.message)


async def _add_security_headers(request: Request, call_next: CallNext) -> Response:
    response = await call_next(request)
    # A Hugging Face Space embeds the public workbench in a frame of another origin.
    frame_policy = "" if request.app.state.app_state.is_public else "; frame-ancestors 'self'"
    response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY + frame_policy
    response.headers["Cache-Control"] = "no-store"
    return response


async def _reject_cross_origin_requests(request: Request, call_next: CallNext) -> Response:
    """Refuse a request that another origin's page caused. Browsers send no `Origin` with a GET of a link or image."""
    source_urls = [request.headers[name] for name in ("origin", "referer") if name in request.headers]
    has_foreign_url = any(urlsplit(url).netloc != request.headers["host"] for url in source_urls)
    if has_foreign_url or request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return HTMLResponse(CROSS_ORIGIN_REFUSAL, HTTPStatus.FORBIDDEN)
    return await call_next(request)
