"""The metrics of one model on one timeline's held-out posts, and the pairs of posts that they compare."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from tweet_models import TweetScorer
from tweet_models.arguments import ATTACHMENT_TOKENS
from tweet_models.data import filtering
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.evaluator import compute_row_logits
from tweet_models.evaluation.metrics import compute_auc_from_logits
from tweet_models.inference.diagnostics import OUT_OF_DISTRIBUTION_NOTE

LINK_PATTERN = re.compile(filtering.LINK_PATTERN)
SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
MAX_RANDOM_PAIRS = 400
# Two posts count as paraphrases if the cosine similarity of their TF-IDF vectors is in this range.
MIN_SIMILARITY, MAX_SIMILARITY = 0.35, 0.999


class Comparison(NamedTuple):
    """The win probability of the text that `compare` ranks first, and whether that text has more likes."""

    win_probability: float
    is_correct: bool


@dataclass(frozen=True)
class TimelineMetrics:
    """One model's results on one timeline."""

    auc: float
    same_attachment_auc: float
    pair_accuracy: float  # on the A/B pairs of Tan et al.
    paraphrase_comparisons: list[Comparison]
    random_comparisons: list[Comparison]
    is_out_of_distribution: list[bool]  # for each post

    @classmethod
    def from_scorer(cls, scorer: TweetScorer, posts: LabeledPosts, pairs: LabeledPosts) -> Self:
        """Evaluate `scorer` on a timeline's held-out `posts` and on Tan et al.'s `pairs`."""
        logits, pair_logits = compute_row_logits(scorer.predictor, posts), compute_row_logits(scorer.predictor, pairs)
        post_notes = [prediction["notes"] for prediction in scorer.predict(posts.to_text_list())]
        is_flagged = [any(note.startswith(OUT_OF_DISTRIBUTION_NOTE) for note in notes) for notes in post_notes]
        return cls(
            auc=compute_auc_from_logits(logits, posts.targets.class_ids),
            same_attachment_auc=compute_same_attachment_auc(posts, logits, posts.to_text_list()),
            pair_accuracy=float(np.mean(pair_logits.argmax(axis=1) == pairs.targets.class_ids)),
            paraphrase_comparisons=compare_pairs(scorer, find_paraphrase_pairs(posts)),
            random_comparisons=compare_pairs(scorer, sample_same_week_pairs(posts)),
            is_out_of_distribution=is_flagged,
        )


def compare_pairs(scorer: TweetScorer, pairs: list[tuple[str, str]]) -> list[Comparison]:
    """Run `compare` on each (winner, loser) pair. The order alternates, because a tie goes to the first text."""
    comparisons = []
    for pair_index, (winner, loser) in enumerate(pairs):
        winner_index = pair_index % 2
        top = scorer.compare([loser, winner] if winner_index else [winner, loser])["drafts"][0]
        comparisons.append(Comparison(top["win_chance"] or 0.5, top["index"] == winner_index))
    return comparisons


def sample_same_week_pairs(posts: LabeledPosts) -> list[tuple[str, str]]:
    """Sample (winner, loser) pairs of non-replies that are at most a week apart and differ in likes."""
    posts = posts[~posts.is_reply]
    texts, likes, timestamps = posts.to_text_list(), posts.like_counts, posts.timestamps
    winners, losers = np.nonzero((abs(timestamps[:, None] - timestamps) <= SECONDS_PER_WEEK) & (likes[:, None] > likes))
    indices = np.random.default_rng(0).permutation(len(winners))[:MAX_RANDOM_PAIRS]
    return [(texts[winners[index]], texts[losers[index]]) for index in indices]


def find_paraphrase_pairs(posts: LabeledPosts) -> list[tuple[str, str]]:
    """Return (winner, loser) pairs of similar non-replies, at most a week apart, with clearly different likes.

    Pairs are matched greedily by descending similarity, so each post is in at most one.
    """
    posts = posts[~posts.is_reply]
    texts, likes, timestamps = posts.to_text_list(), posts.like_counts, posts.timestamps
    link_counts = np.array([len(LINK_PATTERN.findall(text)) for text in texts])
    vectors = TfidfVectorizer(stop_words="english").fit_transform([LINK_PATTERN.sub(" ", text) for text in texts])
    similarity_matrix = (vectors @ vectors.T).tocoo()
    winners, losers, similarities = similarity_matrix.row, similarity_matrix.col, similarity_matrix.data
    candidates = np.flatnonzero(
        (similarities >= MIN_SIMILARITY)
        & (similarities <= MAX_SIMILARITY)
        & (abs(timestamps[winners] - timestamps[losers]) <= SECONDS_PER_WEEK)
        & (link_counts[winners] == link_counts[losers])
        & (likes[winners] >= 1.2 * likes[losers] + 2)
    )
    matched_rows: set[int] = set()
    pairs = []
    for index in candidates[np.argsort(-similarities[candidates], kind="stable")]:
        winner, loser = winners[index], losers[index]
        if matched_rows.isdisjoint((winner, loser)):
            matched_rows |= {winner, loser}
            pairs.append((texts[winner], texts[loser]))
    return pairs


def compute_same_attachment_auc(posts: LabeledPosts, logits: np.ndarray, texts: list[str]) -> float:
    """Return the AUC over only those good and bad posts whose `texts` have the same attachments and link count."""
    rows_by_stratum, labels = defaultdict(list), posts.targets.class_ids
    for row, text in enumerate(texts):
        stratum = len(LINK_PATTERN.findall(text)), *(token in text for token in ATTACHMENT_TOKENS.values())
        rows_by_stratum[stratum].append(row)
    strata = [rows for rows in rows_by_stratum.values() if np.ptp(labels[rows])]  # those with both classes
    aucs = [compute_auc_from_logits(logits[rows], labels[rows]) for rows in strata]
    return float(np.average(aucs, weights=[np.bincount(labels[rows]).prod() for rows in strata]))
