"""Meaning-preserving edits of a draft: regex substitutions, sentence reordering and hashtag expansion.

No edit changes the tone, which a rule cannot judge: exclamation marks, capitals, intensifiers and courtesies stay.
Edits apply to a `MaskedText`, in which each span that must not change, such as a link or a quotation, is
replaced by one private-use character.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import regex

from tweet_models.advisor import english_lexicon
from tweet_models.arguments import ATTACHMENT_TOKEN_PATTERN, PICTURE_LINK_PATTERN
from tweet_models.tokenization.lexicon import Lexicon, split_words
from tweet_models.tokenization.tokenizer import EMAIL_PATTERN, URL_PATTERN

# A sentence needs this many words to be moved to the start of a post.
MIN_OPENING_WORDS = 4
# Line breaks are inserted only if at least `MIN_MULTILINE_POSTS` of the latest `STYLE_SAMPLE_SIZE` posts have one.
MIN_MULTILINE_POSTS, STYLE_SAMPLE_SIZE = 3, 200

# An unclosed double quotation extends to the end of the text.
QUOTATION_PATTERN = r"""["“][^"”]*["”]?|„[^“”]*[“”]|«[^»]*»|»[^«]*«|「[^」]*」|`[^`]*`|(?<!\w)['‘]\w.*?['’](?!\w)"""
PROTECTED_SPAN = regex.compile(
    rf"(?<attachment>{ATTACHMENT_TOKEN_PATTERN}|{PICTURE_LINK_PATTERN})|(?<link>{URL_PATTERN})|"
    rf"(?<quotation>{QUOTATION_PATTERN})|(?<other>\([^()]*\)|{EMAIL_PATTERN}|[\U000F0000-\U000FFFFF])"
)
# Each group of `PROTECTED_SPAN` is masked with its own range of 0x2000 private-use code points, starting here.
MASK_CODE_POINTS = {"attachment": 0xF0000, "link": 0xF2000, "quotation": 0xF4000, "other": 0xF6000}

# The remaining patterns apply to masked text. These character classes each match one mask.
ATTACHMENT, LINK, QUOTATION, _ = (f"[{chr(first)}-{chr(first + 0x1FFF)}]" for first in MASK_CODE_POINTS.values())
HASHTAG = r"#\w*\p{L}\w*"
SPEAKER = r"@\w+|\p{Lu}\w+(?: \p{Lu}\w+){0,2}"
COLON_OR_DASH = "(?::| [-–—→])"
# The trailer is the run of links, attachments and hashtags after a post's last sentence.
TRAILER = rf"(?:\s+(?:{LINK}|{ATTACHMENT}|{HASHTAG}))*\s*\Z"
# This matches a period that ends a sentence. Most short words are excluded, because they may be abbreviations.
PERIOD = (
    r"(?<=\b(?:\p{L}{4,}|\p{Ll}{3}|\d{3,}|it|us|me|up|on|in|do|go|be|to)|[@#]\w+)"
    r"(?<!\b(?i:etc|prof|dept|approx|incl|feat|vol|sept|capt|corp|calif|blvd|pres|bros))\.(?!\.)"
)

# The next patterns are zero-width assertions.
SENTENCE_START = r"(?<=\A|[.!?]\s+|\n)"
AT_END = rf"(?=(?:\s+{ATTACHMENT})*\s*\Z)"
AT_UNPUNCTUATED_END = rf"(?<=\s\p{{L}}{{2,}}){AT_END}"
BEFORE_TRAILER = rf"(?={TRAILER})"
BEFORE_LINK = rf"(?=\s+{LINK}{TRAILER})"
# The word must be lowercase, which excludes hashtags, mentions and names with their own punctuation, such as Yahoo!
AFTER_WORD = r"(?<=\s\p{Ll}{2,})"
# A clause has at least four words, and its last word does not lead into the link as a preposition does.
AFTER_CLAUSE = (
    rf"(?<=(?:\S+ ){{2}}(?:\S+ \p{{L}}{{4,}}|\p{{Ll}}+ [@#]\w+))(?<!\b(?i:{english_lexicon.LEAD_IN_PATTERN}))"
)

# These patterns serve the English rules. Group 1 is the phrase that an edit's description quotes.
LABEL_PREFIX = rf"(?|\[({english_lexicon.LABEL_PATTERN})\]:?|({english_lexicon.LABEL_PATTERN}){COLON_OR_DASH})"
SENTENCE_OPENER = rf"{SENTENCE_START}({english_lexicon.OPENER_PATTERN})"
CALL_TO_ACTION = rf"({english_lexicon.CALL_TO_ACTION_PATTERN})(?:\.|{COLON_OR_DASH})?"
CLAUSE_CONJUNCTION = rf"(?<=(?:\S+ ){{3}}\S+), (?<next>but|and)(?= {english_lexicon.SUBJECT_PATTERN}\b)"

SENTENCE_SEPARATOR = regex.compile(rf"((?<={PERIOD}|\b\p{{Ll}}+[!?]+)\s+(?=[\p{{Lu}}¿¡])|(?<=[。！？])\s*(?=\p{{L}}))")
# Group 1 extends to the last sentence-final punctuation mark, and group 2 is the remainder.
SENTENCES_AND_REMAINDER = regex.compile(r"(?s)(.*(?:[.!?](?!\S)|[。！？]))(.*)")
# A match shows that a sentence is not self-contained: it is an answer, a list item, a quotation or a link's lead-in.
FRAGMENT_MARKER = regex.compile(rf"[:\n…]|\.\.|\A\P{{L}}|{LINK}|{ATTACHMENT}|{QUOTATION}")


class MaskedText:
    """A text in which each match of `PROTECTED_SPAN` is replaced by a distinct private-use character."""

    def __init__(self, text: str) -> None:
        self._spans_by_code_point: dict[int, str] = {}
        offsets = count()

        def mask_span(match: regex.Match[str]) -> str:
            code_point = MASK_CODE_POINTS[str(match.lastgroup)] + next(offsets)
            self._spans_by_code_point[code_point] = match[0]
            return chr(code_point)

        self.text = PROTECTED_SPAN.sub(mask_span, text)

    def restore_spans(self, edited_text: str) -> str:
        """Replace each mask in `edited_text` by its original span."""
        return edited_text.translate(self._spans_by_code_point)


class Edit(NamedTuple):
    """A masked text after one edit."""

    text: str
    description: str  # what changed, for the user
    changes_ending: bool = False


class Rule(NamedTuple):
    """A regex substitution. `description` is a format string that may refer to groups of the first match."""

    description: str
    pattern: str
    replacement: str | Callable[[regex.Match[str]], str]

    def apply(self, text: str) -> Iterator[Edit]:
        """Yield one edit that replaces every match in `text`, or nothing if there is no match."""
        if match := regex.search(self.pattern, text):
            yield Edit(regex.sub(self.pattern, self.replacement, text), match.expandf(self.description))


def _format_first_word(match: regex.Match[str]) -> str:
    """Return the group `next` as the first word of a sentence. A mixed-case word such as `iPhone` is unchanged."""
    word = match["next"]
    return word.capitalize() if word.islower() else word


def _start_sentence(match: regex.Match[str]) -> str:
    return f". {_format_first_word(match)}"


def _move_speaker_first(match: regex.Match[str]) -> str:
    """Put the speaker before the quotation. A mention gets a leading period, or the post would be a reply."""
    quotation, speaker = match.groups()
    return f".{speaker}: {quotation}" if speaker.startswith("@") else f"{speaker}: {quotation}"


# A rewrite applies at most one rule of the two ending lists, so that no edit undoes another.
ENDING_RULES = [
    Rule("Ended with a full stop", AT_UNPUNCTUATED_END, "."),
    Rule("Dropped the last full stop", rf"{PERIOD}{AT_END}", ""),
    Rule("Put a colon before the link", rf"{AFTER_WORD}(?:{PERIOD}| [-–—→]){BEFORE_LINK}", ":"),
    Rule("Dropped the colon before the link", rf"(?:{AFTER_CLAUSE}|(?<=[?!])):{BEFORE_LINK}", ""),
]
ENGLISH_ENDING_RULES = [
    Rule("Put a full stop before the link", rf"{AFTER_CLAUSE}{COLON_OR_DASH}?{BEFORE_LINK}", "."),
    Rule("Dropped “{1}”", rf"(?i)(?<=\w[.!?]) +{CALL_TO_ACTION}{BEFORE_LINK}", ""),
]
PUNCTUATION_RULES = [
    Rule("Used a long dash", rf"{AFTER_WORD}(?: - | ?-- ?)(?=\p{{L}}{{2}})", "—"),
    # The semicolon must be the only one, because several semicolons form a list.
    Rule("Made two sentences of one", r"(?<=\A[^;:]+\p{Ll}); (?<next>\w+)(?!.*;)", _start_sentence),
]
LINE_BREAK_RULES = [
    Rule("Put sentences on lines of their own", rf"({PERIOD}|{AFTER_WORD}[!?]+) +(?=\p{{Lu}})", "\\1\n\n"),
    Rule("Put the link on a line of its own", rf"(?<=[.!?:]) +(?={LINK}{TRAILER})", "\n"),
    Rule("Put the hashtags on a line of their own", rf"(?<=[.!?]|{LINK}) +(?={HASHTAG}{TRAILER})", "\n"),
]
LAYOUT_RULES = [
    Rule("Named the speaker first", rf"\A({QUOTATION}) ?[-–—] ?({SPEAKER}){BEFORE_TRAILER}", _move_speaker_first),
    Rule("Named the speaker last", rf"\A\.?(@\w+): ({QUOTATION}){BEFORE_TRAILER}", r"\2 —\1"),
    Rule("Joined the two lines", r"(?<=\A.*[.!?]) *\n\s*(?=\p{L}.*\Z)", " "),
    Rule("Put the link on the same line", rf"(?<=[\w.!?:]) *\n\s*(?={LINK}{TRAILER})", " "),
    Rule("Put the hashtags after the link", rf"(?<=[.!?])((?: +{HASHTAG})+)( +{LINK}){BEFORE_TRAILER}", r"\2\1"),
    Rule("Put the link after the hashtags", rf"(?<=[.!?])( +{LINK})((?: +{HASHTAG})+){BEFORE_TRAILER}", r"\2\1"),
    Rule("Moved the link to the end", rf"(?s)(?<=\A|[.!?] +)({LINK}) +(\p{{Lu}}(?:(?!{LINK}).)*?){AT_END}", r"\2 \1"),
    Rule("Moved {1} to the end", rf"(?s)\A({HASHTAG}){COLON_OR_DASH} +(\p{{Lu}}.*?){AT_END}", r"\2 \1"),
]
ENGLISH_RULES = [
    Rule("Dropped the label “{1}”", rf"(?i)\A{LABEL_PREFIX}\s++(?!@|{LINK})(?<next>\w*)", _format_first_word),
    Rule("Dropped “{1}”", rf"(?i){SENTENCE_OPENER}\s+(?<next>\w+)", _format_first_word),
    Rule("Made two sentences of one", CLAUSE_CONJUNCTION, _start_sentence),
    *(
        Rule(f"Wrote “{replacement}” for “{phrase}”", rf"(?<!\S){phrase}(?= [\w@#])", replacement)
        for phrase, replacement in english_lexicon.SIMPLIFICATIONS.items()
    ),
]


class EditGenerator:
    """Generates the edits that suit one draft, its language and the account's style."""

    def __init__(self, draft: str, lexicon: Lexicon, recent_texts: Sequence[str] = ()) -> None:
        """Select the rules for `draft`. `recent_texts` are the account's latest posts, or empty if unknown."""
        self.lexicon, self.recent_corpus = lexicon, "\n".join(recent_texts)
        self.rules, self.ending_rules = [*PUNCTUATION_RULES, *LAYOUT_RULES], [*ENDING_RULES]
        multiline_count = sum(len(text.strip().splitlines()) > 1 for text in recent_texts[-STYLE_SAMPLE_SIZE:])
        if not recent_texts or multiline_count >= MIN_MULTILINE_POSTS:
            self.rules += LINE_BREAK_RULES
        if lexicon.languages.is_english:
            self.rules += ENGLISH_RULES
            self.ending_rules += ENGLISH_ENDING_RULES
        self.keeps_hashtags = bool(regex.search(rf"(?i)\b(?:{english_lexicon.HASHTAG_REQUEST_PATTERN})\b", draft))

    def iter_edits(self, text: str) -> Iterator[Edit]:
        """Yield every text that is one edit away from the masked `text`."""
        for rule in self.ending_rules:
            yield from (edit._replace(changes_ending=True) for edit in rule.apply(text))
        for rule in self.rules:
            yield from rule.apply(text)
        yield from self._iter_hashtag_edits(text)
        yield from _iter_reorderings(text, self.lexicon)

    def _iter_hashtag_edits(self, text: str) -> Iterator[Edit]:
        """Yield an edit for each hashtag inside a sentence that can be written as plain words."""
        for match in regex.finditer(r"(?<=\A|\s)#(\p{L}+)\b", text):
            if not self.keeps_hashtags and self._is_inside_sentence(match) and (words := self._expand_tag(match[1])):
                yield Edit(_replace_match(match, words), f"Wrote {match[0]} as plain words")

    def _expand_tag(self, tag: str) -> str | None:
        """Return a hashtag's text as a known word or as the account's posts spell it, or None if it is neither.

        Any other segmentation could change a name.
        """
        if len(tag) > 1 and tag.lower() in self.lexicon.known_words:
            return tag
        segments = regex.split(r"(?<=\p{Ll})(?=\p{Lu})", tag)
        match = regex.search(rf"(?i)(?<![\w@#./]){'[ -]?'.join(segments)}\b", self.recent_corpus)
        return match[0] if match else None

    def _is_inside_sentence(self, hashtag: regex.Match[str]) -> bool:
        """Return whether a word follows the hashtag, or a word that cannot end a sentence precedes it."""
        previous_word = "".join(hashtag.string[: hashtag.start()].lower().split()[-1:])
        if previous_word in english_lexicon.HASHTAG_REQUEST_WORDS or previous_word.startswith("#"):
            return False
        has_next_word = bool(regex.match(r",? \p{Ll}|['’]s", hashtag.string, pos=hashtag.end()))
        return has_next_word or previous_word in self.lexicon.function_words or previous_word.endswith(("'s", "’s"))


def _replace_match(match: regex.Match[str], replacement: str) -> str:
    """Return the searched text with `match` replaced. A lowercase replacement that starts a sentence is capitalized."""
    if replacement.islower() and regex.match(SENTENCE_START, match.string, pos=match.start()):
        replacement = replacement.capitalize()
    return match.string[: match.start()] + replacement + match.string[match.end() :]


def _iter_reorderings(text: str, lexicon: Lexicon) -> Iterator[Edit]:
    """Yield an edit for each later sentence that can move to the start. Trailing links and hashtags stay last."""
    if not (match := SENTENCES_AND_REMAINDER.fullmatch(text)):
        return
    segments, remainder = SENTENCE_SEPARATOR.split(match[1]), match[2]
    sentences, separators = segments[::2], [*segments[1::2], remainder]
    for index in range(1, len(sentences)):
        moved, preceding = sentences[index], sentences[:index]
        following = sentences[index + 1] if index + 1 < len(sentences) else remainder
        is_answer = preceding[-1].endswith(("?", "？"))
        # These two sentences would follow a different one, which changes what "this" or "it" refers to.
        changes_antecedent = any(map(_has_anaphora, (preceding[0], following)))
        if is_answer or changes_antecedent or any(map(FRAGMENT_MARKER.search, [*preceding, moved])):
            continue
        if _can_start_post(moved, lexicon):
            reordered = [moved, *preceding, *sentences[index + 1 :]]
            edited = "".join(sentence + separator for sentence, separator in zip(reordered, separators, strict=True))
            yield Edit(edited, f"Opened with “{moved}”", changes_ending=True)


def _has_anaphora(sentence: str) -> bool:
    """Return whether `sentence` has an English word that refers to the preceding sentence."""
    return any(word.partition("'")[0] in english_lexicon.ANAPHORIC_WORDS for word in split_words(sentence))


def _can_start_post(sentence: str, lexicon: Lexicon) -> bool:
    """Return whether `sentence` is long enough and does not depend on a preceding sentence.

    A leading function word counts as a dependency, because connectives are among any language's most frequent words.
    """
    words = split_words(sentence)
    if len(words) < MIN_OPENING_WORDS or _has_anaphora(sentence):
        return False
    first_word = words[0].partition("'")[0]
    if first_word.endswith("ly"):  # Adverbs such as "Luckily" and "Specifically" continue an earlier statement.
        return False
    is_allowed = lexicon.languages.is_english and first_word in english_lexicon.ALLOWED_FIRST_WORDS
    return is_allowed or first_word not in lexicon.function_words
