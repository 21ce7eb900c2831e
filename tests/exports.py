"""Sample data and helpers that build small export files and load them."""

import csv
import io
import json
import zipfile

from tweet_models import load_tweets

DRAFTS = [
    "Fresh bread is out at nine today",
    "We are closed on Monday for repairs",
    "Come and taste the new rye",
    "See you all at the market tonight",
    "Three new teapots are by the door",
    "A bowl cracked and we mended it",
]
LIKES = [12, 0, 7, 31, 4, 19]
DATES = [f"2024-03-{day}" for day in range(13, 19)]


def build_csv(columns, *title_rows):
    """Return CSV text for a dict of columns, preceded by `title_rows`. A scalar is repeated in every row."""
    row_count = max(len(values) for values in columns.values() if not isinstance(values, str | int))
    expanded = [[values] * row_count if isinstance(values, str | int) else values for values in columns.values()]
    stream = io.StringIO()
    csv.writer(stream).writerows([*title_rows, list(columns), *zip(*expanded, strict=True)])
    return stream.getvalue()


def to_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def build_archive_part(name, records, part_number=0):
    """Return the content of one `.js` file of an X archive."""
    return f"window.YTD.{name}.part{part_number} = {json.dumps(records, indent=1)}"


def build_zip(files):
    """Return the bytes of a zip archive, given the content of each member by name."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def write_file(directory, content, file_name="posts.csv"):
    """Write `content`, which is text or bytes, to a file in `directory` and return its path."""
    path = directory / file_name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_content(directory, content, file_name="posts.csv", **options):
    """Write `content` to a file in `directory` and read it with `load_tweets`."""
    return load_tweets(write_file(directory, content, file_name), **options)
