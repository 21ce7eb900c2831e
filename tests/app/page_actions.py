"""User actions and locators that the browser tests share."""

from playwright.sync_api import expect


def wait_until_idle(page):
    """Wait until every region shows the response to the current input."""
    page.wait_for_load_state()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def click_nav_link(page, label):
    with page.expect_navigation():
        page.locator("header nav").get_by_role("link", name=label).click()


def fill_draft(page, text):
    page.get_by_label("Your draft").fill(text)
    wait_until_idle(page)


def upload_files(page, *files):
    with page.expect_navigation():
        page.locator("[type=file]").set_input_files(files)
    wait_until_idle(page)


def submit_form(page, button_label):
    """Click a button, and wait for the navigation that follows."""
    with page.expect_navigation():
        page.get_by_role("button", name=button_label).click()


def format_probability(scorer, text, label="good"):
    """Return the score that the page should show for `text`."""
    return f"{scorer.predict(text)[0]['probabilities'][label]:.0%}"


def locate_score(page):
    return page.locator("#score .big")


def locate_model_menu(page):
    return page.locator("#selected-models summary")


def locate_report_verdict(page):
    return page.frame_locator("iframe[title=Report]").locator(".verdict, .warning").first
