"""Extract the fields of posts from a `RawTable`: the text, the id, and the repost, reply and private flags."""

import html
import html.entities
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.data.arrow_utils import match_regex, replace_empty_with_null
from tweet_models.data.parsers.scalars import is_truthy, parse_booleans
from tweet_models.data.readers.base import RowBatch
from tweet_models.data.schema.aliases import HINT_SCORE, normalize_column_name, score_column_name
from tweet_models.data.schema.detection import are_text_variants, detect_analytics_layout, detect_text_columns
from tweet_models.data.schema.profiling import RawTable, ValueType

# The semicolon is required, because `html.unescape` alone would turn `&copy=1` in a URL into `©=1`.
HTML_ENTITY_PATTERN = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});")
# URLs, ellipses and whitespace are ignored when the lengths of two forms of a text are compared.
NON_CONTENT_PATTERN = re.compile(r"https?://\S+|…|\s+")
# Python 3's csv module writes the result of `text.encode()` as a bytes literal.
BYTES_LITERAL_PATTERN = r"""^b('([^'\\\n]|\\.)*'|"([^"\\\n]|\\.)*")$"""
# A Mastodon server prepends this paragraph to a quote post, for clients that cannot display quotes.
INLINE_QUOTE_PATTERN = r'<p class="quote-inline">.*?</p>'

# Ids are zero-padded to this length, so that they sort numerically as strings.
ID_DIGITS = 20

# The values of a post-type column that mark a repost and a reply.
REPOST_TYPE_PATTERN = r"(?i)^rt\b|\bretweet|repost|\breblog|\bboost|^announce$"
REPLY_TYPE_PATTERN = r"(?i)^r:|\brepl(y|ied)"
# The fields that `extract_private_flags` reads.
PRIVACY_FIELDS = ("visibility", "local_only", "addressees")
# Mastodon's `direct` and `private`, their names in its web interface and in related servers, and X's Circle.
PRIVATE_VISIBILITY_PATTERN = r"(?i)^\W*(direct|private|follower|mutual|mention|specified|limited|local|circle|list\b)"
# ActivityPub's address for the public.
PUBLIC_ADDRESS_PATTERN = r'["#:]Public"'


class TextBatch(NamedTuple):
    """A batch of rows with its decoded texts.

    Attributes:
        rows: The batch as it was read.
        raw_table: The text columns of the batch, and the columns of any other requested fields.
        text_columns: The names of the columns that `texts` comes from. Empty if the batch has none of them.
        texts: One text for each row.
    """

    rows: RowBatch
    raw_table: RawTable
    text_columns: list[str]
    texts: pa.ChunkedArray


def iter_text_batches(
    batches: Iterable[RowBatch], text_column: str | None, extra_fields: Sequence[str] = ()
) -> Iterator[TextBatch]:
    """Yield the texts of one file's non-empty `batches`. The first batch determines the text columns for all."""
    text_columns: list[str] = []
    seen_names: set[str] = set()
    for batch in filter(lambda batch: batch.row_count, batches):
        if not text_columns:
            table = RawTable.from_batches([batch], ["text", *extra_fields], [text_column])
            text_columns = detect_text_columns(table, text_column)
        else:
            if not text_column:  # In JSON, an equally likely text field can first appear in a later batch.
                new_names = [name for name in batch.columns if name not in seen_names]
                text_columns += [name for name in new_names if _has_equal_text_score(name, text_columns[0])]
            table = RawTable.from_batches([batch], extra_fields, text_columns)
        seen_names.update(batch.columns)
        names = [name for name in text_columns if name in batch.columns]
        texts = extract_texts(table, names) if names else pa.chunked_array([[""] * batch.row_count])
        yield TextBatch(batch, table, names, texts)


def _has_equal_text_score(name: str, other_name: str) -> bool:
    return score_column_name(name, "text") == score_column_name(other_name, "text") > HINT_SCORE


def extract_texts(table: RawTable, text_columns: Sequence[str]) -> pa.ChunkedArray:
    """Return the longest decoded form of each row's text among `text_columns`, or "" if the row has none.

    Columns that differ without being forms of the same text raise a `UserError`.
    """
    first_name = text_columns[0]
    texts = decode_text_column(table, first_name)
    for name in text_columns[1:]:
        other_texts = decode_text_column(table, name)
        is_duplicate_name = name.startswith(f"{first_name} (")
        differs = pc.not_equal(texts, other_texts).fill_null(False)
        if pc.any(differs).as_py() and (is_duplicate_name or not are_text_variants(first_name, name)):
            raise table.build_ambiguity_error("text", first_name, name)
        pairs = zip(texts.filter(differs).to_pylist(), other_texts.filter(differs).to_pylist(), strict=True)
        longer_texts = [max(pair, key=lambda text: len(NON_CONTENT_PATTERN.sub("", text))) for pair in pairs]
        texts = pc.coalesce(_replace_masked(texts, differs, longer_texts), other_texts)
    return texts.fill_null("")


