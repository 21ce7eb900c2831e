"""Reading every supported file format, and the errors for input that cannot be read."""

import csv
import gzip
import html
import io
import json
import re
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from tests.exports import DRAFTS, build_archive_part, build_zip, load_content, to_jsonl
from tests.helpers import SHARED_DIRECTORY, requires_real_data, run_python
from tweet_models import UserError, inspect_tweets, load_tweets
from tweet_models.data.readers import csv_reader, json_reader

TEXT_FRAGMENTS = [
    *"\",;\t\n|'\\ ",
    "\r\n",
    "\r",
    "NA",
    "007",
    "null",
    "&amp;",
    "<",
    "é",
    "😀",
    "你",
    "=1",
    "word",
    *"{[",
]
POSTS_STRATEGY = st.lists(
    st.fixed_dictionaries(
        {
            "text": st.lists(st.sampled_from(TEXT_FRAGMENTS), min_size=1, max_size=6).map("".join).filter(str.strip),
            "likes": st.integers(0, 10**7),
            "created_at": st.integers(12 * 10**8, 19 * 10**8).map(lambda time: datetime.fromtimestamp(time, UTC)),
            "id": st.integers(10**18, 9 * 10**18).map(str),
        }
    ),
    min_size=1,
    max_size=6,
)
API_V1_DATE_FORMAT = "%a %b %d %H:%M:%S +0000 %Y"

# The files in the shared `cases/read` directory that the readers do not read correctly.
UNSUPPORTED_CASES = {
    "author_user_posted.csv",
    "bluesky_parent_columns.csv",
    "community_archive.json",
    "hootsuite_pages.csv",
    "json_several_lists.json",
    "linkedin_page_posted_by.xlsx",
    "linkedin_shares_quoted_lines.csv",
    "meta_download_latin1_escapes.json",
    "meta_suite_title_and_description.csv",
    "photos_and_videos_columns.csv",
    "quote_object_of_nulls.csv",
    "reddit_score.json",
    "reddit_title_and_empty_body.json",
    "telegram_account_result.json",
    "telegram_channel_result.json",
    "telegram_forwarded.csv",
    "threads_repost_facade.json",
    "twscrape_media.jsonl",
    "weibo_br_in_text.json",
    "weibo_zh_headers.csv",
    "x_graphql_timeline.json",
}


def to_flat_record(post):
    return post | {"text": html.escape(post["text"], quote=False), "created_at": post["created_at"].isoformat()}


def to_api_v1_record(post):
    return {
        "id_str": post["id"],
        "favorite_count": post["likes"],
        "created_at": post["created_at"].strftime(API_V1_DATE_FORMAT),
        "full_text": to_flat_record(post)["text"],
        "favorited": False,
        "user": {"screen_name": "me", "favourites_count": 9, "created_at": "Wed Mar 18 13:46:38 +0000 2009"},
    }


def to_api_v2_page(post):
    record = {key: to_flat_record(post)[key] for key in ("id", "text", "created_at")}
    record |= {"author_id": "1", "public_metrics": {"like_count": post["likes"], "retweet_count": 3}}
    return {"data": [record], "includes": {"users": []}}


def to_bluesky_record(post):
    record = {"text": to_flat_record(post)["text"], "createdAt": to_flat_record(post)["created_at"]}
    return {"post": {"uri": post["id"], "author": {"handle": "me"}, "record": record, "likeCount": post["likes"]}}


def to_mastodon_record(post):
    content = "<p>" + to_flat_record(post)["text"].replace("\n", "<br />") + "</p>"
    record = {"id": post["id"], "created_at": to_flat_record(post)["created_at"], "favourites_count": post["likes"]}
    return record | {"content": content, "spoiler_text": "cw", "reblog": None, "account": {"acct": "me"}}


