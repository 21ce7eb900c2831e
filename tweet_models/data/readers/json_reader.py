"""Read JSON, JSON Lines and the `.js` files of an X archive.

Top-level values are decoded incrementally, so memory use is bounded by the largest one. The posts are then extracted
from the API pages, lists and maps that wrap them, and their nested fields are flattened to dotted column names.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePath

from tweet_models.data.readers.base import MAX_JSON_DEPTH, MAX_JSON_FIELDS, Column, Record, RowBatch
from tweet_models.data.readers.files import BLOCK_SIZE, InputFile, wrap_read_errors
from tweet_models.data.schema.aliases import HINT_SCORE, MAX_SCORE, is_field_alias, score_column_name
from tweet_models.exceptions import UserError

# A Markdown code fence, or the JavaScript assignment that starts each file of an X archive.
PREAMBLE_PATTERN = re.compile(r"\s*(?:```\w*\s*|window\.YTD\.(?P<archive_part>\w+)\.part\d+\s*=\s*)?")
JSON_START_PATTERN = re.compile(PREAMBLE_PATTERN.pattern + r'(?:\{\s*["}]|\[\s*[{"])')
VALUE_SEPARATOR_PATTERN = re.compile(r"[\s,`\x1e\ufeff]*")
# The `json` module reports an unclosed string at its start, and only its message distinguishes that error.
# A test fails if the message changes.
UNTERMINATED_STRING_MESSAGE = "Unterminated"

MAX_FLATTEN_DEPTH = 5
# A nested object with more keys than this is a map (keyed by id, for example), so it is not flattened.
MAX_NESTED_KEYS = 200
REFERENCE_KEYS = ("referenced_tweets", "referenced_posts")
# The keys under which APIs list posts, and the keys of a response that lists none.
POST_LIST_KEYS = ("data", "feed", "posts", "tweets", "statuses", "items", "orderedItems", "results", "records")
EMPTY_PAGE_KEYS = {"meta", "errors", "cursor", "__twarc", *POST_LIST_KEYS}
# A record with these keys and no text is an account. snscrape writes one before the account's posts.
ACCOUNT_KEYS = {"statusesCount", "followersCount"}

# Each file of an X archive names its part in the preamble. Sidecar parts hold the account's handle, the notes
# (the full texts of long posts), and the list of Circle posts.
POST_ARCHIVE_PARTS = ("tweet", "tweets", "community_tweet")
CIRCLE_ARCHIVE_PART = "twitter_circle_tweet"
SIDECAR_ARCHIVE_PARTS = ("account", "note_tweet", CIRCLE_ARCHIVE_PART)
# A long post and its note share no id, and their timestamps can differ by these offsets.
NOTE_OFFSETS_SECONDS = (0, -1, 1, -2, 2)
LEADING_MENTIONS_PATTERN = re.compile(r"(?:@\w+ )*")
# X truncates a long post with an ellipsis, near the ordinary limit of 280 characters (140 in Japanese).
TRUNCATED_TEXT_PATTERN = re.compile(r"(?s)…(?: https?://\S+)*\s*$|^.{130}")


def read_json(file: InputFile) -> Iterator[RowBatch]:
    """Yield the posts of `file`, one batch for each block. Parts of an X archive other than posts are rejected."""
    if (archive_part := _read_archive_part_name(file)) and archive_part not in POST_ARCHIVE_PARTS:
        cause = f"{file.name} is the {archive_part!r} part of an X archive, not your posts."
        raise UserError(cause, value=file.name, hint="Use the whole archive, or its tweets.js.")
    sidecar_data = _SidecarData(file.sidecars)
    for values in _iter_top_level_values(file):
        records = [record for value in values for record in _extract_records(value, file.name)]
        if file.sidecars:
            records = list(map(sidecar_data.merge_into, records))
        yield flatten_records(file.name, records)


def _iter_top_level_values(file: InputFile) -> Iterator[list[object]]:
    """Yield the top-level JSON values of `file`, one list for each block."""
    decode, match_separator = json.JSONDecoder(strict=False).raw_decode, VALUE_SEPARATOR_PATTERN.match
    with file.open_text() as stream:
        text, line_offset = stream.read(BLOCK_SIZE), 0
        position = PREAMBLE_PATTERN.match(text).end()  # type: ignore[union-attr]
        while text:
            values, decode_error = [], None
            try:
                while (position := match_separator(text, position).end()) < len(text):  # type: ignore[union-attr]
                    value, position = decode(text, position)
                    values.append(value)
            except RecursionError:
                raise _build_depth_error(file.name) from None
            except ValueError as error:
                decode_error = error
            yield values
            # A value that continues in the next block fails on this block's last line, or in an unclosed string.
            # Any other failure is a syntax error.
            error_position = getattr(decode_error, "pos", position)
            is_incomplete = UNTERMINATED_STRING_MESSAGE in str(decode_error) or text.find("\n", error_position) < 0
            next_block = stream.read(max(BLOCK_SIZE, 8 * (len(text) - position))) if is_incomplete else ""
            if decode_error and not next_block:
                line_number = line_offset + text.count("\n", 0, error_position) + 1
                reason = getattr(decode_error, "msg", decode_error)
                hint = "Correct that line, or export the file again."
                raise UserError(f"{file.name}, line {line_number}, is not valid JSON ({reason}).", hint=hint)
            line_offset += text.count("\n", 0, position)
            text, position = text[position:] + next_block, 0


def _extract_records(value: object, source_name: str, depth: int = 0) -> list[Record]:
    """Return the post records in a JSON value, without the API page, list or map that wraps them."""
    if depth > MAX_JSON_DEPTH:
        raise _build_depth_error(source_name)
    if isinstance(value, list):
        return [record for item in value for record in _extract_records(item, source_name, depth + 1)]
    if not isinstance(value, dict):
        return [{"text": value}]
    if isinstance(value.get("text"), str):
        return [value]
    text_score = max((score_column_name(key, "text") for key in value if isinstance(value[key], str)), default=0)
    if (text_score < MAX_SCORE and value.keys() >= ACCOUNT_KEYS) or value.get("orderedItems") == []:
        return []
    if text_score > HINT_SCORE:
        return [value]
    lists = {key: item for key, item in value.items() if isinstance(item, list)}
    if isinstance(value.get("includes"), dict) and isinstance(value.get("data"), list | dict):
        return _merge_includes(_extract_records(value["data"], source_name, depth + 1), value["includes"])
    if {"columns", "data"} <= lists.keys():  # pandas writes this layout with `orient="split"`.
        return [dict(zip(lists["columns"], row, strict=False)) for row in lists["data"]]
    if len(lists) == len(value) > 1 and _are_columns(list(lists.values())):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if post_list := _find_post_list(value, lists):
        return _extract_records(post_list, source_name, depth + 1)
    if value and all(isinstance(item, dict) for item in value.values()):
        return _extract_records_from_map(value)
    is_empty_page = value and value.keys() <= EMPTY_PAGE_KEYS and not isinstance(value.get("data"), dict)
    return [] if is_empty_page else [value]


def _merge_includes(posts: list[Record], includes: Record) -> list[Record]:
    """Add to each post its author and media, which a page of X's API v2 lists separately under `includes`."""
    users_by_id = {user.get("id"): user for user in includes.get("users", [])}
    media_by_key = {item.get("media_key"): item for item in includes.get("media", [])}

    def expand_post(post: Record) -> Record:
        attachments = post.get("attachments")
        keys = attachments.get("media_keys") if isinstance(attachments, dict) else None
        media_field = {"media": [media_by_key[key] for key in keys if key in media_by_key]} if keys else {}
        return {"author": users_by_id.get(post.get("author_id")), **media_field, **post}

    return list(map(expand_post, posts))