def decode_text_column(table: RawTable, name: str) -> pa.ChunkedArray:
    """Return the column `name` with its HTML, bytes literals, escaped newlines and entities decoded exactly once."""
    texts, sample = table[name], table.get_sample(name)

    def is_majority_match(pattern: str) -> bool:
        return sum(bool(re.match(pattern, text)) for text in sample) > len(sample) / 2

    if is_majority_match("<p[ >]"):  # Mastodon stores posts as HTML.
        return _map_masked(texts, pc.not_equal(texts, ""), _convert_html_to_text)
    if is_majority_match(BYTES_LITERAL_PATTERN):
        texts = _map_masked(texts, match_regex(texts, BYTES_LITERAL_PATTERN), _decode_bytes_literal)
    elif _is_twarc_csv(table) and not pc.any(pc.match_substring(texts, "\n")).as_py():
        texts = pc.replace_substring(texts, r"\n", "\n")  # twarc-csv escapes newlines.
    has_entity = pc.match_substring_regex(texts, "&[#a-zA-Z]")
    return _map_masked(texts, has_entity, lambda text: HTML_ENTITY_PATTERN.sub(_decode_entity, text))


def _is_twarc_csv(table: RawTable) -> bool:
    """Return whether the file has the API's nested fields as dotted columns, without their parent objects."""
    prefixes = {name.partition(".")[0] for name in table.all_column_names if "." in name} - set(table.all_column_names)
    return not prefixes.isdisjoint({"public_metrics", "referenced_tweets", "__twarc"})