def to_csv(posts, separator=",", encoding="utf-8"):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(posts[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows(map(to_flat_record, posts))
    return stream.getvalue().encode(encoding)


def to_xlsx(posts):
    """Return a workbook whose posts are on the second sheet, below a title."""
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["My export"], [], list(posts[0])):
        sheet.append(row)
    for post in posts:
        text = to_flat_record(post)["text"].replace("\r", "&#13;")
        sheet.append([text, post["likes"], post["created_at"].replace(tzinfo=None), post["id"]])
        sheet.cell(sheet.max_row, 1).data_type = "s"
    workbook.save(stream)
    return stream.getvalue()


def to_ods(posts):
    frame, stream = pd.DataFrame(map(to_flat_record, posts)), io.BytesIO()
    # ODS collapses literal whitespace. A spreadsheet writes it as XML elements, and this test as HTML entities.
    frame["text"] = [re.sub(r"\s", lambda match: f"&#{ord(match[0])};", text) for text in frame["text"]]
    frame.to_excel(stream, engine="odf", index=False)
    return stream.getvalue()


def to_parquet(posts):
    stream = io.BytesIO()
    table = pa.Table.from_pylist([post | {"text": to_flat_record(post)["text"]} for post in posts])
    pyarrow.parquet.write_table(table, stream)
    return stream.getvalue()


# For each file name, a function that serializes posts in that format.
SERIALIZERS = {
    "comma.csv": to_csv,
    "semicolon.csv": lambda posts: to_csv(posts, ";", "utf-8-sig"),
    "excel-unicode.txt": lambda posts: to_csv(posts, "\t", "utf-16"),
    "posts.csv.gz": lambda posts: gzip.compress(to_csv(posts)),
    "posts.zip": lambda posts: build_zip(
        {"a/posts.csv": to_csv(posts), "__MACOSX/._posts.csv": "x", "readme.txt": "x"}
    ),
    "flat.jsonl": lambda posts: to_jsonl(map(to_flat_record, posts)),
    "columns.json": lambda posts: pd.DataFrame(map(to_flat_record, posts)).to_json(),
    "v1.json": lambda posts: json.dumps(list(map(to_api_v1_record, posts)), indent=2),
    "v2.jsonl": lambda posts: to_jsonl([*map(to_api_v2_page, posts), {"meta": {}}]),
    "bluesky.json": lambda posts: json.dumps({"feed": list(map(to_bluesky_record, posts)), "cursor": "x"}),
    "mastodon.json": lambda posts: json.dumps(list(map(to_mastodon_record, posts))),
    "tweets.js": lambda posts: build_archive_part("tweets", [{"tweet": to_api_v1_record(post)} for post in posts]),
    "posts.xlsx": to_xlsx,
    "posts.ods": to_ods,
    "posts.parquet": to_parquet,
}


@pytest.mark.parametrize("file_name", SERIALIZERS)
@given(posts=POSTS_STRATEGY)
def test_posts_round_trip(tmp_path, file_name, posts):
    column_names = ["text", "likes", "created_at", "id"]
    posts = [{name: post[name] for name in column_names} for post in posts]
    dataset = load_content(tmp_path, SERIALIZERS[file_name](posts), file_name)
    assert dataset.select_columns(column_names).to_list() == posts


@pytest.mark.parametrize("file_name", ["comma.csv", "flat.jsonl", "v1.json"])
@given(posts=POSTS_STRATEGY, block_size=st.integers(40, 200))
def test_texts_do_not_depend_on_block_size(tmp_path, monkeypatch, file_name, posts, block_size):
    for module in (csv_reader, json_reader):
        monkeypatch.setattr(module, "BLOCK_SIZE", block_size)
    dataset = load_content(tmp_path, SERIALIZERS[file_name](posts), file_name)
    assert dataset["text"] == [post["text"] for post in posts]


def test_json_module_reports_unterminated_string_with_expected_message():
    with pytest.raises(json.JSONDecodeError, match=json_reader.UNTERMINATED_STRING_MESSAGE):
        json.JSONDecoder(strict=False).raw_decode('{"text": "first line\nsecond')


def test_json_string_with_raw_newline_can_span_blocks(tmp_path, monkeypatch):
    # The first block ends inside the string and after a newline, so only the error message identifies the cause.
    monkeypatch.setattr(json_reader, "BLOCK_SIZE", 25)
    dataset = load_content(tmp_path, '{"text": "first line\nsecond line"}', "a.json")
    assert dataset["text"] == ["first line\nsecond line"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('text;likes\n"a ("b") c";1\n""d" e";2\n', ['a ("b") c', '"d" e']),
        ('text\tlikes\n"Open quote\t1\nclosed" here\t2\n', ['"Open quote', 'closed" here']),
        ("text,likes\none\rtwo,1\nthree,2\n", ["one\rtwo", "three"]),
        ("likes,text\n1,one\rtwo\n2,three\n", ["one\rtwo", "three"]),
        ("likes,text\r1,one\r2,two\r", ["one", "two"]),
        ('Text, Likes\n"a, b", 1\nc, 2\n', ["a, b", "c"]),
        ("sep=;\nMy posts\n\nTEXT ;LIKES;\na;1;\n;;\n  \nb;2;\n", ["a", "b"]),
        ("text,likes\na,1\ntext,likes\nb,2\nTotal,3\n", ["a", "b"]),
        ("text,likes\n-,(count)\na,1\nb,2\n", ["a", "b"]),
        ("text,likes\na,1\nTotal,2\n", ["a", "Total"]),
        ("text,likes\nit’s “café”,1\nb,2\n".encode("cp1252"), ["it’s “café”", "b"]),
        ("text,likes\n&amp;lt; ?a&copy=1,1\n&#39;,2\n", ["&lt; ?a&copy=1", "'"]),
    ],
)
def test_nonstandard_csv_is_parsed(tmp_path, content, expected):
    dataset = load_content(tmp_path, content)
    assert (dataset["text"], dataset["likes"]) == (expected, [1, 2])