def _are_columns(lists: list[list[object]]) -> bool:
    """Return whether `lists` are the columns of a table: equally long, and with strings in at least one."""
    return len(set(map(len, lists))) == 1 and any(items and isinstance(items[0], str) for items in lists)


def _find_post_list(page: Record, lists: dict[str, list[object]]) -> list[object] | None:
    """Return the list in `page` that holds posts or a nested page. `lists` are the list-valued fields of `page`."""
    for key in (*POST_LIST_KEYS, *lists, "result", "response"):
        item = page.get(key)
        first = item[0] if isinstance(item, list) and item else None
        if isinstance(first, dict) and (key in POST_LIST_KEYS or any(is_field_alias(name, "text") for name in first)):
            return item
        if isinstance(item, dict) and any(isinstance(item.get(list_key), list) for list_key in POST_LIST_KEYS):
            return [item]
    return None


def _extract_records_from_map(value: dict[str, Record]) -> list[Record]:
    """Read an object of objects as records keyed by id, as pandas' columns keyed by row index, or as one record."""
    if all(key.isdigit() for key in value):
        return list(value.values())
    first_column = next(iter(value.values()))
    if first_column and all(key.isdigit() for key in first_column):
        return [{name: column.get(row_key) for name, column in value.items()} for row_key in first_column]
    return [value]


