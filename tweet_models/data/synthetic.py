"""Generate a synthetic timeline for the demo, the tests and the benchmarks. It contains no real posts."""

import csv
import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypedDict

# The phrases for each slot of the post template. A dictionary maps each phrase to its additive effect on log likes.
OPENINGS = {"": 0.0, "Good news:": 0.5, "Finally!": 0.4, "Reminder:": -0.6, "Update:": -0.3, "Today": 0.0}
VERBS = ("we are sharing", "we just finished", "come and see", "here is", "we are working on", "take a look at")
ADJECTIVES = ("new", "little", "latest", "first", "spring", "summer", "winter", "favourite", "next", "big")
SUBJECTS = {
    "puppy photos": 1.0,
    "free workshop": 0.7,
    "chocolate cake": 0.6,
    "garden tour": 0.2,
    "poster": 0.0,
    "reading list": 0.0,
    "newsletter": -0.4,
    "survey": -0.7,
    "webinar": -0.8,
    "quarterly report": -1.0,
}
LOCATIONS = ("at the library", "in the park", "with the team", "for our neighbours", "downtown", "at the market")
TIMES = ("on Monday", "on Friday", "this weekend", "tonight", "next week", "all month", "tomorrow", "right now")
ENDINGS = {".": 0.0, "!": 0.2, " 🎉": 0.5, ". Thank you all ❤️": 0.4, ". Please register.": -0.5, " #news": -0.2}
TEMPLATE_SLOTS = (OPENINGS, VERBS, ADJECTIVES, SUBJECTS, LOCATIONS, TIMES, ENDINGS)


class SyntheticPost(TypedDict):
    """One generated record. `created_at` is in ISO 8601."""

    created_at: str
    text: str
    likes: int


def generate_synthetic_posts(count: int, seed: int = 0) -> Iterator[SyntheticPost]:
    """Yield `count` posts by one account, evenly spaced over two years.

    Log likes are the sum of a linear trend, which models a growing following, the phrase effects and Gaussian noise.
    """
    rng = random.Random(seed)
    for index in range(count):
        opening, verb, adjective, subject, location, time, ending = (rng.choice(list(slot)) for slot in TEMPLATE_SLOTS)
        text = f"{opening} {verb} our {adjective} {subject} {location} {time}{ending}".strip()
        log_likes_offset = OPENINGS[opening] + SUBJECTS[subject] + ENDINGS[ending] + rng.gauss(0, 0.6)
        yield {
            "created_at": (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=730 * index / count)).isoformat(),
            "text": text[0].upper() + text[1:],
            "likes": round(math.exp(2.5 + index / count + log_likes_offset)),
        }


def write_synthetic_csv(path: str | Path, count: int = 1_500, seed: int = 0) -> None:
    """Write `count` synthetic posts to a CSV file at `path`."""
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, ["created_at", "text", "likes"])
        writer.writeheader()
        writer.writerows(generate_synthetic_posts(count, seed))
