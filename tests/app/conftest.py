"""Fixtures that start the workbench and open it in Chromium."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tweet_models.app import build_app, launch

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# The default covers a training job on a busy machine. Lower it while debugging, so that a failure ends sooner.
TIMEOUT_MS = int(os.environ.get("BROWSER_TIMEOUT_MS", 90_000))
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def open_tab(browser):
    """Return a function that opens a URL in a new tab.

    The test fails if a tab requests another host, opens a dialog, has a script error or gets a 5xx response.
    """
    context, violations = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.set_default_timeout(TIMEOUT_MS)
    context.route(
        lambda url: not url.startswith(("http://127.0.0.1:", "file:")),
        lambda route: (violations.append(route.request.url), route.abort()),
    )
    context.on("dialog", lambda dialog: (violations.append("dialog"), dialog.dismiss()))
    context.on("weberror", lambda event: violations.append(event.error))
    context.on("response", lambda response: response.status >= 500 and violations.append(response.url))

    def open_url(url):
        page = context.new_page()
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert not violations


@pytest.fixture
def runs_directory(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def start_server(runs_directory, tiny_general):
    """Return a function that serves the workbench in this process, on a free port, and returns its URL."""
    with ExitStack() as exit_stack:

        def start(*models, **launch_options):
            server = launch(build_app(*models, runs=runs_directory), port=0, block=False, **launch_options)
            exit_stack.callback(server.stop)
            return server.url

        yield start


@pytest.fixture
def start_server_process(runs_directory):
    """Return a function that runs `tweet-models app` in the parent of `runs`, and returns the process and its URL."""
    with ExitStack() as exit_stack:

        def start(*arguments):
            command = [sys.executable, "-m", "tweet_models", "app", *map(str, arguments)]
            process = subprocess.Popen(command, cwd=runs_directory.parent, stdout=subprocess.PIPE, text=True)
            exit_stack.enter_context(process)
            exit_stack.callback(process.terminate)
            first_line = process.stdout.readline()
            url = first_line.split()[4]
            assert first_line == f"The workbench is at {url} (Ctrl-C stops it).\n"
            return process, url

        yield start
