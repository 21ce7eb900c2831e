"""Time the workbench in Chromium: the latency of each result after a keystroke, and uploads and training."""

import argparse
import contextlib
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
from playwright.sync_api import Page, sync_playwright

from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.processes import CLI_COMMAND, write_posts
from tweet_models.data.loading import iter_documents

REGION_IDS = ("score", "next-words", "words", "rewrites", "similar")
DRAFT_COUNT, KEYSTROKE_COUNT, KEYSTROKE_INTERVAL_MS = 30, 12, 150
UPLOAD_ROW_COUNTS = (1_000, 100_000)
# This element appears once the preview of an uploaded training file is rendered.
PREVIEW_SELECTOR = "#outlook .big"
# For each region, this script records the milliseconds from the last keystroke to the frame that shows its result.
LATENCY_RECORDER_SCRIPT = """() => {
    window.latencies = {};
    let lastInputTime;
    addEventListener("input", (event) => (lastInputTime = event.timeStamp), true);
    new MutationObserver((mutations) => {
        for (const { target } of mutations.filter(({ target }) => target.ariaBusy === "false"))
            requestAnimationFrame(() => (latencies[target.id] = performance.now() - lastInputTime));
    }).observe(document.body, { subtree: true, attributeFilter: ["aria-busy"] });
}"""


@contextlib.contextmanager
def start_server() -> Iterator[str]:
    """Run `tweet-models app` in a subprocess, and yield the URL that it prints."""
    with subprocess.Popen([*CLI_COMMAND, "app"], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            yield next(word for word in server.stdout.readline().split() if word.startswith("http"))
        finally:
            server.terminate()


def wait_until_idle(page: Page) -> None:
    page.wait_for_selector("[aria-busy=true]", state="detached")


def time_upload(page: Page, route: str, file: Path, result_selector: str) -> float:
    """Upload `file` at `route`, and return the seconds until `result_selector` appears."""
    page.goto(urljoin(page.url, route))
    start = time.perf_counter()
    page.set_input_files("#files", file)
    page.wait_for_selector(result_selector)
    return time.perf_counter() - start


def time_training(page: Page, file: Path, link_name: str) -> float:
    """Train the model type that `link_name` selects, and return the seconds from the click to the report."""
    time_upload(page, "/train", file, PREVIEW_SELECTOR)
    page.get_by_role("link", name=link_name).click()
    start = time.perf_counter()
    page.get_by_role("button", name="Train the model").click()
    page.wait_for_selector("iframe")
    return time.perf_counter() - start


def measure_typing_latencies(page: Page, draft: str) -> list[float]:
    """Type the end of `draft` without waiting for earlier requests, and return each region's latency in ms."""
    page.fill("#draft", draft[:-KEYSTROKE_COUNT])
    wait_until_idle(page)
    page.locator("#draft").press_sequentially(draft[-KEYSTROKE_COUNT:], delay=KEYSTROKE_INTERVAL_MS)
    wait_until_idle(page)
    page.wait_for_timeout(50)
    latencies_ms = page.evaluate("latencies")
    return [latencies_ms[region_id] for region_id in REGION_IDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training_file", type=Path, help="the posts to train on")
    parser.add_argument("drafts_file", type=Path, help="different posts, which are typed as drafts")
    args = parser.parse_args()
    training_file, drafts = args.training_file.resolve(), list(iter_documents(args.drafts_file))[:DRAFT_COUNT]
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        contextlib.chdir(temp_directory),
        start_server() as url,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        page.goto(url)
        seconds = {f"Train: {name}": time_training(page, training_file, name) for name in ("Scores for", "Next words")}
        page.goto(url)
        page.evaluate(LATENCY_RECORDER_SCRIPT)
        latencies_ms = np.array([measure_typing_latencies(page, draft) for draft in drafts])  # (drafts, regions)
        for row_count in UPLOAD_ROW_COUNTS:
            write_posts(file := Path(f"{row_count}.jsonl"), row_count)
            seconds[f"Preview of {row_count:,}"] = time_upload(page, "/train", file, PREVIEW_SELECTOR)
            seconds[f"Scores of {row_count:,}"] = time_upload(page, "/score", file, "#download")
    quantiles = np.quantile(latencies_ms, [0.5, 0.9, 1], axis=0).T
    rows = [[region, *(f"{value:.0f}" for value in row)] for region, row in zip(REGION_IDS, quantiles, strict=True)]
    print_table(["Milliseconds after a key", "Median", "9 in 10", "Longest"], rows)
    print_table(["", "Seconds"], [[name, f"{value:.1f}"] for name, value in seconds.items()])


if __name__ == "__main__":
    main()
