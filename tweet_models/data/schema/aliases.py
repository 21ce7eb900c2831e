"""Column-name patterns for each field of a post. To support another exporter or scraper, add its names here."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

# The score of a column name that matches a field's first pattern. Each later pattern scores one less.
MAX_SCORE = 100
# The score of a column name that matches no pattern but contains a hint token.
HINT_SCORE = 1

# Tokens that can surround a name without changing its meaning: `tweet.public_metrics.like_count` matches `like`.
_FILLER_TOKENS = (
    "(?:tweets?|posts?|status|toot|record|object|data|legacy|result|node|items?|attributes|public|metrics"
    "|stats|statistics|engagements?|counts?|cnt|number|num|nb|no|n|of|total|the|str|raw|utc|gmt|iso)*"
)
# Tokens that refer to an entity other than the post, such as a quoted post or a link card.
_RELATED_TOKENS = (
    "retweet(?:ed|s)?|rt|repost(?:ed|s)?|reblog(?:ged|s)?|quoted?|quotes|repl(?:y|ies|ied)|parent|root"
    "|referenced|includes|embed(?:ded)?|card|entities|place|reason|viewer|promoted"
    "|source|mention(?:s|ed)?|pinned|thread|conversation|comments?|poll"
)
_MEDIA_TOKENS = "media|image|photo|video"
_AUTHOR_TOKENS = "users?|author|account|owner|profile|creator"
# Tokens that refer to a time other than the time of posting.
_OTHER_TIME_TOKENS = (
    "join(?:ed)?|updated?|modified|edit(?:ed|able)?|scraped?|fetch(?:ed)?|collect(?:ed|ion)|retrieved"
    "|crawl(?:ed)?|export(?:ed)?|download(?:ed)?|captured|inserted|birth"
)
_OTHER_ENTITY_TOKENS = f"{_RELATED_TOKENS}|{_MEDIA_TOKENS}|{_AUTHOR_TOKENS}"
_NON_POST_TOKENS = (
    f"{_RELATED_TOKENS}|{_AUTHOR_TOKENS}|{_OTHER_TIME_TOKENS}|bio|location|alt|spoiler|translated?|translation"
)
_POST = "(?:status|tweet|post)"

# Column names in X's main languages, in the form that `normalize_column_name` returns.
# `_POST_SUFFIX` is the optional "of the post" in the Romance languages and Indonesian.
_POST_SUFFIX = "(?:(?:del?|dela|da|do|du)?(?:post(?:ingan)?|tweet|publica(?:cion|cao|tion)))?"
_LOCALIZED_TEXT = (
    f"(?:texto|texte|testo|tekst?|teks|contenido|contenu(?:to)?|conteudo|isi){_POST_SUFFIX}"
    "|beitrag|(?:beitrags?)?(?:inhalt|text)|(?:gonderi)?met(?:in|ni)"
    "|(?:(?:ポスト|ツイート|投稿)の?)?(?:本文|テキスト)|(?:게시물|트윗|포스트)?(?:본문|텍스트)|(?:ال)?نص(?:المنشور|التغريدة)?"
)
_LOCALIZED_LIKES = (
    "(?:numerode|nombrede|anzahl(?:der)?|jumlah)?"
    "(?:megustas?|gefalltmir(?:angaben)?|(?:mentions)?jaime|curtidas|gostos|mipiace|vindikleuks?|(?:di)?sukai?)"
    "|begeni(?:ler|sayisi)?|いいね(?:の?数)?|高評価数|(?:좋아요|마음에들어요)수?"
    "|(?:عدد|تسجيلات|مرات)?(?:ال)?[اإ]عجاب(?:ات)?"
)
_LOCALIZED_DATE = f"(?:datum|fecha|data|tarih|tanggal){_POST_SUFFIX}|(?:投稿)?日[付時]|날짜|(?:ال)?تاريخ"


@dataclass(frozen=True)
class Aliases:
    """The regular expressions that identify the column of one field by its name.

    Attributes:
        patterns: Patterns for the whole normalized name without filler tokens, most likely first.
        hint_tokens: A name that matches no pattern gets `HINT_SCORE` if one of its tokens matches this.
        excluded_tokens: A name with a token that matches this does not get `HINT_SCORE`.
    """

    patterns: tuple[str, ...]
    hint_tokens: str | None = None
    excluded_tokens: str = ""


FIELD_ALIASES = {
    "text": Aliases(
        (
            "(?:notetweet|notepost|extendedtweet)?(?:full)?text|tweets?|(?:full)?content|posts?|toots?|body"
            f"|messages?|captions?|drafts?|{_LOCALIZED_TEXT}",
            "status|sentence|(?:video)?title|description|copy|ideas?",
        ),
        hint_tokens="text|content|body|message|caption|tweet|draft",
        excluded_tokens=f"{_OTHER_ENTITY_TOKENS}|id|url|link|permalink|type|count|length|len|lang|language|spoiler"
        "|alt|bio|date|time|created|range|warning|published|email|likes?|color|translated",
    ),
    "likes": Aliases(
        (f"likes?|favou?rites?|faves?|favs?|hearts?|{_LOCALIZED_LIKES}", "reactions?|upvotes?|diggs?"),
        hint_tokens="likes?|favou?rites?|faves?|favs?|hearts?",
        excluded_tokens=f"{_OTHER_ENTITY_TOKENS}|per|rate|ratio|avg|average|mean|median|log|given|is|has|predicted|id|url",
    ),
    "date": Aliases(
        (
            "(?:date|time)?(?:created|creation|posted|published|tweeted|sent)(?:at|on|date|time|datetime)?"
            "|createtime|date(?:and)?time|timestamp(?:ms)?|(?:pub|publish|publication)?date"
            f"|(?:video)?publishtime|{_LOCALIZED_DATE}",
            "time|day|when|epoch|unixtime",
        ),
        hint_tokens="date|created|timestamp|datetime|posted|published|time",
        excluded_tokens=f"{_OTHER_ENTITY_TOKENS}|{_OTHER_TIME_TOKENS}|indexed|zone|by|watch|read",
    ),
    # "clock" is the time of day and "zone" the UTC offset, for files that store them apart from the date.
    "clock": Aliases(("time|timeofday|uhrzeit|hora|heure|ora|saat|waktu|時刻|時間|시간|(?:ال)?وقت",)),
    "zone": Aliases(("timezone|tz|utcoffset",)),
    "author": Aliases(
        (
            f"(?:{_AUTHOR_TOKENS}|twitter)?(?:handle|acct)",
            f"(?:{_AUTHOR_TOKENS}|twitter)?(?:legacy)?(?:screenname|username)",
            "user|author|account|owner|creator|poster|postedby|from|profile|autore?|auteur|usuario|utilisateur"
            "|benutzer|utente|kullanici|pengguna|ユーザー名?|사용자|(?:ال)?مستخدم",
            f"(?:{_AUTHOR_TOKENS}|page|channel)(?:display)?name",
            f"(?:{_AUTHOR_TOKENS})(?:id|did)",
        )
    ),
    "network": Aliases(("(?:social)?(?:network|platform|channel|service)",)),
    "id": Aliases((f"id{_POST_SUFFIX}|restid|(?:beitrags?|gonderi|ポスト|ツイート|게시물|트윗)id", "uri", "permalink")),
    "permalink": Aliases(("(?:perma)?link|ur[il]",)),
    # On X, each version of an edited post has a separate id and refers to the id of the first version.
    "first_id": Aliases((f"editinfo(?:editinitialtweetid|initialedittweetids)|edithistory{_POST}ids",)),
    "version": Aliases(("editedat|objectupdated|editversion",)),
    "repost": Aliases(
        (
            f"is(?:retweet|repost|reblog|rt|boost)|(?:retweeted|reposted){_POST}(?:result|id)?"
            f"|referenced{_POST}sretweetedid|(?:retweet|repost|reblog)(?:status)?id",
        )
    ),
    "reply": Aliases(
        (
            f"isreply|(?:in)?replyto{_POST}*s?id|inreplyto{_POST}?|referenced{_POST}srepliedtoid"
            "|(?:reply)?parent(?:uri|id)",
        )
    ),
    "reply_account": Aliases((f"(?:in)?replyto{_POST}?(?:user(?:id|name)?|accountid|screenname|sn|uid)?|replyingto",)),
    "conversation": Aliases(("conversationid",)),
    # A column with one of these singular names is a boolean flag, unless its values are counts.
    "maybe_repost": Aliases(("retweet|repost|reblog",)),
    "maybe_reply": Aliases(("reply",)),
    "quote": Aliases(
        (f"isquote{_POST}?|quote(?:id|ur[il])?|quoted{_POST}(?:id|result)?|referenced{_POST}squotedid|misskeyquote",)
    ),
    "media": Aliases(
        (
            "(?:extended)?entitiesmedia|(?:media)?attachments?(?:media(?:keys)?)?"
            "|(?:has)?(?:media|photos?|images?|pictures?)(?:types?|urls?|links?|keys|tco)?",
        )
    ),
    "video": Aliases(("(?:has|is)?videos?(?:urls?|links?)?",)),
    "embed": Aliases(("embed(?:media)?(?:py)?type|embed(?:record)+uri|(?:content)?type|thumbnail",)),
    "links": Aliases(("entitiesurls|(?:expanded)?urls|urlsexpandedurl|(?:out)?links",)),
    # This matches only the post's visibility. The column for its account or for a quoted post has a longer name.
    "visibility": Aliases(("visibility(?:level|setting)?|privacy(?:level|setting)?",)),
    # Some ActivityPub servers have posts that are not federated, and that only their own members can see.
    "local_only": Aliases(("(?:is)?localonly",)),
    "addressees": Aliases(("to|cc",)),
    "kind": Aliases((f"referenced{_POST}s(?:0?type)?|type|kind|reason(?:py)?type",)),
    "first_text": Aliases(("(?:first|1st)(?:text|draft)?|(?:text|draft|variant|option|version)?[a1]",)),
    "second_text": Aliases(("(?:second|2nd)(?:text|draft)?|(?:text|draft|variant|option|version)?[b2]",)),
    "winner": Aliases(("winner|label|better|preferred|choice|won", "result|outcome")),
}
# The fields of a file of A/B test results.
PAIR_FIELDS = ("first_text", "second_text", "winner")


@lru_cache(4_096)
def normalize_column_name(name: str) -> str:
    """Return `name` in lowercase, without separators and without accents on Latin letters."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", unaccented)).lower().replace("ı", "i")


