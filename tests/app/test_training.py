"""Training jobs in the browser: starting, following, canceling, resuming and clearing them."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.app.page_actions import (
    click_nav_link,
    fill_draft,
    format_probability,
    locate_model_menu,
    locate_report_verdict,
    locate_score,
    submit_form,
    upload_files,
)
from tests.helpers import FORMAT_1_CLASSIFIER, GOOD_DRAFT, find_free_port
from tweet_models import TweetScorer
from tweet_models.data.synthetic import write_synthetic_csv
from tweet_models.initialization.backbone import MINILM

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture
def stalling_hub(mock_hub, bert_directory, tmp_path, monkeypatch):
    """A mock Hub for the worker process, on which the download of the `best` preset's backbone stalls."""
    mock_hub.add_repo(MINILM, private=False)["files"] = {
        file.name: file.read_bytes() for file in bert_directory.iterdir()
    }
    mock_hub.stall_pattern = "GET .*safetensors"
    environment = {"HF_ENDPOINT": mock_hub.url, "HF_HOME": tmp_path / "cache", "HF_HUB_DOWNLOAD_TIMEOUT": 30}
    for name, value in (environment | {"HF_HUB_DISABLE_XET": 1, "HF_HUB_OFFLINE": 0}).items():
        monkeypatch.setenv(name, str(value))
    return mock_hub


def list_models_and_jobs(runs_directory):
    paths = [*runs_directory.glob("[!.]*"), *runs_directory.glob(".jobs/*")]
    return sorted(path.relative_to(runs_directory).as_posix() for path in paths)


def test_only_the_tab_that_started_a_job_switches_to_its_model(open_tab, start_server, tweets_csv, runs_directory):
    url = start_server(FORMAT_1_CLASSIFIER)
    old_score = format_probability(TweetScorer.from_pretrained(FORMAT_1_CLASSIFIER), GOOD_DRAFT)
    page, other_tab = open_tab(url), open_tab(url)
    fill_draft(page, GOOD_DRAFT)
    fill_draft(other_tab, GOOD_DRAFT)
    click_nav_link(page, "Train")
    upload_files(page, tweets_csv)
    page.get_by_label("Preset").select_option("fast")
    page.get_by_role("button", name="Train the model").dblclick()
    expect(locate_report_verdict(page)).to_contain_text("beats chance")
    page.reload()
    expect(locate_report_verdict(page)).to_contain_text("beats chance")
    assert list_models_and_jobs(runs_directory) == ["tweets"]

    new_score = format_probability(TweetScorer.from_pretrained(runs_directory / "tweets"), GOOD_DRAFT)
    click_nav_link(page, "Write")
    other_tab.reload()
    expect(locate_model_menu(page)).to_have_text("Model: runs/tweets")
    expect(locate_score(page)).to_have_text(new_score)
    expect(locate_score(other_tab)).to_have_text(old_score)
    assert old_score != new_score


def test_stalled_download_fails_with_a_hint_and_can_be_resumed(
    open_tab, start_server, classifier_directory, tweets_csv, stalling_hub
):
    page = open_tab(f"{start_server(classifier_directory)}train")
    current_phase = page.locator(".phases [aria-current] b")
    upload_files(page, tweets_csv)
    submit_form(page, "Train the model")
    expect(current_phase).to_have_text("Download")
    page.reload()
    expect(current_phase).to_have_text("Download")
    expect(page.locator("#progress")).to_contain_text(MINILM)  # The worker's note on the download
    expect(page.get_by_role("alert")).to_contain_text("the Hub sent no response")
    expect(page.get_by_role("alert")).to_contain_text("“Preset: fast”")

    stalling_hub.stall_pattern = "(?!)"
    submit_form(page, "Resume")
    click_nav_link(page, "Write")
    page.get_by_role("link", name="Read its report").click()
    expect(page.frame_locator("iframe").locator("dl")).to_contain_text(f"best, from {MINILM}")
    expect(locate_model_menu(page)).to_have_text("Model: runs/tweets")


def test_second_job_is_rejected_and_the_first_can_be_canceled_and_cleared(
    open_tab, start_server, classifier_directory, tweets_csv, stalling_hub, runs_directory
):
    page = open_tab(f"{start_server(classifier_directory)}train")
    upload_files(page, tweets_csv)
    other_tab = open_tab(page.url)
    for tab in (page, other_tab):  # The same spec, submitted twice, starts one job.
        submit_form(tab, "Train the model")
        expect(tab.get_by_role("heading")).to_have_text("tweets is training")
    other_tab.go_back()
    other_tab.get_by_label("Preset").select_option("fast")
    other_tab.get_by_role("button", name="Train the model").click()
    expect(other_tab.get_by_role("alert")).to_contain_text("tweets is still training")

    submit_form(page, "Cancel")
    expect(page.get_by_role("heading")).to_have_text("tweets was stopped")
    assert list_models_and_jobs(runs_directory) == [".jobs/tweets"]
    submit_form(page, "Clear")
    assert list_models_and_jobs(runs_directory) == []


def test_language_model_job_resumes_from_its_checkpoint_after_the_server_is_killed(
    open_tab, start_server_process, start_server, classifier_directory, runs_directory, tmp_path
):
    write_synthetic_csv(export := tmp_path / "tweets.csv", 200)
    process, url = start_server_process(classifier_directory, "--port", find_free_port())
    page = open_tab(f"{url}train")
    upload_files(page, export)
    with page.expect_navigation():
        page.get_by_role("link", name="Next words").click()
    submit_form(page, "Train the model")
    while not list(runs_directory.glob("*.partial/*/*/complete")):
        expect(page.get_by_role("heading")).to_have_text("tweets-lm is training")
        page.wait_for_timeout(100)
    process.kill()
    process.wait()

    page = open_tab(f"{start_server(classifier_directory)}train")
    page.get_by_role("link", name="Resume or clear it").click()
    submit_form(page, "Resume")
    expect(page.locator("#progress")).to_contain_text("from step")
    expect(locate_report_verdict(page)).to_contain_text("perplexity")
    click_nav_link(page, "Write")
    fill_draft(page, "Come and")
    expect(page.locator(".chip").first).to_contain_text("see")
    assert list_models_and_jobs(runs_directory) == ["tweets-lm"]


def test_update_trains_a_new_model_and_keeps_the_previous_one(
    open_tab, start_server, classifier_directory, tweets_csv, runs_directory, tmp_path
):
    previous_model = shutil.copytree(classifier_directory, runs_directory / "mine")
    write_synthetic_csv(tmp_path / "newer.csv", 1_100)
    page = open_tab(f"{start_server()}models")
    page.get_by_role("link", name="Update runs/mine").click()
    upload_files(page, tweets_csv)
    expect(page.get_by_role("alert")).to_contain_text("already has every usable one")
    submit_form(page, "Remove")
    upload_files(page, tmp_path / "newer.csv")
    expect(page.locator("#outlook")).to_contain_text("more")
    submit_form(page, "Update the model")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("How the previous model did")
    expect(locate_model_menu(page)).to_have_text("Model: runs/mine-2")
    assert json.loads((runs_directory / "mine-2/report.json").read_bytes())["preset"] == "fast"
    assert (previous_model / "report.json").read_bytes() == (classifier_directory / "report.json").read_bytes()
