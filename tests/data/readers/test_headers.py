"""Detection of the header row, and of files that have none."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.exports import DRAFTS, build_csv, load_content

HEADER_LIKE_DRAFTS = ["Like, tweet, share!", "Tweet of the day", "Post; like; repeat", "Date, time, message", "2024"]


@pytest.mark.parametrize(
    ("content", "file_name", "expected"),
    [
        ("So , the body , the time , and all that came after it\n[[b]]", "a.txt", None),
        ("[[Link]] first\nTime\n", "a.txt", None),
        ("Time\nflies, sadly\n", "drafts", None),
        ('Draft\nHi, all; hello\n"a, ""b"""\n', "a.csv", ["Hi, all; hello", 'a, "b"']),
    ],
)
def test_commas_in_prose_or_single_column_are_not_separators(tmp_path, content, file_name, expected):
    assert load_content(tmp_path, content, file_name)["text"] == (expected or content.splitlines())


@pytest.mark.parametrize("file_name", ["drafts.txt", "drafts.csv", "drafts"])
@given(
    st.lists(st.sampled_from([*DRAFTS, *HEADER_LIKE_DRAFTS, "Hello, all", "Hi"]), min_size=3, max_size=8, unique=True)
)
def test_draft_line_is_not_detected_as_header(tmp_path, file_name, drafts):
    assert load_content(tmp_path, "\n".join(drafts), file_name)["text"] == drafts


@pytest.mark.parametrize(
    "content",
    [
        build_csv({"Idea": DRAFTS, "Format": ["Thread", "Tweet", "Poll"] * 2, "State": ["New", "Posted", "New"] * 2}),
        build_csv({"Wording": DRAFTS, "Kind": "Tweet"}, ["Plan for May"], []),
        build_csv({"Draft": DRAFTS}, ["Plan for May"], []),
        "".join(f"{draft},Tweet\n" for draft in DRAFTS),
        "".join(f"2024-05-0{day},{draft}\n" for day, draft in enumerate(DRAFTS, 1)),
        build_csv({"0": "Mon", "1": DRAFTS}),
    ],
)
def test_header_detection_drops_no_data_row(tmp_path, content):
    assert load_content(tmp_path, content)["text"] == DRAFTS


def test_full_width_rows_above_header_are_skipped(tmp_path):
    content = build_csv({"text": DRAFTS, "likes": range(6)}, ["Account", "me"], ["Date", "2024-05-01"])
    assert load_content(tmp_path, content)["text"] == DRAFTS


@pytest.mark.parametrize("total_label", ["Total", "合計", "Gesamt"])
def test_leading_totals_row_is_dropped(tmp_path, total_label):
    video_ids = [total_label, "aB0x_Qr7Zk0", "M1fTBQ96BRM"]
    content = build_csv({"コンテンツ": video_ids, "Title": ["", *DRAFTS[:2]], "Likes": [5, 2, 3]})
    dataset = load_content(tmp_path, content)
    assert (dataset["text"], dataset["likes"]) == (DRAFTS[:2], [2, 3])
