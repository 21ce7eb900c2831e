"""The preview of an upload on the Train page, with its notes and errors."""

import re
from datetime import datetime

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.app.page_actions import upload_files, wait_until_idle
from tweet_models.data.synthetic import generate_synthetic_posts

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture
def page(open_tab, start_server, classifier_directory):
    return open_tab(f"{start_server(classifier_directory)}train")


def test_preview_shows_first_rows_dropped_counts_and_notes(page, tmp_path):
    posts = pd.DataFrame(generate_synthetic_posts(200)).rename(columns={"created_at": "<b>xq</b>"})
    posts.loc[:6, "text"] = [f"RT @someone: <i>number</i> {number}" for number in range(7)]
    posts.to_csv(tmp_path / "my posts.csv", index=False)
    upload_files(page, tmp_path / "my posts.csv")
    expect(page.locator(".table-preview th")).to_contain_text(["text", "<b>xq</b>"])
    expect(page.locator(".table-preview td:first-child")).to_have_text(list(posts["text"][:5]))
    expect(page.locator("#outlook")).to_contain_text("repost: 7")

    page.get_by_text("What counts as good").click()
    page.get_by_label("Likes to beat").fill("15")
    expect(page.locator("#outlook")).to_contain_text("good if it has more than 15 likes")
    expect(page.get_by_role("note")).to_have_text(re.compile("'<b>xq</b>'.*“Date column”"))


def test_ambiguous_columns_name_and_mark_their_fields(page, tmp_path, runs_directory):
    texts = [post["text"] for post in generate_synthetic_posts(100)]
    timestamps = [datetime(2023, 1 + 5 * i % 12, 1 + 7 * i % 11, i % 24) for i in range(100)]
    dates = [f"{timestamp:%d/%m/%Y %H:%M}" for timestamp in timestamps]
    table = pd.DataFrame({"text": texts, "likes": range(100), "favorites": range(100, 0, -1), "date": dates})
    table.to_csv(tmp_path / "ambiguous.csv", index=False)
    upload_files(page, tmp_path / "ambiguous.csv")
    # The file's name has no directory before it.
    for expected_text in (re.compile(r"(^|\s)ambiguous\.csv"), "'likes'", "'favorites'", "“Likes column”"):
        expect(page.get_by_role("alert")).to_contain_text(expected_text)
    page.get_by_role("button", name="Train the model").click()
    expect(page.get_by_role("alert")).to_have_count(2)
    assert not list(runs_directory.iterdir())

    expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", "likes_column")
    page.get_by_label("Likes column").select_option("favorites")
    expect(page.get_by_role("alert")).to_contain_text("“Date order")
    expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", "date_order")
    page.get_by_label("Date order").select_option("Day first")
    page.reload()
    wait_until_idle(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#outlook")).to_contain_text(f"{min(timestamps):%Y-%m-%d} to {max(timestamps):%Y-%m-%d}")
    expect(page.locator("#outlook")).to_contain_text("from the column “favorites”")


def test_invalid_value_expands_and_marks_its_field(page, tweets_csv):
    upload_files(page, tweets_csv)
    page.get_by_text("More settings").click()
    page.get_by_label("Seed").fill("1.5")
    expect(page.get_by_role("alert")).to_have_text("“Seed” must be an integer, got '1.5'.")
    page.reload()
    expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", "seed")
    expect(page.get_by_label("Seed")).to_be_visible()


def test_binary_file_is_rejected_by_name_and_can_be_replaced(page, tmp_path, tweets_csv):
    (tmp_path / "photo.csv").write_bytes(b"%PDF-1.7")
    upload_files(page, tmp_path / "photo.csv")
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^photo\.csv is not a text file"))
    upload_files(page, tweets_csv, tweets_csv)
    expect(page.locator("#outlook")).to_contain_text("1,800 rows")
