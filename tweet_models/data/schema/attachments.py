"""Detect the photos, videos and quoted posts attached to posts, and represent them as placeholder tokens in the text.

Files describe attachments as JSON, as Python literals or as plain values, so the columns are searched as strings.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import ATTACHMENT_TOKEN_PATTERN, ATTACHMENT_TOKENS, PICTURE_LINK_PATTERN
from tweet_models.data.parsers.scalars import TRUE_WORDS, is_truthy
from tweet_models.data.schema.aliases import normalize_column_name
from tweet_models.data.schema.fields import INLINE_QUOTE_PATTERN
from tweet_models.data.schema.profiling import RawTable, ValueType
from tweet_models.data.table import ATTACHMENTS_TYPE


def _build_kind_pattern(*, object_types: str, plain_words: str, markers: str) -> str:
    """Match an object whose type is in `object_types`, a plain value with one of `plain_words`, or any of `markers`."""
    return rf"""(?i)(type|kind)['"]: ['"]({object_types})['"/]|^[^{{:]*\b({plain_words})\b[^{{:.]*$|{markers}"""


PHOTO, VIDEO, QUOTE = "photo", "video", "quote"
# The fields that `read_attachments` reads.
ATTACHMENT_FIELDS = ("media", "links", "embed", "video", "kind", "quote")
# The number of rows that `insert_placeholders` converts to Python objects at a time.
CHUNK_SIZE = 50_000

PHOTO_URL_PATTERN, VIDEO_URL_PATTERN = r"/status/\d+/photo/\d", r"/status/\d+/video/\d"
POST_URL_PATTERN = r"https?://(?:\w+\.)?(?:twitter|x)\.com/\w+/status(?:es)?/\d+(?:\?[\w=&%-]*)?(?:$|[^\w/?=&%-])"
# A GIF counts as a video, as it does on X and Mastodon. The numbers are the prefixes of API v2's media keys.
VIDEO_PATTERN = _build_kind_pattern(
    object_types="video|animated_gif|gifv?",
    plain_words="v[ií]deos?|reels?|(animated_)?gifv?",
    markers=rf"""{VIDEO_URL_PATTERN}|video_thumb|video\.twimg|\.(video|gif)['"]|\.mp4\b|embed\.video|['"](7|13|16)_\d""",
)
PHOTO_PATTERN = _build_kind_pattern(
    object_types="photo|image",
    plain_words="(ph|f)otos?|images?|pictures?|carousel(_album)?|sidecar",
    markers=rf"""{PHOTO_URL_PATTERN}|twimg\.com/media/|\.photo['"]|embed\.(images|gallery)|['"]3_\d""",
)
QUOTE_PATTERN = _build_kind_pattern(object_types="quoted?", plain_words="quoted?", markers=r"embed\.record")
# In a media column, a true value, a count, a URL or an image file name indicates media of an unspecified kind.
ANY_MEDIA_PATTERN = rf"""(?i)^\s*({TRUE_WORDS}|[1-9](\.0)?)\s*$|^[\['" ]*https?://|^[^{{]*\.(jpe?g|png|webp)\b"""
NO_MEDIA_PATTERN = r"(?i)^\s*(text|links?)\s*$"
# Avatars, link previews and emoji are images but not attachments.
DECORATIVE_IMAGE_PATTERN = r"twimg\.com/(profile_images|card_img|emoji)"
# Bluesky embeds feeds and lists in the same way as quoted posts.
NON_POST_EMBED_PATTERN = r"app\.bsky\.(feed\.generator|graph|labeler)"
# The names of Mastodon's and Bluesky's attachment columns. On those networks, a link to a post on X is not a quote.
NON_X_COLUMN_PATTERN = re.compile(r"attachments?$|embed")
# A t.co link can hide a photo. Texts identify all photos only if picture links outnumber t.co links by this factor.
MIN_PICTURE_LINK_RATIO = 10

SHORT_URL_PATTERN = re.compile(r"https?://t\.co/\w+", re.ASCII)
URL_PATTERN = re.compile(r"""https?://[^\s'"\],]+""")
FLAT_OBJECT_PATTERN = re.compile(r"\{[^{}]*\}")
MEDIA_URL_PATTERN = re.compile(
    rf"{PICTURE_LINK_PATTERN}|https?://\S+(?:{PHOTO_URL_PATTERN}|{VIDEO_URL_PATTERN})", re.ASCII
)
# An item of the `attachments` column that `load_tweets` returns, for when that data set is read again.
SERIALIZED_ATTACHMENT_PATTERN = re.compile(r'{"kind": "(photo|video|quote)", "link": (?:null|"([^"]+)")}')

# The kind of an attachment, and the link that represents it in the text, if there is one.
type Attachment = tuple[str, str | None]


class AttachmentMasks(NamedTuple):
    """A row mask for each attachment kind. A post with both a photo and a video counts as a video.

    `has_media_metadata` is true if the file records media, so that an unmarked post is known to have none.
    """

    is_photo: np.ndarray
    is_video: np.ndarray
    is_quote: np.ndarray
    has_media_metadata: bool


def read_attachments(table: RawTable, texts: pa.ChunkedArray, text_columns: Sequence[str]) -> pa.ChunkedArray:
    """Return each post's list of attachments (kind and link), or null where the file does not record them."""
    is_photo, is_video, is_quote, has_media_metadata = _detect_attachments(table, text_columns)
    rows = np.flatnonzero(is_photo | is_video | is_quote)
    row_texts = texts.take(rows).to_pylist() if len(rows) else []
    media_values, link_values = (_join_field_values(table, field, rows) for field in ("media", "links"))
    attachment_lists: list[list[Attachment] | None] = []
    for row, text, media, links in zip(rows, row_texts, media_values, link_values, strict=True):
        media_kind = PHOTO if is_photo[row] else VIDEO if is_video[row] else None
        attachment_lists.append(_build_attachments(text, media, links, media_kind=media_kind, is_quote=is_quote[row]))
    attachment_lists.append([] if has_media_metadata else None)  # All other rows refer to this last entry.
    indices = np.full(len(texts), len(rows))
    indices[rows] = np.arange(len(rows))
    return pa.chunked_array([pa.array(attachment_lists, ATTACHMENTS_TYPE).take(indices)])


def _detect_attachments(table: RawTable, text_columns: Sequence[str]) -> AttachmentMasks:
    """Detect which rows have a photo, a video or a quote, from the metadata columns or else from links in the text."""
    media_columns = list(table.score_candidates("media", allow_empty=True))
    link_columns = list(table.score_candidates("links"))
    metadata_columns = [*media_columns, *table.score_candidates("embed")]
    is_decorative = table.match_any(media_columns, DECORATIVE_IMAGE_PATTERN)
    is_photo = table.match_any(metadata_columns, PHOTO_PATTERN)
    is_photo |= table.match_any(media_columns, ANY_MEDIA_PATTERN) & ~is_decorative
    is_video = table.match_any(metadata_columns, VIDEO_PATTERN)
    # If the metadata marks any media, a media URL in an unmarked row can point to another account's post.
    may_have_media = is_photo | (not (is_photo | is_video).any())
    is_video |= table.match_any(link_columns, VIDEO_URL_PATTERN) & may_have_media
    is_photo |= table.match_any(link_columns, PHOTO_URL_PATTERN) & may_have_media
    for name in table.score_candidates("video"):  # twint sets its video flag for photos too.
        is_video |= table.match_any([name], ANY_MEDIA_PATTERN) & ~is_photo
    has_media = bool(is_photo.any() or is_video.any())
    has_media_metadata = has_media or _can_record_media(table, media_columns, [*metadata_columns, *link_columns])
    if not has_media_metadata:  # Text that was scraped from a web page has expanded links, which identify photos.
        is_photo = table.match_any(text_columns, PICTURE_LINK_PATTERN)
        has_short_url = table.match_any(text_columns, r"//t\.co/")
        has_media_metadata = bool(is_photo.sum() > MIN_PICTURE_LINK_RATIO * has_short_url.sum())

    is_quote = table.match_any([*metadata_columns, *table.score_candidates("kind")], QUOTE_PATTERN)
    is_quote &= ~table.match_any(metadata_columns, NON_POST_EMBED_PATTERN)
    is_quote |= table.match_any([name for name in text_columns if "content" in name], INLINE_QUOTE_PATTERN)
    flag_columns = [name for name in table.score_candidates("quote", allow_empty=True) if _is_quote_flag(table, name)]
    for name in flag_columns:
        is_quote |= is_truthy(table[name])
    if has_media_metadata and not flag_columns and not any(map(NON_X_COLUMN_PATTERN.search, metadata_columns)):
        is_quote |= table.match_any([*link_columns, *text_columns], POST_URL_PATTERN)  # X displays these as quotes.
    return AttachmentMasks(is_photo & ~is_video, is_video, is_quote, has_media_metadata)


def _can_record_media(table: RawTable, media_columns: Sequence[str], related_columns: Sequence[str]) -> bool:
    """Return whether a file in which no media was detected has a format that records media.

    It does if a media column is explicitly empty. X and Bluesky omit that column, but have `entities` or `embed`.
    """
    names = [name for name in media_columns if table[name].null_count < len(table)]
    value_masks = (is_truthy(table[name]) & ~table.match_any([name], NO_MEDIA_PATTERN) for name in names)
    has_empty_column = any(not mask.any() for mask in value_masks)
    return has_empty_column or any("entities" in name or "embed" in name for name in related_columns)


def _is_quote_flag(table: RawTable, name: str) -> bool:
    """Return whether a column marks quote posts. One that is named just `quote` can hold counts or quotations."""
    normalized_name = normalize_column_name(name)
    is_ambiguous = normalized_name.endswith("quote") and not normalized_name.startswith("is")
    return not is_ambiguous or table.get_type(name) not in (ValueType.COUNT, ValueType.PROSE)


def _join_field_values(table: RawTable, field: str, rows: np.ndarray) -> list[str]:
    """Return, for each of `rows`, the values of all candidate columns for `field`, joined with spaces."""
    columns = [table[name].take(rows).fill_null("").to_pylist() for name in table.score_candidates(field)]
    return list(map(" ".join, zip(*columns, strict=True))) if columns else [""] * len(rows)


def _build_attachments(
    text: str, media: str, links: str, *, media_kind: str | None, is_quote: bool
) -> list[Attachment]:
    """Pair each attachment of one post with its link in `text`. `media` and `links` are the values of those fields."""
    if serialized := SERIALIZED_ATTACHMENT_PATTERN.findall(media):
        return [(kind, link or None) for kind, link in serialized]
    media_link = _find_media_link(text, media, links) if media_kind else None
    attachments: list[Attachment] = [(media_kind, media_link)] if media_kind else []
    return [*attachments, (QUOTE, _find_quote_link(text, links, media_link))] if is_quote else attachments


def _find_media_link(text: str, media: str, links: str) -> str | None:
    """Return the link in `text` that represents the post's photo or video, if there is one."""
    if media_urls := SHORT_URL_PATTERN.findall(media):
        return _get_last([url for url in SHORT_URL_PATTERN.findall(text) if url in media_urls])
    targets = _resolve_short_urls(text, links)
    short_urls = [url for url, target in targets.items() if MEDIA_URL_PATTERN.search(target)]
    return _get_last(MEDIA_URL_PATTERN.findall(text) or short_urls) or _find_appended_link(text, targets)


def _find_quote_link(text: str, links: str, media_link: str | None) -> str | None:
    """Return the link in `text` that represents the quoted post, ignoring `media_link`, which follows it."""
    text = text.replace(media_link, "") if media_link else text
    targets = _resolve_short_urls(text, links)
    post_urls = [url for url in URL_PATTERN.findall(text) if re.match(POST_URL_PATTERN, url)]
    post_urls += [url for url, target in targets.items() if re.search(POST_URL_PATTERN, target)]
    return _get_last(post_urls) or _find_appended_link(text, targets)


def _resolve_short_urls(text: str, links: str) -> dict[str, str]:
    """Map the t.co URLs in `text` to strings that contain their targets.

    `links` holds either objects with both the short and the expanded URL, or expanded URLs in the order of the text.
    """
    short_urls = SHORT_URL_PATTERN.findall(text)
    if "{" not in links:
        return dict(zip(short_urls, URL_PATTERN.findall(links), strict=False))
    objects, listed_urls = FLAT_OBJECT_PATTERN.findall(links), SHORT_URL_PATTERN.findall(links)
    return {url: " ".join(item for item in objects if url in item) for url in short_urls if url in listed_urls}


def _find_appended_link(text: str, targets: dict[str, str]) -> str | None:
    """Return the t.co URL that X appended to `text` for an attachment. It is not among the author's `targets`."""
    url = _get_last(SHORT_URL_PATTERN.findall(text))
    return url if url and url not in targets and text.rstrip().endswith(url) else None


def _get_last(urls: list[str]) -> str | None:
    return urls[-1] if urls else None


def has_attachment(attachments: pa.ChunkedArray, *kinds: str) -> np.ndarray:
    """Return a mask of the posts that have an attachment of one of `kinds`."""
    lists = attachments.combine_chunks()
    is_match = pc.is_in(pc.struct_field(pc.list_flatten(lists), "kind"), pa.array(kinds))
    mask = np.zeros(len(lists), bool)
    mask[pc.list_parent_indices(lists).filter(is_match)] = True
    return mask


def get_attachment_kinds(attachments: pa.ChunkedArray) -> tuple[str, ...]:
    """Return the kinds that occur in a column of attachments."""
    return tuple(kind for kind in ATTACHMENT_TOKENS if has_attachment(attachments, kind).any())


def find_placeholder_kinds(texts: pa.ChunkedArray) -> tuple[str, ...]:
    """Return the kinds whose placeholder token already occurs in `texts`, as it can in A/B pairs and pre-split data."""
    texts = texts.filter(pc.match_substring_regex(texts, ATTACHMENT_TOKEN_PATTERN))
    masks = {kind: pc.match_substring(texts, token, ignore_case=True) for kind, token in ATTACHMENT_TOKENS.items()}
    return tuple(kind for kind, mask in masks.items() if pc.any(mask).as_py())


def insert_placeholders(
    texts: pa.ChunkedArray, attachments: pa.ChunkedArray, kinds: Collection[str]
) -> pa.ChunkedArray:
    """Replace the link of each attachment of one of `kinds` with its token. Without a link, append the token."""
    if not kinds:
        return texts
    chunks = []
    for start in range(0, len(texts), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        posts = zip(texts[rows].to_pylist(), attachments[rows].to_pylist(), strict=True)
        chunks.append([_insert_tokens(text, post_attachments or [], kinds) for text, post_attachments in posts])
    return pa.chunked_array(chunks, texts.type)


def _insert_tokens(text: str, attachments: list[dict[str, str]], kinds: Collection[str]) -> str:
    for attachment in attachments:
        if attachment["kind"] not in kinds:
            continue
        token, link = ATTACHMENT_TOKENS[attachment["kind"]], attachment["link"]
        if link and link in text:
            text = token.join(text.rsplit(link, 1))
        elif token not in text:
            text = f"{text.rstrip()} {token}".lstrip()
    return text
