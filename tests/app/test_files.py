"""The "Score a file" page."""

import json
import shutil
import subprocess

import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.app.page_actions import format_probability, submit_form, upload_files, wait_until_idle
from tests.helpers import BAD_DRAFT, GOOD_DRAFT

pytestmark = [pytest.mark.browser, pytest.mark.slow]

LIBREOFFICE = shutil.which("soffice")


@pytest.fixture
def page(open_tab, start_server, classifier_directory):
    return open_tab(f"{start_server(classifier_directory)}score")


def download_scores(page, output_directory):
    with page.expect_download() as download_info:
        page.get_by_role("link", name="Download the scores").click()
    path = output_directory / download_info.value.suggested_filename
    download_info.value.save_as(path)
    return path


def test_text_column_is_shown_and_can_be_changed(page, scorer, tmp_path):
    table = pd.DataFrame({"text": [GOOD_DRAFT] * 20, "other wording": [BAD_DRAFT] * 20})
    table.to_csv(tmp_path / "plan.csv", index=False)
    upload_files(page, tmp_path / "plan.csv")
    for column, text in (("text", GOOD_DRAFT), ("other wording", BAD_DRAFT)):
        expected_score = format_probability(scorer, text)
        expect(page.locator("#first-scores")).to_contain_text(f"The column {column} is scored")
        expect(page.locator("#first-scores td:last-child").first).to_have_text(expected_score)
        expect(page.locator("#all-scores")).to_contain_text("Scored 20 rows")
        probabilities = pd.read_csv(download_scores(page, tmp_path))["probability_good"]
        assert [f"{probability:.0%}" for probability in probabilities] == [expected_score] * 20
        page.get_by_label("Text column").select_option("other wording")
        wait_until_idle(page)

    upload_url = page.url
    submit_form(page, "Remove")
    expect(page.get_by_text("Download the scores")).to_have_count(0)
    page.goto(upload_url)
    expect(page.get_by_role("alert")).to_contain_text("no longer here")


def test_malformed_last_line_shows_an_error_and_no_download(page, tmp_path):
    lines = [json.dumps({"text": GOOD_DRAFT})] * 3
    (tmp_path / "cut.jsonl").write_text("\n".join([*lines, '{"text": ']))
    upload_files(page, tmp_path / "cut.jsonl")
    expect(page.get_by_role("alert")).to_contain_text("cut.jsonl, line 4")
    expect(page.get_by_text("Download the scores")).to_have_count(0)


@pytest.mark.skipif(not LIBREOFFICE, reason="needs LibreOffice on the PATH")
def test_libreoffice_neither_evaluates_formulas_nor_rounds_ids(page, tmp_path):
    texts = ["=1+1", '=HYPERLINK("http://a.b";"x")', "+1 for this", "-2+3", "@SUM(1;2)", " =2*3", GOOD_DRAFT]
    ids = [1234567890123456789 + offset for offset in range(len(texts))]
    posts = [{"id": i, "id_str": str(i), "text": text, "=likes": 7} for i, text in zip(ids, texts, strict=True)]
    (tmp_path / "posts.json").write_text(json.dumps(posts))
    upload_files(page, tmp_path / "posts.json")
    scores_path = download_scores(page, tmp_path)

    profile_option = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    filter_option = "--infilter=CSV:44,34,76"  # The import dialog's defaults: commas, double quotes and UTF-8
    command = [LIBREOFFICE, profile_option, "--headless", filter_option, "--convert-to", "xlsx", scores_path]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    header, *rows = openpyxl.load_workbook(tmp_path / "posts-scored.xlsx").active.iter_rows()
    assert [cell.value for row in (header, *rows) for cell in row if cell.data_type == "f"] == []
    assert [(row[0].value.strip(), row[1].value.strip()) for row in rows] == [(str(i), str(i)) for i in ids]
    assert [row[2].value.removeprefix("'") for row in rows] == texts
    assert [row[3].value for row in rows] == [7] * len(texts)
    assert pd.read_csv(scores_path)["id"].tolist() == ids
