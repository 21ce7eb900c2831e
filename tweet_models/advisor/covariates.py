"""Binary covariates of posts (form, time and phrases), and the groups within which their effects are estimated.

Covariates are tested in families. Each family has a family-wise error rate, which a Bonferroni correction
divides among its covariates.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
import regex

from tweet_models.arguments import ATTACHMENT_TOKENS
from tweet_models.data.authors import is_frequent_author
from tweet_models.data.label_rule import LabelRule
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.table import LabeledPosts
from tweet_models.inference.outputs import Subject
from tweet_models.inference.postprocessing import flag_reply_texts
from tweet_models.tokenization.lexicon import (
    EMOJI_PATTERN,
    LEADING_MENTIONS,
    LINK_OR_ATTACHMENT,
    Lexicon,
    split_clauses,
)
from tweet_models.tokenization.tokenizer import URL_PATTERN, is_unsegmented

# A covariate is tested only if at least this many posts have it and this many lack it.
MIN_POST_COUNT = 12
ATTACHMENT_NAMES = {"photo": "A photo", "video": "A video", "quote": "A quoted post"}
FORM_PATTERNS = {
    "A question": r"[?？؟]",
    "An exclamation mark": r"[!！]",
    "A hashtag": r"(?<![\w&])[#＃]\w*\p{L}",
    "A mention": r"(?<!\w)@\w",
    "An emoji": EMOJI_PATTERN,
    "A line break": r"\S[^\S\n\r]*[\n\r]\s*\S",
}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# The lengths of the time-of-day windows. Each length is tested from every start hour.
WINDOW_HOURS = (1, 2, 3, 4, 6)
MAX_PHRASE_WORDS = 4
MAX_PHRASE_COUNT = 600
NON_HIRAGANA_LETTER = regex.compile(r"(?!\p{Hiragana})\p{L}")


class Covariate(NamedTuple):
    """A binary property of posts whose effect on likes is tested."""

    name: str
    mask: np.ndarray  # (posts,), True where the post has the property
    alpha: float  # The effect is significant if its p-value is below this threshold.


class HypothesisFamily(NamedTuple):
    """Covariates on one subject that share a family-wise error rate."""

    subject: Subject
    covariates: list[Covariate]

    @classmethod
    def from_masks(cls, subject: Subject, masks: dict[str, np.ndarray], error_rate: float) -> HypothesisFamily:
        """Build a family whose covariates' `alpha` values sum to the family-wise `error_rate`.

        A mask with too few posts on either side is dropped. Of identical masks, only the first is kept.
        """
        names_by_mask: dict[bytes, str] = {}
        for name, mask in masks.items():
            if MIN_POST_COUNT <= mask.sum() <= len(mask) - MIN_POST_COUNT:
                names_by_mask.setdefault(mask.tobytes(), name)
        # Phrases are weighted by document frequency, because the effect of a frequent phrase is more useful to know.
        weights = {name: int(masks[name].sum()) if subject == "phrase" else 1 for name in names_by_mask.values()}
        unit_alpha = error_rate / max(sum(weights.values()), 1)
        return cls(subject, [Covariate(name, masks[name], unit_alpha * weight) for name, weight in weights.items()])


def build_form_family(texts: Sequence[str], rule: LabelRule) -> HypothesisFamily:
    """Build the covariates for attachments, links, punctuation, hashtags, mentions, emoji and length."""
    masks = {
        ATTACHMENT_NAMES[kind]: _match_texts(f"(?i){ATTACHMENT_TOKENS[kind]}", texts) for kind in rule.attachment_kinds
    }
    masks["A link" if rule.has_attachment_metadata else "A link or a picture"] = _match_texts(URL_PATTERN, texts)
    bodies = [LINK_OR_ATTACHMENT.sub("", LEADING_MENTIONS.sub("", text)).strip() for text in texts]
    masks |= {name: _match_texts(pattern, bodies) for name, pattern in FORM_PATTERNS.items()}
    lengths = np.fromiter(map(len, bodies), int, len(texts))
    lower_quartile, median, upper_quartile = np.quantile(lengths, [0.25, 0.5, 0.75])
    # The thresholds stay a factor of 1.1 from the median, because the quartiles are only a few characters
    # apart where most posts fill the length limit.
    short_threshold, long_threshold = int(min(lower_quartile, median / 1.1)), int(max(upper_quartile, median * 1.1))
    masks[f"Short length (under {short_threshold} characters)"] = lengths < short_threshold
    masks[f"Long length (over {long_threshold} characters)"] = lengths > long_threshold
    return HypothesisFamily.from_masks("form", masks, error_rate=0.025)


def _match_texts(pattern: str, texts: Sequence[str]) -> np.ndarray:
    """Return a mask of the texts that contain a match of `pattern`."""
    return np.fromiter(map(bool, map(regex.compile(pattern).search, texts)), bool, len(texts))


def build_time_families(posts: LabeledPosts, time_zone: tzinfo) -> list[HypothesisFamily]:
    """Build one family of weekdays and one of time-of-day windows, in `time_zone`.

    A date without a time of day is in no window, and has the same weekday in every time zone.
    """
    has_date, has_time = posts.timestamps > 0, has_time_of_day(posts)
    local_times = pd.to_datetime(posts.timestamps, unit="s", utc=True).tz_convert(time_zone)
    hours = local_times.hour.to_numpy()
    weekdays = np.where(has_time, local_times.day_of_week, pd.to_datetime(posts.timestamps, unit="s").day_of_week)
    day_masks = {f"Posted on a {name}": has_date & (weekdays == index) for index, name in enumerate(WEEKDAYS)}
    day_masks["Posted at the weekend"] = has_date & (weekdays >= WEEKDAYS.index("Saturday"))
    hour_masks = {
        f"Posted from {start:02}:00 to {(start + duration) % 24:02}:00": has_time & ((hours - start) % 24 < duration)
        for duration in WINDOW_HOURS
        for start in range(24)
    }
    day_family = HypothesisFamily.from_masks("time", day_masks, error_rate=0.01)
    return [day_family, HypothesisFamily.from_masks("time", hour_masks, error_rate=0.02)]


def has_time_of_day(posts: LabeledPosts) -> np.ndarray:
    """Return a mask of the posts whose timestamp has a time of day.

    Midnight counts as a time of day unless over 20% of the posts have it, which indicates dates without times.
    """
    is_midnight = posts.timestamps % SECONDS_PER_DAY == 0
    return ~is_midnight if is_midnight.mean() > 0.2 else posts.timestamps > 0


def build_phrase_family(texts: Sequence[str], lexicon: Lexicon) -> HypothesisFamily:
    """Build a covariate for each of the most frequent n-grams that start and end with a content word."""
    clauses_by_row = [split_clauses(LEADING_MENTIONS.sub("", text)) for text in texts]
    vocabulary = {word for clauses in clauses_by_row for clause in clauses for word in clause}
    content_words = set(filter(_can_be_content_word, vocabulary - lexicon.function_words))
    rows_by_phrase = defaultdict(list)
    for row, clauses in enumerate(clauses_by_row):
        for phrase in {phrase for clause in clauses for phrase in _iter_phrases(clause, content_words)}:
            rows_by_phrase[phrase].append(row)
    # Ties in frequency go to the longer phrase, so it names the covariate if its sub-phrases have the same mask.
    phrases = sorted(
        (phrase for phrase, rows in rows_by_phrase.items() if len(rows) >= MIN_POST_COUNT),
        key=lambda phrase: (-len(rows_by_phrase[phrase]), -len(phrase), phrase),
    )
    masks = {
        _format_phrase(phrase): np.bincount(rows_by_phrase[phrase], minlength=len(texts)) > 0
        for phrase in phrases[:MAX_PHRASE_COUNT]
    }
    return HypothesisFamily.from_masks("phrase", masks, error_rate=0.02)


def _can_be_content_word(word: str) -> bool:
    """Reject single characters, which are often stems, and hiragana, which spells Japanese endings and particles."""
    return len(word) > 1 and bool(NON_HIRAGANA_LETTER.search(word))


def _iter_phrases(clause: list[str], content_words: set[str]) -> Iterator[tuple[str, ...]]:
    """Yield each n-gram of up to `MAX_PHRASE_WORDS` words that starts and ends with a content word."""
    positions = [position for position, word in enumerate(clause) if word in content_words]
    for index, first in enumerate(positions):
        for last in positions[index : index + MAX_PHRASE_WORDS]:
            if last - first < MAX_PHRASE_WORDS:
                yield tuple(clause[first : last + 1])


def _format_phrase(phrase: tuple[str, ...]) -> str:
    separator = "" if all(map(is_unsegmented, phrase)) else " "
    return f"“{separator.join(phrase)}”"


def compute_peer_group_ids(posts: LabeledPosts) -> np.ndarray:
    """Assign one id to posts with comparable reach: the same frequent author and the same kind of reply.

    The reply flag and a leading mention are separate bits, because a reply to oneself reaches every follower
    and a post that starts with a mention reaches few. All infrequent authors count as one author.
    """
    author_ids = np.where(is_frequent_author(posts.author_ids), posts.author_ids + 1, 0)
    return 4 * author_ids + 2 * posts.is_reply + flag_reply_texts(posts.texts.to_pylist())
