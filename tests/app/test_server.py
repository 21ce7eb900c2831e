"""Starting and stopping the server, and what the package imports."""

import logging
import mimetypes
import signal
import socket
import tempfile
from urllib.parse import urlsplit

import httpx
import pytest

from tests.helpers import find_free_port, run_python
from tweet_models import UserError
from tweet_models.app import build_app, launch


@pytest.fixture
def app(classifier_directory, runs_directory):
    return build_app(classifier_directory, runs=runs_directory)


@pytest.fixture
def occupied_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """The directory in which this process and its subprocesses create temporary files."""
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def upload_draft_file(url):
    assert httpx.post(f"{url}score/upload", files={"files": ("drafts.txt", b"A draft")}).status_code == 204


def test_stop_releases_the_port_and_deletes_uploads(app, temporary_directory, caplog):
    caplog.set_level(logging.INFO)
    port = find_free_port()
    server = launch(app, port=port, block=False)
    assert server.url == f"http://127.0.0.1:{port}/"
    upload_draft_file(server.url)
    assert list(temporary_directory.rglob("drafts.txt"))
    server.stop()
    assert not list(temporary_directory.glob("tweet-models-*"))
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]
    launch(app, port=port, block=False).stop()


def test_launch_blocks_until_keyboard_interrupt(app, monkeypatch):
    port, status_codes = find_free_port(), []

    class InterruptingClock:
        @staticmethod
        def sleep(seconds):
            status_codes.append(httpx.get(f"http://127.0.0.1:{port}/layout/main.js").status_code)
            if len(status_codes) == 2:
                raise KeyboardInterrupt

    monkeypatch.setattr("tweet_models.app.server.time", InterruptingClock)
    launch(app, port=port)
    assert status_codes == [200, 200]
    socket.create_server(("127.0.0.1", port)).close()


def test_default_port_falls_back_to_the_next_free_one(app, occupied_port, monkeypatch):
    monkeypatch.setattr("tweet_models.app.server.DEFAULT_PORT", occupied_port)
    server = launch(app, block=False)
    server.stop()
    assert occupied_port < urlsplit(server.url).port < occupied_port + 100


def test_occupied_or_invalid_port_raises_user_error(app, occupied_port):
    for port in (occupied_port, 70_000, -1, "80"):
        with pytest.raises(UserError, match=f"Port {port!r} cannot be used") as error_info:
            launch(app, port=port, block=False)
        assert (error_info.value.parameter, error_info.value.value) == ("port", port)


def test_connections_disable_nagles_algorithm(app):
    """With it, the body of each response would wait for the client to acknowledge the headers."""
    server = launch(app, port=0, block=False)
    with httpx.Client() as client:
        client.get(f"{server.url}layout/main.js")
        (connection,) = server._server.server_state.connections
        has_no_delay = connection.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    server.stop()
    assert has_no_delay


def test_language_model_selected_as_classifier_is_an_error(start_server, classifier_directory, nnlm_directory):
    response = httpx.get(start_server(classifier_directory, nnlm_directory), params={"model": str(nnlm_directory)})
    assert response.status_code == 400
    assert "is not a classifier. Choose another." in response.text


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_exits_with_status_0_and_deletes_uploads(
    start_server_process, classifier_directory, temporary_directory, signal_number
):
    process, url = start_server_process(classifier_directory, "--port", find_free_port())
    upload_draft_file(url)
    assert list(temporary_directory.rglob("drafts.txt"))
    process.send_signal(signal_number)
    assert process.wait(timeout=60) == 0
    assert not list(temporary_directory.glob("tweet-models-*"))


@pytest.mark.slow
def test_worker_needs_no_web_framework_and_a_missing_one_names_the_extra():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["fastapi", "python_multipart", "starlette", "uvicorn"]))
        import tweet_models.app.worker
        try:
            from tweet_models.app import serve
        except tweet_models.UserError as error:
            print(error)
    """
    assert "pip install '.[app]'" in run_python(code)


@pytest.mark.slow
@pytest.mark.parametrize("block", [True, False])
def test_sigterm_to_launch_deletes_uploads(classifier_directory, temporary_directory, block):
    code = """
        import os, signal, sys, threading, time, httpx
        from tweet_models.app import build_app, launch
        model, port, block = sys.argv[1:]

        def upload_and_terminate():
            client = httpx.Client(transport=httpx.HTTPTransport(retries=10))
            response = client.post(f"http://127.0.0.1:{port}/score/upload", files={"files": ("drafts.txt", b"A")})
            print(response.status_code, flush=True)
            os.kill(os.getpid(), signal.SIGTERM)

        app = build_app(model)
        threading.Thread(target=upload_and_terminate).start()
        launch(app, port=int(port), block=block == "True")
        time.sleep(200)
    """
    assert run_python(code, classifier_directory, find_free_port(), block, exit_code=-signal.SIGTERM) == "204\n"
    assert not list(temporary_directory.glob("tweet-models-*"))


def test_static_files_have_their_media_type_whatever_the_system_maps(app):
    mimetypes.add_type("text/plain", ".js")
    server = launch(app, port=0, block=False)
    media_type = httpx.get(f"{server.url}layout/main.js").headers["content-type"]
    server.stop()
    assert media_type.startswith("text/javascript")