def test_unknown_scraper_format_ignores_unrelated_fields(tmp_path):
    record = {
        "quotedPost": {"text": "theirs", "likeCount": 99},
        "owner": {"handle": "@me", "likes": 500, "createdAt": "2010-01-01", "description": "bio"},
        "scraped_at": "2025-01-01",
        "postBody": "mine",
        "stats": {"numLikes": "1.2K", "likesPerView": 0.2},
        "publishedOn": 1_700_000_000_000,
        "isRepost": "no",
    }
    first_post = inspect_tweets([record])["first"]
    assert first_post == {"text": "mine", "likes": 1200, "created_at": "2023-11-14T22:13:20+00:00", "author": "me"}
    assert load_content(tmp_path, json.dumps({"result": {"tweets": [record]}}), "a.json")["text"] == ["mine"]


def test_columns_with_source_prefix_are_ignored():
    record = {"file_text": "mine", "like_score": 1, "source_like_score": 99, "source_created": "2010-01-01"}
    assert inspect_tweets([record])["first"] == {"text": "mine", "likes": 1, "created_at": None, "author": None}


def test_full_text_replaces_truncated_text(tmp_path):
    truncated = {"text": "Cut sh… https://t.co/abcdefghijkl", "favorite_count": None}
    records = [
        truncated | {"extended_tweet": {"full_text": "Cut short no more"}},
        truncated | {"note_tweet": {"text": "Cut short, noted"}},
        {"text": "half \ud83d"},
    ]
    dataset = load_content(tmp_path, to_jsonl(records), "a.jsonl")
    assert dataset["text"] == ["Cut short no more", "Cut short, noted", "half \ufffd"]


def test_bluesky_replies_and_reposts_are_flagged(tmp_path):
    post = {"post": {"record": {"text": "@a hi"}, "likeCount": 1}}
    reply = {"post": {"record": {"text": "hi", "reply": {"root": {}}}, "likeCount": 1}}
    repost = post | {"reason": {"$type": "app.bsky.feed.defs#reasonRepost"}}
    dataset = load_content(tmp_path, json.dumps({"feed": [post, reply, repost]}), "a.json")
    assert (dataset["is_reply"], dataset["is_repost"]) == ([False, True, False], [False, False, True])


def test_mastodon_html_is_decoded_and_reblogs_are_flagged(tmp_path):
    records = [{"content": "<p>a</p><p>b</p>", "reblog": None}, {"content": "", "reblog": {"content": "<p>c</p>"}}]
    dataset = load_content(tmp_path, json.dumps(records), "a.json")
    assert (dataset["text"], dataset["is_repost"]) == (["a\n\nb", ""], [False, True])


def test_hub_dataset_class_labels_are_read_as_names(monkeypatch):
    dataset = Dataset.from_dict({"text": ["a", "b"], "mood": [1, 0]})
    dataset = dataset.cast_column("mood", ClassLabel(names=["sad", "glad"]))
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *args, **kwargs: None)
    monkeypatch.setattr("datasets.load_dataset", {"me/posts": DatasetDict(train=dataset)}.get)
    assert load_tweets("hf:me/posts", label_column="mood")["mood"] == ["glad", "sad"]


def test_dataframe_is_read_and_result_round_trips():
    frame = pd.DataFrame({"Tweet": ["a", None], "Likes": [6.0, None], "Date": pd.to_datetime(["2024-01-02", None])})
    dataset = load_tweets(frame)
    assert dataset.select_columns(["text", "likes"]).to_list() == [{"text": "a", "likes": 6}]
    assert load_tweets(dataset).to_list() == dataset.to_list()


