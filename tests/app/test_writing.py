"""The Write and Compare pages."""

import re

import pytest
from playwright.sync_api import expect

from tests.app.page_actions import (
    click_nav_link,
    fill_draft,
    format_probability,
    locate_model_menu,
    locate_score,
    wait_until_idle,
)
from tests.helpers import BAD_DRAFT, GOOD_DRAFT, MARKUP_TEXT
from tweet_models import TweetScorer
from tweet_models.inference.outputs import format_forecast

pytestmark = [pytest.mark.browser, pytest.mark.slow]

NEXT_WORDS_URL = re.compile("/parts/next-words")
IMPROVABLE_DRAFT = "Reminder: here is our new garden tour."


@pytest.fixture
def page(open_tab, start_server, classifier_directory, nnlm_directory):
    return open_tab(start_server(classifier_directory, nnlm_directory))


def locate_suggestion(page, word):
    return page.locator("#next-words").get_by_role("button", name=re.compile(rf"^{word} [+-]\d"))


def test_write_page_shows_score_forecast_length_effects_and_similar_posts(page, scorer, advisor):
    fill_draft(page, GOOD_DRAFT)
    expect(locate_score(page)).to_have_text(format_probability(scorer, GOOD_DRAFT))
    expect(page.locator("#likes")).to_have_text(format_forecast(scorer.predict(GOOD_DRAFT)[0]["likes"], "likes"))
    expect(page.locator("#length")).to_have_text(str(len(GOOD_DRAFT)))  # The platform is unknown.
    effects = [f"{word['word']}{100 * word['effect']:+.1f}" for word in scorer.explain(GOOD_DRAFT)["words"]]
    expect(page.locator(".word")).to_have_text(effects)
    expect(page.locator(".helps", has_text="puppy")).to_be_visible()
    expect(page.locator("#similar .post")).to_have_text([post["text"] for post in advisor.similar(GOOD_DRAFT)["posts"]])
    expect(page.get_by_role("checkbox")).to_have_count(0)  # The training data has no attachment metadata.

    fill_draft(page, "a" * 25_001)
    expect(page.locator("#score").get_by_role("alert")).to_contain_text("limit of 25,000 characters")


def test_draft_is_escaped_and_survives_a_reload_unchanged(page):
    text = MARKUP_TEXT + "${alert(2)} {{x}}\n\u202ewow & </textarea> \n"
    fill_draft(page, text)
    expect(page.locator(".word > span").first).to_have_text("<")
    click_nav_link(page, "Compare")
    page.get_by_label("Draft 2").fill(BAD_DRAFT)
    page.reload()
    expect(page.get_by_label("Draft 2")).to_have_value(BAD_DRAFT)
    click_nav_link(page, "Write")
    page.reload()
    assert page.get_by_label("Your draft").input_value() == text


def test_accepting_a_suggestion_returns_focus_to_the_draft(page):
    fill_draft(page, "Come and")
    locate_suggestion(page, "see").click()
    page.keyboard.type(" our new puppy")
    expect(page.get_by_label("Your draft")).to_have_value("Come and see our new puppy")


def test_stale_suggestion_is_ignored(page):
    fill_draft(page, "Come and")
    pending_requests = []
    page.route(NEXT_WORDS_URL, lambda route: pending_requests.append(route))
    with page.expect_request(NEXT_WORDS_URL):
        page.keyboard.type(" s")
    page.keyboard.type("ee our")
    locate_suggestion(page, "see").click()
    page.keyboard.type(" ")
    # A response is stale too if the draft has changed since its request.
    with page.expect_request(NEXT_WORDS_URL):
        pending_requests.pop().continue_()
    page.locator(".chip").first.click()
    expect(page.get_by_label("Your draft")).to_have_value("Come and see our ")

    pending_requests.pop().continue_()
    wait_until_idle(page)
    word = page.locator(".chip").first.inner_text().split()[0]
    page.locator(".chip").first.click()
    expect(page.get_by_label("Your draft")).to_have_value(f"Come and see our {word}")


def test_partial_word_gets_completions(page):
    fill_draft(page, "Our new Pupp")
    expect(page.locator(".chip")).to_have_count(1)
    locate_suggestion(page, "puppy").click()
    expect(page.get_by_label("Your draft")).to_have_value("Our new Puppy")
    fill_draft(page, "Our new xqzv")
    expect(page.locator(".chip")).to_have_count(0)


