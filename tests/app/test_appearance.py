"""Contrast and layout of every screen at two widths and in both themes, and keyboard navigation."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.app.page_actions import (
    click_nav_link,
    fill_draft,
    locate_model_menu,
    locate_report_verdict,
    submit_form,
    upload_files,
    wait_until_idle,
)
from tests.helpers import BAD_DRAFT, GOOD_DRAFT

pytestmark = [pytest.mark.browser, pytest.mark.slow]

# Returns the lowest WCAG contrast ratio of any visible text against its composited background, and that text.
FIND_LOWEST_CONTRAST_JS = """(root) => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const readLuminance = () => {
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
            .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const paint = (color, alpha) => {
        Object.assign(canvas, { fillStyle: color, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    };
    const getStyle = (element, pseudo) => element.ownerDocument.defaultView.getComputedStyle(element, pseudo);
    const computeContrast = (element) => {
        const layers = [];
        for (let e = element; e; e = e.parentElement ?? e.ownerDocument.defaultView.frameElement)
            layers.unshift(getStyle(e));
        paint("white", 1);
        layers.forEach((layer) => paint(layer.backgroundColor, 1));
        const background = readLuminance(), style = getStyle(element, element.placeholder ? "::placeholder" : null);
        const opacity = layers.reduce((product, layer) => product * layer.opacity, 1);
        paint(element.ownerSVGElement ? style.fill : style.color, opacity);
        const foreground = readLuminance();
        return Math.max(background, foreground) / Math.min(background, foreground);
    };
    const hasText = (e) => e.placeholder || [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
    const bodies = [root, ...[...root.querySelectorAll("iframe")].map((frame) => frame.contentDocument.body)];
    return bodies.flatMap((body) => [...body.querySelectorAll("*")])
        .filter((element) => hasText(element) && element.checkVisibility())
        .map((element) => [computeContrast(element), element.textContent])
        .sort((a, b) => a[0] - b[0])[0];
}"""


def iter_screens(page, export, ambiguous_export):
    """Navigate through every screen, and yield the name of each while it is shown."""
    yield "an empty draft"
    fill_draft(page, f"Reminder: our puppy https://example.com/{'long' * 40} is in the quarterly report")
    yield "a draft"
    click_nav_link(page, "Compare")
    page.get_by_label("Draft 1").fill(GOOD_DRAFT)
    page.get_by_label("Draft 2").fill(BAD_DRAFT)
    yield "a comparison"
    click_nav_link(page, "Score a file")
    yield "no file"
    upload_files(page, export)
    yield "a scored file"
    click_nav_link(page, "Models")
    locate_model_menu(page).click()
    yield "the models"
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Report of runs/mine").click()
    expect(locate_report_verdict(page)).to_be_visible()
    yield "a report"
    click_nav_link(page, "Train")
    upload_files(page, ambiguous_export)
    expect(page.get_by_role("alert")).to_be_visible()
    yield "an error"
    submit_form(page, "Remove")
    upload_files(page, export)
    page.get_by_label("Preset").select_option("fast")
    yield "a preview"
    submit_form(page, "Train the model")
    yield "a job"
    submit_form(page, "Cancel")
    yield "a stopped job"


@pytest.mark.parametrize(("url_theme", "system_theme"), [("light", "dark"), ("dark", "light"), ("", "dark")])
def test_every_screen_has_enough_contrast_and_no_overflow(
    open_tab, start_server, classifier_directory, nnlm_directory, tweets_csv, runs_directory, url_theme, system_theme
):
    ambiguous_export = runs_directory.parent / "ambiguous.csv"
    ambiguous_export.write_text(f"text,likes,favorites\n{GOOD_DRAFT},1,2\n{BAD_DRAFT},3,4\n", encoding="utf-8")
    url = start_server(shutil.copytree(classifier_directory, runs_directory / "mine"), nnlm_directory)
    page = open_tab(f"{url}?__theme={url_theme}")
    page.emulate_media(color_scheme=system_theme)
    for screen in iter_screens(page, tweets_csv, ambiguous_export):
        wait_until_idle(page)
        contrast, text = page.locator("body").evaluate(FIND_LOWEST_CONTRAST_JS)
        assert contrast >= 4.5, (screen, text)
        is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 22, 26)"
        assert is_dark == ((url_theme or system_theme) == "dark")
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width, screen
            assert page.locator("main").bounding_box()["width"] > 0.9 * width
            assert page.locator("header nav a").count() == page.locator("header nav a:visible").count() == 5


def move_focus_to(page, name, backwards=False):
    """Press Tab until the element with the accessible name `name` has the focus, and check its focus ring."""
    for _ in range(40):
        page.keyboard.press("Shift+Tab" if backwards else "Tab")
        focused = page.locator(":focus")
        if focused.count() and name in focused.aria_snapshot().splitlines()[0]:
            assert focused.evaluate("(element) => getComputedStyle(element).outlineStyle") == "solid"
            return
    pytest.fail(f"Tab does not reach {name}")


def submit_with_keyboard(page, name, backwards=False):
    """Focus a link or a button, press Enter, and wait for the next page."""
    move_focus_to(page, name, backwards)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    wait_until_idle(page)


def test_train_write_and_compare_with_keyboard_only(open_tab, start_server, nnlm_directory, tweets_csv):
    page = open_tab(start_server(None, nnlm_directory))
    submit_with_keyboard(page, "Train", backwards=True)
    page.on("filechooser", lambda _: None)  # Playwright enables interception asynchronously, so this comes early.
    move_focus_to(page, "Your export")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    with page.expect_navigation():
        chooser.value.set_files(tweets_csv)
    move_focus_to(page, "Preset")
    page.keyboard.press("f")
    submit_with_keyboard(page, "Train the model")
    expect(locate_report_verdict(page)).to_contain_text("beats chance")

    submit_with_keyboard(page, "Write with it")
    page.keyboard.type("Reminder: come and")
    wait_until_idle(page)
    move_focus_to(page, "see")
    page.keyboard.press("Enter")
    page.keyboard.type(" our new garden tour in the park tonight.")
    wait_until_idle(page)
    submit_with_keyboard(page, "Send to Compare")
    expect(page.get_by_label("Draft 1")).to_have_value(
        "Reminder: come and see our new garden tour in the park tonight."
    )
    expect(page.locator(".big")).to_have_count(2)

    move_focus_to(page, "Model: runs/tweets")
    page.keyboard.press("Enter")
    submit_with_keyboard(page, "general")
    expect(locate_model_menu(page)).to_contain_text("Model: general")


def test_saved_reports_render_offline_at_320_pixels(open_tab, classifier_directory, nnlm_directory):
    for model_directory, chart_count in ((classifier_directory, 4), (nnlm_directory, 2)):
        page = open_tab((model_directory / "report.html").as_uri())
        expect(page.locator("svg")).to_have_count(chart_count)
        page.set_viewport_size({"width": 320, "height": 600})
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert all(250 < chart.bounding_box()["width"] < 320 for chart in page.locator("svg").all())
