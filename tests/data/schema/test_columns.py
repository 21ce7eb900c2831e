"""Detection of the text, likes, date, author and network columns."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.exports import DATES, DRAFTS, LIKES, build_csv, load_content, write_file
from tweet_models import UserError, inspect_tweets, load_tweets
from tweet_models.exceptions import Parameter, get_parameters

IDS = [1767900000000000001 + 4_100_000_000_007 * index for index in range(6)]
URLS = [f"https://x.com/me/status/{post_id}" for post_id in IDS]
TIMESTAMPS = [f"{date} 09:05 +0000" for date in DATES]
ENGAGEMENTS = [likes + 5 for likes in LIKES]
REPOSTS = [likes // 3 for likes in LIKES]
# The column names and the column values of four file layouts.
HEADERS = {
    "analytics": ["Post id", "Date", "Post text", "Link", "Impressions", "Likes", *"abcdefghijk"],
    "old analytics": ["Tweet id", "Tweet permalink", "Tweet text", "time", *"abcde", "likes", "f"],
    "tutorial": ["date", "likes", "text"],
    "scraper": ["id", "date", "text", "url", "views", "retweets", "likes", "replies", "quotes", "saves", "user"],
}
OLD_ANALYTICS_METRICS = [["200.0"] * 6, ENGAGEMENTS, [0.1] * 6, [1] * 6, [0] * 6, LIKES, [2] * 6]
COLUMNS = {
    "analytics": [IDS, DATES, DRAFTS, URLS, [200] * 6, LIKES, ENGAGEMENTS, *[[1, 0] * 3] * 10],
    "old analytics": [IDS, URLS, DRAFTS, TIMESTAMPS, *OLD_ANALYTICS_METRICS],
    "tutorial": [TIMESTAMPS, LIKES, DRAFTS],
    "scraper": [IDS, DATES, DRAFTS, URLS, [900] * 6, REPOSTS, LIKES, *[[1] * 6] * 3, ["a", "b"] * 3],
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", COLUMNS)
@given(st.lists(st.text("bcdfgjkqvwxz漢жθ", min_size=4, max_size=9), min_size=17, max_size=17, unique=True))
def test_random_headers_are_accepted_only_for_analytics_layouts(tmp_path, layout, random_names):
    expected = load_content(tmp_path, build_csv(dict(zip(HEADERS[layout], COLUMNS[layout], strict=True))))
    content = build_csv(dict(zip(random_names, COLUMNS[layout], strict=False)))
    if "analytics" in layout:
        assert load_content(tmp_path, content).to_list() == expected.to_list()
    else:
        with pytest.raises(UserError, match="likes_column"):
            load_content(tmp_path, content)


@pytest.mark.parametrize(
    "header",
    [
        "日付,ポスト本文,いいね",
        "Fecha,Texto del post,Me gusta",
        "Data,Texto da publicação,Curtidas",
        "Date,Texte du post,J’aime",
        "Datum,Beitragstext,„Gefällt mir“-Angaben",
        "Data,Testo del post,Mi piace",
        "Tarih,Gönderi metni,Beğeni sayısı",
        "날짜,게시물 텍스트,마음에 들어요",
        "Tanggal,Teks postingan,Suka",
        "التاريخ,نص المنشور,الإعجابات",
    ],
)
def test_localized_headers_are_recognized(tmp_path, header):
    columns = dict(zip(header.split(","), (DATES, DRAFTS, LIKES), strict=True))
    summary = inspect_tweets(write_file(tmp_path, build_csv(columns)))
    assert (summary["likes_total"], summary["dates"]) == (73, [DATES[0], DATES[-1]])
    assert (summary["first"]["text"], summary["files"][0]["notes"]) == (DRAFTS[0], [])


@pytest.mark.parametrize(
    "other_columns",
    [
        {"Content": ["aB0x_Qr7Zk0", "M1fTBQ96BRM", "OrVFdHWj3p4"] * 2},
        {"Draft": [f"v{index}" for index in range(6)]},
        {"Post": ["Photo", "Video"] * 3},
        {"text": IDS},
        {"Title": ["Bread", "Closed", "Rye", "Market", "Teapots", "A bowl"]},
    ],
)
def test_prose_column_is_preferred_to_better_name_and_logged(tmp_path, caplog, other_columns):
    content = build_csv(other_columns | {"Wording": DRAFTS, "Likes": LIKES})
    assert load_content(tmp_path, content)["text"] == DRAFTS
    assert "'Wording' is read as the text, by its contents" in caplog.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Wording": DRAFTS, "Remarks": DRAFTS[::-1]}, "'Wording' and 'Remarks'.*text_column"),
        ({"Title": DRAFTS, "Tweet idea": DRAFTS[::-1]}, "text_column"),
        ({"Content": [f"aB{row}x_Qr7" for row in range(6)], "Date": DATES}, "'Content' holds values like 'aB0x_Qr7'"),
        ({"Enlace": URLS, "Date": DATES}, "^[^.]*.csv has no column of post text"),
        ({"Dia": DATES, "Vistas": range(6)}, "daily totals"),
        ({"text": DRAFTS, "Von": DATES, "Bis": [date.replace("-03", "-05") for date in DATES]}, "date_column"),
    ],
)
def test_undetectable_column_error_names_cause(tmp_path, columns, message):
    with pytest.raises(UserError, match=message):
        load_content(tmp_path, build_csv(columns | {"Likes": LIKES}))


@pytest.mark.parametrize("parameter", ["text_column", "likes_column", "date_column", "author_column"])
def test_unknown_column_error_has_parameter_and_value(tmp_path, parameter):
    with pytest.raises(UserError, match=f"no column 'typo'. Set {parameter} to one of 'text', 'likes'") as error_info:
        load_content(tmp_path, build_csv({"text": DRAFTS, "likes": LIKES}), **{parameter: "typo"})
    assert (error_info.value.parameter, error_info.value.value) == (parameter, "typo")


@pytest.mark.parametrize(
    "columns",
    [
        {"Zeitpunkt": TIMESTAMPS},
        {"": TIMESTAMPS},
        {"ts": [1710320700 + 86_400 * index for index in range(6)]},
        {"Tag": DATES, "Zeit": "11:05", "Zone": "+0200"},
        {"Quand": [f"{day} mars 2024 09:05" for day in range(13, 19)], "Inscrit": "2015-01-01 00:00"},
        {"Zeitpunkt": TIMESTAMPS, "scraped_at": [f"2025-01-01 10:00:0{second}" for second in range(6)]},
    ],
)
def test_date_column_is_inferred_from_values(tmp_path, caplog, columns):
    dataset = load_content(tmp_path, build_csv(columns | {"text": DRAFTS, "likes": LIKES}))
    assert dataset["created_at"] == [datetime(2024, 3, day, 9, 5, tzinfo=UTC) for day in range(13, 19)]
    assert "as the date, by its contents" in caplog.text


def test_account_creation_date_is_ignored(tmp_path):
    content = build_csv({"created": "2015-01-01 00:00", "date": TIMESTAMPS, "text": DRAFTS})
    assert [timestamp.date().isoformat() for timestamp in load_content(tmp_path, content)["created_at"]] == DATES


def test_possible_author_columns_are_logged_for_unknown_headers(tmp_path, caplog):
    content = build_csv({"Wer": ["ann", "bo"] * 3, "Was": DRAFTS, "Herzen": LIKES})
    load_content(tmp_path, content, likes_column="Herzen")
    assert "If one of 'Wer' names each post's, set author_column" in caplog.text


def test_unused_date_column_is_logged(tmp_path, caplog):
    assert load_content(tmp_path, build_csv({"text": DRAFTS, "updated": TIMESTAMPS}))["created_at"] == [None] * 6
    assert "'updated' seems not to be when" in caplog.text


def test_detection_notes_refer_to_parameters(tmp_path):
    content = build_csv({"Wer": ["ann", "bo"] * 3, "Was": DRAFTS, "likes": LIKES, "updated": TIMESTAMPS})
    notes = inspect_tweets(write_file(tmp_path, content))["files"][0]["notes"]
    expected = [[Parameter(name)] for name in ("text_column", "date_column", "author_column")]
    assert list(map(get_parameters, notes)) == expected


@pytest.mark.parametrize("likes_name", ["fav_count", "reactions"])
def test_account_level_count_is_rejected_as_likes(tmp_path, likes_name):
    columns = {"text": DRAFTS * 2, "user": ["a"] * 6 + ["b"] * 6, "likes": [900] * 6 + [40] * 6}
    assert load_content(tmp_path, build_csv(columns | {likes_name: LIKES * 2}))["likes"] == LIKES * 2
    assert "'likes' is the same on all" in inspect_tweets(write_file(tmp_path, build_csv(columns)))["problem"]


@pytest.mark.parametrize("likes", [[0] * 6, [3] * 6, [1, 1, 1, 1, 0, 0]])
def test_likes_with_repeated_values_are_accepted(tmp_path, likes):
    assert load_content(tmp_path, build_csv({"text": DRAFTS, "user": "a", "likes": likes}))["likes"] == likes


def test_handle_column_is_author_unless_mentioned_in_text(tmp_path):
    handles = ["@a", "@b"] * 3
    assert load_content(tmp_path, build_csv({"Wer": handles, "text": DRAFTS}))["author"] == ["a", "b"] * 3
    replies = [f"{handle} {draft}" for handle, draft in zip(handles, DRAFTS, strict=True)]
    assert load_content(tmp_path, build_csv({"An": handles, "text": replies}))["author"] == [None] * 6


def test_each_network_and_profile_pair_counts_as_an_author(tmp_path):
    columns = {"Network": ["Facebook", "LinkedIn", "LinkedIn"] * 6, "Profile": ["Pots Ltd", "Pots Ltd", "Ann"] * 6}
    columns |= {"Post": [draft for draft in DRAFTS for _ in range(3)], "Likes": range(18)}
    path = write_file(tmp_path, build_csv(columns))
    for summary in (inspect_tweets(path), inspect_tweets(load_tweets(path))):
        assert (summary["authors"], summary["kept"]) == (3, 18)
    assert inspect_tweets(write_file(tmp_path, build_csv(columns | {"Network": "Twitter for iPhone"})))["authors"] == 2


def test_single_network_without_authors_uses_threshold_rule():
    posts = [{"text": f"Goal number {i}", "likes": i % 7, "date": TIMESTAMPS[0], "platform": "X"} for i in range(50)]
    assert inspect_tweets(posts)["label_rule"]["kind"] == "threshold"