def _decode_bytes_literal(literal: str) -> str:
    """Decode the `repr` of UTF-8 bytes. An invalid literal is returned unchanged."""
    try:
        return literal[2:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
    except UnicodeError:
        return literal


def _decode_entity(match: re.Match[str]) -> str:
    is_valid = match[0][1] == "#" or match[0][1:] in html.entities.html5
    return html.unescape(match[0]) if is_valid else match[0]


def _convert_html_to_text(markup: str) -> str:
    """Return the text of a Mastodon post, with its line breaks and without the inline link to a quoted post."""
    from bs4 import BeautifulSoup

    markup = re.sub(INLINE_QUOTE_PATTERN, "", markup)
    markup = re.sub(r"<br\s*/?>", "\n", re.sub(r"</p>\s*<p>", "\n\n", markup))
    return BeautifulSoup(f"<div>{markup}</div>", "html.parser", preserve_whitespace_tags={"div"}).get_text()


def _map_masked(texts: pa.ChunkedArray, mask: pa.ChunkedArray, transform: Callable[[str], str]) -> pa.ChunkedArray:
    """Apply `transform` to the texts where `mask` is true."""
    mask = mask.fill_null(False)
    return _replace_masked(texts, mask, [transform(text) for text in texts.filter(mask).to_pylist()])


def _replace_masked(texts: pa.ChunkedArray, mask: pa.ChunkedArray, replacements: list[str]) -> pa.ChunkedArray:
    if not replacements:
        return texts
    return pc.replace_with_mask(texts, mask.combine_chunks(), pa.array(replacements, pa.string()))


def detect_id_column(table: RawTable) -> str | None:
    """Return the post id column. The longest name wins, so `id_str` is preferred to `id`, which JavaScript rounds."""
    if names := table.find_candidates("id"):
        return max(names, key=len)
    layout = detect_analytics_layout(table)
    return table.all_column_names[layout.id] if layout else None


def extract_ids(table: RawTable, id_column: str) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Return each row's post id, and a string key that sorts the versions of an edited post from first to last.

    On X each version has a higher id, which becomes its key, and all versions get the id of the first. On Mastodon the
    key is the edit time.
    """
    ids = replace_empty_with_null(table[id_column])
    version_keys = [replace_empty_with_null(table[name]) for name in table.find_candidates("version")]
    matches = [pc.extract_regex(table[name], r"(?P<id>\d+)") for name in table.find_candidates("first_id")]
    first_ids = [pc.struct_field(match, "id") for match in matches]
    version_keys += [pc.if_else(column.is_valid(), pc.utf8_lpad(ids, ID_DIGITS, "0"), None) for column in first_ids]
    nulls = pa.chunked_array([pa.nulls(len(ids), pa.string())])
    return pc.coalesce(*first_ids, ids) if first_ids else ids, pc.coalesce(*version_keys, nulls)


def extract_repost_flags(table: RawTable, texts: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the reposts: rows that any flag or post-type column marks, or whose text starts with "RT @"."""
    flag_columns = table.find_candidates("repost") + table.find_candidates("maybe_repost")
    masks = [_parse_flag_column(table, name) for name in flag_columns]
    masks.append(table.match_any(table.find_candidates("kind"), REPOST_TYPE_PATTERN))
    return reduce(np.logical_or, masks, np.asarray(pc.starts_with(texts, "RT @")))


def extract_reply_flags(table: RawTable, texts: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the replies, from the file's most reliable kind of column, or else from leading mentions."""
    for detect in (_detect_by_post_type, _detect_by_parent_post, _detect_by_addressee, _detect_by_conversation):
        if masks := detect(table):
            return reduce(np.logical_or, masks)
    return np.asarray(match_regex(texts, r"^(@|Replying to\s+@)"))


def _parse_flag_column(table: RawTable, name: str) -> np.ndarray:
    """Return a column as a mask. An unknown word is an error in a boolean column, and true in any other."""
    is_binary = len(set(table.get_sample(name))) <= 2 < len(table.get_sample(name))
    has_singular_name = any(score_column_name(name, field) for field in ("maybe_repost", "maybe_reply"))
    is_boolean = normalize_column_name(name).startswith("is") or (has_singular_name and is_binary)
    return parse_booleans(table[name], table.format_location(name)) if is_boolean else is_truthy(table[name])


def _detect_by_post_type(table: RawTable) -> list[np.ndarray]:
    """Return a reply mask for X's `referenced_tweets`, and for each other post-type column that marks any reply."""
    masks = {name: np.asarray(match_regex(table[name], REPLY_TYPE_PATTERN)) for name in table.find_candidates("kind")}
    return [mask for name, mask in masks.items() if "referenced" in name or mask.any()]


def _detect_by_parent_post(table: RawTable) -> list[np.ndarray]:
    """Return a reply mask for each column that holds a reply flag or the id of the parent post."""
    names = table.find_candidates("reply", allow_empty=True) or table.find_candidates("maybe_reply")
    return [_parse_flag_column(table, name) for name in names]


def _detect_by_addressee(table: RawTable) -> list[np.ndarray]:
    """Return a reply mask for each column that names the account that a post replies to."""
    # In GetOldTweets3, `to` is that account. In ActivityPub, it is a list of addresses.
    to_columns = [name for name in table.column_names if normalize_column_name(name) == "to"]
    to_columns = [name for name in to_columns if table.get_type(name) is not ValueType.OBJECT]
    masks = [is_truthy(table[name]) for name in table.find_candidates("reply_account", allow_empty=True) or to_columns]
    # Until 2020, twint listed the author as an addressee of every post.
    return [mask for mask in masks if not (mask.all() and _detect_by_conversation(table))]


def _detect_by_conversation(table: RawTable) -> list[np.ndarray]:
    """Return a mask of the posts whose conversation id, which is the id of the root post, differs from their id.

    If no row is a root post, the two columns hold different kinds of id, and no mask is returned.
    """
    id_column, conversation_columns = detect_id_column(table), table.find_candidates("conversation")
    if not id_column or not conversation_columns:
        return []
    conversation_ids = table[max(conversation_columns, key=len)]
    is_root = np.asarray(pc.equal(conversation_ids, table[id_column]).fill_null(False))
    return [is_truthy(conversation_ids) & ~is_root] if is_root.any() else []


def extract_private_flags(table: RawTable) -> np.ndarray:
    """Return a mask of the posts with a restricted audience. Unlisted posts and a protected account's are public."""
    has_private_visibility = table.match_any(table.find_candidates("visibility"), PRIVATE_VISIBILITY_PATTERN)
    local_only_masks = [is_truthy(table[name]) for name in table.find_candidates("local_only")]
    return reduce(np.logical_or, local_only_masks, has_private_visibility | _detect_private_addressing(table))


def _detect_private_addressing(table: RawTable) -> np.ndarray:
    """Return a mask of the posts without the public in `to` or `cc`, which is how ActivityPub encodes visibility."""
    names = table.find_candidates("addressees")
    is_activitypub = table.match_any(names, r'^\["(https?://|as:)').any()
    return is_activitypub & table.match_any(names, r"^\[") & ~table.match_any(names, PUBLIC_ADDRESS_PATTERN)
