"""Which requests the workbench accepts, and what a public workbench reveals."""

import shutil
import socket
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from tests.app.page_actions import click_nav_link, fill_draft, format_probability, locate_score, upload_files
from tweet_models.app.model_registry import ModelReference, ModelRegistry
from tweet_models.app.uploads import UploadStore
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.persistence.model_directory import LANGUAGE_MODEL

TRAINING_POST = next(generate_synthetic_posts(900))["text"]


@pytest.fixture
def public_url(start_server, classifier_directory, nnlm_directory, multiclass_directory, runs_directory):
    """The loopback URL of a public workbench whose runs directory holds another model, `secret`."""
    shutil.copytree(multiclass_directory, runs_directory / "secret")
    return f"http://127.0.0.1:{urlsplit(start_server(classifier_directory, nnlm_directory, host='0.0.0.0')).port}/"


def test_loopback_server_rejects_cross_origin_untrusted_host_and_unlisted_model(
    start_server, classifier_directory, multiclass_directory
):
    url = start_server(classifier_directory)
    assert urlsplit(url).hostname == "127.0.0.1"

    def get_status(query="", **headers):
        return httpx.post(f"{url}parts/similar{query}", data={"text": "puppy"}, headers=headers).status_code

    assert get_status(origin=url.rstrip("/")) == 200
    assert get_status(origin="https://example.com") == get_status(origin="http://127.0.0.1:1") == 403
    assert get_status(host="example.com") == 400
    assert (
        get_status(f"?model={multiclass_directory}") == 400
    )  # The path holds a model, but the registry does not list it.


def test_only_a_public_workbench_may_be_framed_by_another_origin(start_server, classifier_directory, public_url):
    for url, is_frameable in ((start_server(classifier_directory), False), (public_url, True)):
        headers = httpx.get(url, follow_redirects=True).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'self';")
        assert ("frame-ancestors 'self'" not in headers["Content-Security-Policy"]) == is_frameable
        assert headers["Cache-Control"] == "no-store"


@pytest.mark.browser
@pytest.mark.slow
def test_private_page_notes_that_a_draft_is_a_training_post(open_tab, start_server, classifier_directory):
    page = open_tab(start_server(classifier_directory))
    fill_draft(page, TRAINING_POST)
    expect(page.locator("#score")).to_contain_text("It repeats a past post")


@pytest.mark.browser
@pytest.mark.slow
def test_public_page_hides_other_models_and_training_posts(open_tab, public_url, scorer, runs_directory, tweets_csv):
    page = open_tab(f"{public_url}?model=runs/secret")
    expect(page.locator("header nav a")).to_have_text(["Write", "Compare", "Score a file"])
    expect(page.locator("#selected-models")).to_have_text("Model: classifier · next words: lm")
    fill_draft(page, TRAINING_POST)
    expect(locate_score(page)).to_have_text(format_probability(scorer, TRAINING_POST))
    for private_text in ("past post (", "Similar posts", "secret", str(runs_directory.parent.parent)):
        assert private_text not in page.content()
    click_nav_link(page, "Score a file")
    upload_files(page, tweets_csv)
    expect(page.locator("#all-scores")).to_contain_text("Scored 900 rows")
    assert "past post (" not in httpx.get(public_url + page.locator("#download").get_attribute("href")[1:]).text


def test_public_server_has_no_private_routes(public_url, classifier_directory):
    for path in ("models", "train", "job?job=x", "report.html?name=classifier"):
        assert httpx.get(public_url + path).status_code == 404
    assert httpx.post(f"{public_url}jobs/start").status_code == 404
    response = httpx.post(f"{public_url}parts/similar", data={"text": TRAINING_POST})
    assert response.status_code == 400
    assert str(classifier_directory) not in response.text


def test_public_server_has_no_file_proxy_or_documentation_routes(public_url, classifier_directory):
    with socket.create_server(("127.0.0.1", 0)) as mock_server, httpx.Client(base_url=public_url) as client:
        mock_url = f"http://127.0.0.1:{mock_server.getsockname()[1]}/file.txt"
        file_paths = [
            f"gradio_api/file={target}" for target in (mock_url, classifier_directory / "learned_posts.parquet")
        ]
        for path in (*file_paths, f"gradio_api/proxy={mock_url}", "config", "docs", "redoc", "openapi.json"):
            assert client.get(path).status_code == 404, path
        mock_server.setblocking(False)
        with pytest.raises(BlockingIOError):  # No connection is waiting.
            mock_server.accept()


@pytest.mark.browser
def test_public_page_rejects_an_oversized_upload(open_tab, public_url, tmp_path):
    (tmp_path / "large.txt").write_text("a draft\n" * 1_300_000)
    page = open_tab(f"{public_url}score")
    page.locator("[type=file]").set_input_files(tmp_path / "large.txt")
    expect(page.get_by_role("alert")).to_contain_text("exceeds the size limit")


@pytest.mark.parametrize("is_public", [False, True])
def test_public_registry_does_not_load_ngram_counts(nnlm_directory, runs_directory, is_public):
    reference = ModelReference.resolve(nnlm_directory, LANGUAGE_MODEL)
    registry = ModelRegistry([reference], runs_directory, is_public=is_public, device="cpu")
    assert (registry.load_writer(registry.get_name(reference)).ngrams is None) == is_public


def test_upload_file_names_cannot_escape_the_upload_directory(tweets_csv):
    expected_names = {"../../a.csv": "a.csv", "C:\\x\\b?.csv": "b_.csv", "..": "upload", "": "upload"}
    uploads = UploadStore()
    with tweets_csv.open("rb") as contents:
        upload = uploads.add((name, contents) for name in expected_names)
    assert [file.name for file in uploads.get(upload.key).files] == list(expected_names.values())


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"referer": "http://127.0.0.1:1/"}, 403),
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"sec-fetch-site": "none"}, 200),
    ],
)
def test_get_without_origin_is_rejected_if_another_site_caused_it(
    start_server, classifier_directory, headers, status_code
):
    url = f"{start_server(classifier_directory)}models"
    assert httpx.get(url, headers=headers, follow_redirects=True).status_code == status_code
