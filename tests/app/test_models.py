"""The Models page, the selection of a model in each tab, and reconnection after a server restart."""

import os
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
    upload_files,
    wait_until_idle,
)
from tests.helpers import FORMAT_1_CLASSIFIER, GOOD_DRAFT, find_free_port
from tweet_models import TweetScorer
from tweet_models.app import build_app, launch

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def select_model(page, name):
    locate_model_menu(page).click()
    page.locator("#selected-models").get_by_role("link", name=name, exact=True).click()


def test_saved_models_are_listed_and_the_newest_is_selected(
    open_tab, start_server, classifier_directory, nnlm_directory, runs_directory
):
    for number in range(1, 12):
        shutil.copytree(classifier_directory, runs_directory / f"model-{number}")
        os.utime(runs_directory / f"model-{number}/config.json", (0, 1_700_000_000 + number))
    shutil.copytree(nnlm_directory, runs_directory.parent / "my-lm")
    os.utime(shutil.copytree(FORMAT_1_CLASSIFIER, runs_directory / "old") / "config.json", (0, 1_600_000_000))
    shutil.copytree(FORMAT_1_CLASSIFIER.with_name("lm"), runs_directory / "other-lm", copy_function=shutil.copy)
    (runs_directory.parent / "other").mkdir()
    (runs_directory.parent / "other/config.json").write_text("[]")

    page = open_tab(start_server())
    expect(locate_model_menu(page)).to_have_text("Model: runs/model-11 · next words: my-lm")
    click_nav_link(page, "Models")
    names = ["runs/other-lm", "my-lm In use", "runs/model-11 In use", *(f"runs/model-{n}" for n in range(10, 0, -1))]
    expect(page.locator("article h2")).to_have_text([*names, "runs/old", "general"])
    for expected_text in ("tweets.csv", "2023-11-1", "2024-01-0", "beats chance"):
        expect(page.locator("article", has_text="runs/model-3")).to_contain_text(expected_text)
    expect(page.locator("article", has_text="my-lm")).to_contain_text("tweets.csv")

    page.get_by_role("link", name="Report of runs/old").click()
    expect(locate_report_verdict(page)).to_contain_text("chance")
    page.get_by_role("link", name="Write with it").click()
    fill_draft(page, GOOD_DRAFT)
    expected_score = format_probability(TweetScorer.from_pretrained(FORMAT_1_CLASSIFIER), GOOD_DRAFT)
    expect(locate_score(page)).to_have_text(expected_score)


def test_tabs_select_models_independently(
    open_tab, start_server, classifier_directory, multiclass_directory, runs_directory
):
    shutil.copytree(classifier_directory, runs_directory / "likes")
    url = start_server()
    first_tab, second_tab = open_tab(url), open_tab(url)
    shutil.copytree(multiclass_directory, runs_directory / "grades", copy_function=shutil.copy)
    second_tab.reload()
    select_model(second_tab, "runs/grades")
    first_tab.reload()
    for page, name, label_count in ((first_tab, "likes", 0), (second_tab, "grades", 3)):
        fill_draft(page, "so great")
        expect(locate_model_menu(page)).to_have_text(f"Model: runs/{name}")
        expect(page.locator(".probabilities tr")).to_have_count(label_count)


def test_deleted_or_replaced_model_is_not_served_from_the_cache(
    open_tab, start_server, classifier_directory, runs_directory
):
    model_directory = shutil.copytree(classifier_directory, runs_directory / "mine")
    page = open_tab(start_server())
    shutil.rmtree(model_directory)
    fill_draft(page, GOOD_DRAFT)
    expect(page.locator("#score")).to_contain_text("There is no model called runs/mine")
    page.reload()
    expect(page.get_by_role("link", name="Choose a model")).to_be_visible()
    shutil.copytree(FORMAT_1_CLASSIFIER, model_directory)
    page.reload()
    expected_score = format_probability(TweetScorer.from_pretrained(FORMAT_1_CLASSIFIER), GOOD_DRAFT)
    expect(locate_score(page)).to_have_text(expected_score)


def test_page_reports_a_lost_connection_and_recovers_after_a_restart(
    open_tab, classifier_directory, nnlm_directory, tweets_csv, scorer, runs_directory, request
):
    app, port = build_app(classifier_directory, nnlm_directory, runs=runs_directory), find_free_port()
    server = launch(app, port=port, block=False)
    request.addfinalizer(server.stop)
    write_tab, score_tab = open_tab(server.url), open_tab(f"{server.url}score")
    upload_files(score_tab, tweets_csv)
    fill_draft(write_tab, "Come and")
    server.stop()
    write_tab.locator(".chip").first.click()
    expect(write_tab.get_by_role("alert")).to_contain_text("The workbench isn't answering")

    request.addfinalizer(launch(app, port=port, block=False).stop)
    wait_until_idle(write_tab)
    expect(write_tab.get_by_role("alert")).to_have_count(0)
    expect(locate_score(write_tab)).to_have_text(format_probability(scorer, "Come and see"))
    score_tab.get_by_role("link", name="Download the scores").click()
    expect(score_tab.get_by_role("alert")).to_contain_text("Choose the file again")