@pytest.mark.parametrize(
    ("content", "file_name", "message"),
    [
        ("text,likes,favorites\na,1,2\n", "a.csv", "'likes' and 'favorites'.*likes_column"),
        ("text,tweet,likes\na,b,2\n", "a.csv", "'text' and 'tweet'.*text_column"),
        ("text,likes\na,1\nb, c,2\n", "a.csv", "line 3, has 3 fields"),
        ("text,likes\na,1\nb,many\n", "a.csv", "row 2: 'many'"),
        ("date,likes\n2024-01-01,5\n", "a.csv", "daily totals"),
        ("text,likes\n", "a.csv", "no rows"),
        ("", "a.csv", "empty"),
        ('{"text": "a"}\n{"text": oops}\n{"text": "b"}\n', "a.jsonl", "line 2"),
        (build_archive_part("like", [{"like": {"fullText": "x"}}]), "like.js", "not your posts"),
        (b"PK\x03\x04 cut", "a.zip", "can't be read"),
        pytest.param(bytes(range(256)) * 9, "a.png", "not a text file", id="binary"),
        pytest.param("text,likes\n" + "x" * 1_000_001 + ",1\n", "a.csv", "longer than the limit", id="long field"),
        pytest.param('{"text": "a", "b": ' + "[" * 150 + "]" * 150 + "}", "a.json", "deeper", id="depth limit"),
        pytest.param("[" * 100_000, "a.json", "deeper", id="recursion limit"),
    ],
)
def test_invalid_input_error_names_cause(tmp_path, content, file_name, message):
    with pytest.raises(UserError, match=message):
        load_content(tmp_path, content, file_name)


def test_column_options_resolve_ties(tmp_path):
    dataset = load_content(tmp_path, "a,b,likes,favorites\nx,y,1,2\n", text_column="B", likes_column="favorites")
    assert dataset[0]["likes"] == 2


@pytest.mark.slow
def test_inspect_command_does_not_import_torch(tweets_csv):
    code = """
        import sys
        from tweet_models.cli.main import main
        main(["inspect", sys.argv[1]])
        print("torch" in sys.modules)
    """
    assert run_python(code, tweets_csv).endswith("False\n")


@pytest.mark.slow
@requires_real_data
def test_real_samples_match_expected_summaries(run_cli, tmp_path):
    for file_name, expected in json.loads((SHARED_DIRECTORY / "formats/expected.json").read_text("utf-8")).items():
        path = SHARED_DIRECTORY / "formats" / file_name
        if "refuse" in expected:
            assert "X archive" in run_cli("train", path, "-o", tmp_path / "model", exit_code=2)
        else:
            summary = json.loads(run_cli("inspect", path, "--json"))
            expected.pop("note", None)
            assert {key: summary[key] for key in expected} == expected, file_name


def load_shared_cases():
    """Return a pytest parameter set for each file in `cases/read`, or none if the shared directory is absent."""
    expected_path = SHARED_DIRECTORY / "cases/expected.json"
    cases = json.loads(expected_path.read_text("utf-8")) if expected_path.is_file() else {}
    xfail = pytest.mark.xfail(strict=True, reason="the format is not supported yet")
    read_cases = {key.removeprefix("read/"): expected for key, expected in cases.items() if key.startswith("read/")}
    return [
        pytest.param(file_name, expected, id=file_name, marks=xfail if file_name in UNSUPPORTED_CASES else ())
        for file_name, expected in read_cases.items()
    ]


@requires_real_data
@pytest.mark.parametrize(("file_name", "expected"), load_shared_cases())
def test_shared_case_matches_expected_summary(file_name, expected):
    path = SHARED_DIRECTORY / "cases/read" / file_name
    summary, texts = inspect_tweets(path), load_tweets(path)["text"]
    summary |= {"texts": sorted(texts), "text_lengths": sorted(map(len, texts))}
    summary["first"] = {key: summary["first"][key] for key in expected.get("first", ())}
    for key in expected.keys() & summary.keys():
        assert summary[key] == (sorted(expected[key]) if "text" in key else expected[key]), key


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheets_are_not_read(tmp_path, state):
    workbook = openpyxl.Workbook()
    for sheet, texts in ((workbook.active, DRAFTS[:2]), (hidden_sheet := workbook.create_sheet(), DRAFTS[2:])):
        for row in [("text", "likes"), *((text, 3) for text in texts)]:
            sheet.append(row)
    hidden_sheet.sheet_state = state
    workbook.save(tmp_path / "posts.xlsx")
    assert list(load_tweets(tmp_path / "posts.xlsx")["text"]) == DRAFTS[:2]