def flatten_records(source_name: str, records: list[Record]) -> RowBatch:
    """Flatten `records` into a batch whose nested fields have dotted column names."""
    return RowBatch(source_name, dict(_iter_columns(source_name, records)), len(records), records)


def _iter_columns(
    source_name: str, records: list[Record], prefix: str = "", depth: int = 1
) -> Iterator[tuple[str, Column]]:
    """Yield the name and values of each field of `records`, followed by those of its nested fields."""
    keys = dict.fromkeys(chain.from_iterable(records))
    if len(keys) > MAX_JSON_FIELDS:
        cause = f"{source_name} has {len(keys):,} fields, more than the limit of {MAX_JSON_FIELDS:,} fields."
        raise UserError(cause, value=len(keys), hint="Export fewer fields.")
    for key in keys:
        column = [record.get(key) for record in records]
        yield f"{prefix}{key}", column
        value_types = set(map(type, column))
        if value_types.isdisjoint((dict, list)):
            continue
        if depth == 1:
            _check_depth(source_name, column)
        if dict in value_types and depth < MAX_FLATTEN_DEPTH:
            nested_records = [item if isinstance(item, dict) else {} for item in column]
            if len(set(chain.from_iterable(nested_records))) <= MAX_NESTED_KEYS:
                yield from _iter_columns(source_name, nested_records, f"{prefix}{key}.", depth + 1)
        elif key in REFERENCE_KEYS:  # Keep each reference's type, and drop the types nested in the referenced post.
            yield f"{prefix}{key}", [[reference.get("type") for reference in item or ()] for item in column]


def _check_depth(source_name: str, values: list[object]) -> None:
    """Raise a `UserError` if `values` are nested deeper than `MAX_JSON_DEPTH`."""
    for _ in range(MAX_JSON_DEPTH):
        containers = [value for value in values if isinstance(value, dict | list)]
        if not containers:
            return
        values = list(chain.from_iterable(item.values() if isinstance(item, dict) else item for item in containers))
    raise _build_depth_error(source_name)


def _build_depth_error(source_name: str) -> UserError:
    cause = f"{source_name} has JSON nested deeper than the limit of {MAX_JSON_DEPTH} levels."
    return UserError(cause, hint="Flatten the records.")