def test_rewrite_can_be_applied_undone_and_sent_to_compare(open_tab, start_server, classifier_directory, advisor):
    page, rewrite = (
        open_tab(start_server(classifier_directory)),
        advisor.improve(IMPROVABLE_DRAFT)["rewrites"][0]["text"],
    )
    click_nav_link(page, "Compare")
    page.get_by_label("Draft 1").fill(GOOD_DRAFT)
    click_nav_link(page, "Write")
    fill_draft(page, IMPROVABLE_DRAFT)
    page.get_by_role("button", name="Take it").first.click()
    expect(page.get_by_label("Your draft")).to_have_value(rewrite)
    page.keyboard.press("Control+z")
    expect(page.get_by_label("Your draft")).to_have_value(IMPROVABLE_DRAFT)
    wait_until_idle(page)
    page.get_by_role("button", name="Send to Compare").first.click()
    for number, text in enumerate([GOOD_DRAFT, IMPROVABLE_DRAFT, rewrite, ""], start=1):
        expect(page.get_by_label(f"Draft {number}")).to_have_value(text)

    for number in (2, 3, 4, 5, 6):
        page.get_by_label(f"Draft {number}").fill(BAD_DRAFT)
    click_nav_link(page, "Write")
    wait_until_idle(page)
    page.get_by_role("button", name="Send to Compare").first.click()
    expect(page.get_by_role("alert")).to_contain_text("Compare is full")


def test_compare_page_shows_each_score_in_the_card_of_its_draft(page, scorer):
    click_nav_link(page, "Compare")
    drafts = [BAD_DRAFT, GOOD_DRAFT, BAD_DRAFT.replace("Please", "please")]
    for number, text in enumerate(drafts, start=1):
        page.get_by_label(f"Draft {number}").fill(text)
    expect(page.locator("#ranking")).to_have_text("Draft 2 is ahead. Drafts 1 and 3 are too close to call.")
    for number, text in enumerate(drafts, start=1):
        expect(page.locator(f"#draft-card-{number} .big")).to_have_text(format_probability(scorer, text))

    page.get_by_label("Draft 1").fill("")
    expect(page.locator("#draft-card-1 .big")).to_have_count(0)
    expect(page.locator("#draft-card-2")).to_contain_text("chance to do better than draft 3")


def test_custom_labels_show_all_probabilities_and_a_target_selector(open_tab, start_server, multiclass_directory):
    page, scorer = open_tab(start_server(multiclass_directory)), TweetScorer.from_pretrained(multiclass_directory)
    fill_draft(page, "so great")
    scores = {label: format_probability(scorer, "so great", label) for label in ("bad", "good", "great")}
    expect(page.locator(".probabilities tr")).to_have_text([f"{label}{score}" for label, score in scores.items()])
    expect(page.locator("#rewrites")).to_contain_text("Choose the label to aim for")
    page.get_by_label("Label to aim for").select_option("bad")
    expect(page.locator("#score")).to_contain_text(f"{scores['bad']} chance of “bad”")

    click_nav_link(page, "Compare")
    page.get_by_label("Draft 1").fill("so bad")
    page.get_by_label("Draft 2").fill("so great")
    expect(page.locator("#ranking")).to_have_text("Draft 1 is ahead.")
    page.get_by_label("Label to aim for").select_option("")
    expect(page.locator("#ranking")).to_have_text("Choose the label to aim for.")


def test_general_model_is_the_default_and_checkboxes_append_attachment_tokens(open_tab, start_server):
    page, scorer = open_tab(start_server()), TweetScorer.from_pretrained("general")
    expect(locate_model_menu(page)).to_have_text("Model: general")
    expect(page.get_by_text("knows nothing of your account")).to_be_visible()
    page.get_by_role("checkbox", name="photo").check()
    fill_draft(page, GOOD_DRAFT)
    page.reload()
    expect(locate_score(page)).to_have_text(format_probability(scorer, f"{GOOD_DRAFT} <photo>"))
    expect(page.locator("#words")).to_contain_text("<photo>")
    expect(page.get_by_label("Your draft")).to_have_value(GOOD_DRAFT)


def test_regression_model_shows_values_instead_of_probabilities(open_tab, start_server, regression_directory):
    page, value = (
        open_tab(start_server(regression_directory)),
        TweetScorer.from_pretrained(regression_directory).predict(GOOD_DRAFT)[0]["value"],
    )
    fill_draft(page, GOOD_DRAFT)
    expect(page.locator("#score")).to_contain_text(f"{value:,.0f} for “stars”")
    expect(page.locator("#words")).to_contain_text("what its word adds to “stars”")
    click_nav_link(page, "Compare")
    page.get_by_label("Draft 1").fill(GOOD_DRAFT)
    page.get_by_label("Draft 2").fill(BAD_DRAFT)
    expect(page.locator("#result-1")).to_contain_text(f"{value:,.0f} for “stars”")


def test_length_is_shown_against_the_limit_of_the_platform(open_tab, start_server, tiny_general):
    page = open_tab(start_server("general"))
    fill_draft(page, GOOD_DRAFT)
    expect(page.locator("#length")).to_have_text(f"{len(GOOD_DRAFT) + 1} / 280")  # On X, an emoji counts twice.
    fill_draft(page, "so " * 100)
    expect(page.locator("#length")).to_have_text("299 / 280: too long")