@lru_cache(65_536)
def score_column_name(name: str, field: str) -> int:
    """Score how well the column `name` suits `field`, a key of `FIELD_ALIASES`, from 0 (no match) to `MAX_SCORE`."""
    aliases = FIELD_ALIASES[field]
    if len(name) > 100:
        return 0
    name = re.sub(r" \(\d+\)$", "", name)  # The readers append this suffix to a duplicate name.
    # Other fields allow fewer trailing tokens, because `count` is significant in a name such as `retweeted.count`.
    suffix = _FILLER_TOKENS if field in ("text", "likes", "date") else "(?:str|tweet|post)*"
    for rank, pattern in enumerate(aliases.patterns):
        if re.fullmatch(f"{_FILLER_TOKENS}(?:{pattern}){suffix}", normalize_column_name(name)):
            return MAX_SCORE - rank
    tokens = _tokenize_column_name(name)
    if not aliases.hint_tokens or len(tokens) > 6 or _has_token(tokens, aliases.excluded_tokens):
        return 0
    return HINT_SCORE if _has_token(tokens, aliases.hint_tokens) else 0


def is_field_alias(name: str, field: str) -> bool:
    """Return whether the whole column `name` matches a pattern of `field`. A hint token is not enough."""
    return score_column_name(name, field) > HINT_SCORE


def can_describe_post(name: str) -> bool:
    """Return False if the column `name` refers to an author, to another post or to the collection of the data."""
    excluded_tokens = f"{_NON_POST_TOKENS}|{_MEDIA_TOKENS}" if "." in name else _NON_POST_TOKENS
    return not _has_token(_tokenize_column_name(name), excluded_tokens)


def _has_token(tokens: list[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, token) for token in tokens)


def _tokenize_column_name(name: str) -> list[str]:
    """Split `name` into lowercase tokens at separators and camelCase boundaries."""
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