def attach_sidecar_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Move the sidecar files of X archives from `files` into the `sidecars` of the post files in their directory.

    Sidecar files in a directory without posts are attached to the post files that have none in their directory.
    The lists of Circle posts are attached to every post file, because post ids are unique across archives.
    """
    archive_parts = [_read_archive_part_name(file) for file in files]
    entries = [(file, name, PurePath(file.name).parent) for file, name in zip(files, archive_parts, strict=True)]
    post_directories = {directory for _, archive_part, directory in entries if archive_part in POST_ARCHIVE_PARTS}
    if not post_directories:
        return list(files)
    sidecars: dict[PurePath | None, list[InputFile]] = defaultdict(list)
    circle_files = []
    for file, archive_part, directory in entries:
        if archive_part == CIRCLE_ARCHIVE_PART:
            circle_files.append(file)
        elif archive_part in SIDECAR_ARCHIVE_PARTS:
            sidecars[directory if directory in post_directories else None].append(file)
    return [
        replace(file, sidecars=(sidecars[directory] or sidecars[None]) + circle_files)
        if archive_part in POST_ARCHIVE_PARTS
        else file
        for file, archive_part, directory in entries
        if archive_part not in SIDECAR_ARCHIVE_PARTS
    ]


def _read_archive_part_name(file: InputFile) -> str | None:
    """Return the part name in the preamble of an X archive's file, such as `tweets`, or None for any other file."""
    with wrap_read_errors(file.name):
        # The preamble is ASCII, so dropping the other bytes makes the match independent of the encoding.
        head = file.read_bytes(200).decode("ascii", "ignore").replace("\0", "")
    return PREAMBLE_PATTERN.match(head)["archive_part"]  # type: ignore[index]


class _SidecarData:
    """The account handle, the notes (the full texts of long posts) and the Circle post ids of an X archive."""

    def __init__(self, files: Sequence[InputFile]) -> None:
        self.handle: str | None = None
        self.notes_by_second: dict[int, list[str]] = defaultdict(list)
        self.circle_ids: set[str] = set()
        for file in files:
            is_circle_file = _read_archive_part_name(file) == CIRCLE_ARCHIVE_PART
            for record in _extract_records(list(chain.from_iterable(_iter_top_level_values(file))), file.name):
                self.handle = record.get("account", {}).get("username", self.handle)
                if is_circle_file:
                    self.circle_ids |= _get_post_ids(record)
                if note := record.get("noteTweet"):
                    self.notes_by_second[_parse_second_of_day(note["createdAt"])].append(note["core"]["text"].strip())

    def merge_into(self, record: Record) -> Record:
        """Return a copy of `record` with the handle, the full text of a truncated post, and its visibility."""
        post = record.get("tweet", record)
        extra_fields: Record = {"username": self.handle} if self.handle else {}
        if full_text := self._find_full_text(post.get("full_text", ""), post.get("created_at", "")):
            extra_fields["note_tweet"] = {"text": full_text}
        if not self.circle_ids.isdisjoint(_get_post_ids(record)):
            extra_fields["visibility"] = "circle"
        return record | extra_fields

    def _find_full_text(self, text: str, created_at: str) -> str | None:
        """Return the note near `created_at` that starts with `text`. Time is not enough: a thread shares one second."""
        second = _parse_second_of_day(created_at)
        nearby_seconds = [(second + offset) % 86_400 for offset in NOTE_OFFSETS_SECONDS]
        notes = [note for nearby_second in nearby_seconds for note in self.notes_by_second.get(nearby_second, ())]
        if not notes or not TRUNCATED_TEXT_PATTERN.search(text):
            return None
        mentions = LEADING_MENTIONS_PATTERN.match(text)[0]  # type: ignore[index]
        for note in notes:
            if _normalize_for_matching(note).startswith(_normalize_for_matching(text)):
                return note if note.startswith(mentions) else mentions + note
        return None


def _get_post_ids(record: Record) -> set[str]:
    """Return the values of the id fields of an archive's post record."""
    post = record.get("tweet", record)
    return {str(post[key]) for key in ("id_str", "id") if key in post}


def _parse_second_of_day(timestamp: str) -> int:
    match = re.search(r"(\d\d):(\d\d):(\d\d)", timestamp)
    hours, minutes, seconds = map(int, match.groups()) if match else (0, 0, 0)
    return 3_600 * hours + 60 * minutes + seconds


def _normalize_for_matching(text: str) -> str:
    """Keep only word characters, without leading mentions (a note omits them) and URLs (a note's can differ)."""
    return re.sub(r"^(?:@\w+ )+|https?://[!-~]+|\W", "", html.unescape(text))
