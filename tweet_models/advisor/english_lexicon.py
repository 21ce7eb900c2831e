"""English word lists for the rewrite rules and the meaning check. In other languages, a rewrite keeps every word.

A name that ends in `_PATTERN` is a regular expression, usually a bare alternation that its user wraps in a group.
"""


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Before a colon, these labels only announce a post. A speaker's name or "Correction" carries meaning and is not listed.
LABEL_PATTERN = (
    "icymi|in case you missed it|fyi|psa|reminder|friendly reminder|update|announcement|news|new|"
    "(?:new )?(?:blog|blog post|post|article)|watch|read|must[- ]read|heads up"
)
# These phrases can be deleted from the start of a sentence without changing its meaning or its tone.
OPENER_PATTERN = "(?:so|well|ok|okay|um|anyway|basically),|(?:just )?a (?:quick )?reminder that|(?:be|make) sure to"
# Before a link, these calls to action add no information.
CALL_TO_ACTION_PATTERN = (
    "(?:(?:read|learn|see|find out) more|(?:more )?(?:details|info)|more|check it out|take a look|link)(?: here| at)?"
)
# A link after one of these words is part of the sentence, so no punctuation is changed between them.
LEAD_IN_PATTERN = "from|with|into|onto|over|about|through|using|visit|watch|read|check|more|details|info|link|video"
SUBJECT_PATTERN = "(?:I|we|you|it|they|there)"
# A hashtag is kept if readers are asked to type it: the draft matches the pattern, or one of the words precedes it.
HASHTAG_REQUEST_PATTERN = "hashtags?|tag|use|using|enter|entry|tweet|retweet|post|share|submit|send"
HASHTAG_REQUEST_WORDS = _parse_words("with w/ via follow search")
SIMPLIFICATIONS = {"in order to": "to", "due to the fact that": "because", "w/": "with", "b/c": "because"}
# A sentence with one of these words depends on the preceding sentence.
ANAPHORIC_WORDS = _parse_words(
    "it its he him his she her they them their this that these those there here then too also another "
    "other others such same so but instead though either both one again still now why more else"
)
# These are the only function words with which a reordered post may start.
ALLOWED_FIRST_WORDS = _parse_words("a an i we our my you your if when what how new people")
NEGATIONS = _parse_words("no not never none nobody nothing nowhere neither nor without cannot hardly barely")
# A paraphrase must keep these words, because each changes a claim's certainty, quantity, time or direction.
QUALIFIERS = _parse_words(
    """
    may might could would should must will can if unless or maybe perhaps probably likely because
    only almost nearly all every most some few many more less fewer than over under least always often
    today tonight tomorrow yesterday now soon next last before after until since again still already
    free first best worst new old good bad better worse high low higher lower up down against
    was were had did zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty
    fifty half twice double dozen hundred hundreds thousand thousands million millions billion billions
    second seconds minute minutes hour hours day days week weeks weekend month months year years
    morning afternoon evening night spring summer autumn winter he him his she her they them their
    """
)
# Antonyms have similar embeddings, so these words are never accepted in a synonym substitution.
ANTONYMS = _parse_words(
    """
    rise rises rose rising fall falls fell falling increase increased decrease decreased grow grew shrink
    raise raised cut cuts gain gains loss losses win wins won lose loses lost pass passed fail failed
    open opens opened close closes closed start starts started begin begins end ends ended stop stops
    buy sell love hate like dislike support oppose accept reject allow ban add remove early late easy hard
    happy sad true false right wrong left big small large long short fast slow faster slower cheap expensive
    """
)
# A paraphrase may add or delete these words.
STOP_WORDS = _parse_words(
    """
    a an the is are am be been being have has do does to of in on at for with from by about as into and but
    so that this these those it its there here what how why who which you your we our us i me my let
    just check out see read look take find learn get come join
    """
)
# These stop words mark who does what, and map to a canonical form. They may be deleted, but not added or reordered.
ROLE_MARKERS = {"by": "by", "from": "from", "i": "I", "me": "I", "my": "I", "you": "you", "your": "you"}
ROLE_MARKERS |= {"we": "we", "us": "we", "our": "we"}
# Each pattern is replaced by its value, in this order, before a draft and a paraphrase are compared.
NORMALIZATIONS = {
    "can't|cannot": "can not",
    "won't": "will not",
    "n't": " not",
    "'ll": " will",
    "'d": " would",
    "'(?:s|re|m|ve)": "",
    r"\bthank you": "thank",
    rf"\A(?:{LABEL_PATTERN})(?=:)|\b(?:would like to|in order to)": "",
}
