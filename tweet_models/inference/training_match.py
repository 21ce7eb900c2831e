"""Detect drafts that duplicate a training post, whose scores are memorized rather than predicted."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tweet_models.data.filtering import hash_texts
from tweet_models.data.table import PostTable
from tweet_models.tokenization.tokenizer import sanitize_text
from tweet_models.utils.formatting import format_amount


class TrainingPostIndex:
    """The sorted text hashes of a model's training posts, with each post's date and likes.

    The hash ignores differences in case, links, mentions and whitespace.
    """

    def __init__(self, training_posts: PostTable, metric_name: str) -> None:
        self.metric_name = metric_name
        hashes, text_indices = np.unique(hash_texts(training_posts.flatten_texts()), return_index=True)
        # Posts without words, such as two different pictures, share a hash but are not duplicates.
        has_words = ~np.isin(hashes, hash_texts(pa.chunked_array([["", "@"]])))
        self.hashes, rows = hashes[has_words], text_indices[has_words] // training_posts.layout.texts_per_row
        self.dates, self.likes = training_posts.dates.take(rows), training_posts.likes.take(rows)

    def build_duplicate_notes(self, texts: Sequence[str]) -> dict[int, str]:
        """Return a note for each text that duplicates a training post, keyed by its index in `texts`."""
        if not len(self.hashes):
            return {}
        hashes = hash_texts(pa.chunked_array([list(map(sanitize_text, texts))], pa.string()))
        rows = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        return {index: self._format_note(rows[index]) for index in np.flatnonzero(self.hashes[rows] == hashes).tolist()}

    def _format_note(self, row: int) -> str:
        date, likes = self.dates[row].as_py(), self.likes[row].as_py()
        details = [f"{date:%Y-%m-%d}" if date else "", "" if likes is None else format_amount(likes, self.metric_name)]
        parenthetical = f" ({', '.join(filter(None, details))})" if any(details) else ""
        return f"It repeats a past post{parenthetical}, so its score is memorised rather than a forecast."
