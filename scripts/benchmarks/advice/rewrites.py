"""Evaluation of rewrites: a classifier trained on half of an account's posts, and a judge model on the other half."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline, make_union

from tweet_models import TweetAdvisor, train_classifier
from tweet_models.arguments import ClassifierPresetName
from tweet_models.data.preparation import to_dataset_dict
from tweet_models.data.splitting import Splits
from tweet_models.data.table import LabeledPosts

# This matches links, numbers, mentions, placeholders and negations, independently of the package's meaning check.
FACT_PATTERN = re.compile(r"https?://\S+|\d+(?:[.,:/]\d+)*|@\w+|<\w+>|\b(?:no|not|never|without)\b|n['’]t")
NAME_PATTERN = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")


class RewriteResult(NamedTuple):
    """A draft and its best rewrite, which is None if the advisor offers none."""

    draft: str
    rewrite: str | None
    win_probability: float = 0.5
    judge_margin: float = 0.0  # the judge's score of the rewrite minus its score of the draft

    @property
    def changes_fact(self) -> bool:
        rewrite = self.rewrite or self.draft
        draft_facts, rewrite_facts = (Counter(FACT_PATTERN.findall(text.lower())) for text in (self.draft, rewrite))
        return draft_facts != rewrite_facts or not all(name in rewrite for name in NAME_PATTERN.findall(self.draft))

    def to_dict(self) -> dict[str, object]:
        """Return the fields under the keys of the `--sample` file."""
        return dict(zip(("draft", "rewrite", "win_chance", "judges_lead"), self, strict=True))


def evaluate_rewrites(splits: Splits, preset: ClassifierPresetName, output_directory: Path) -> Iterator[RewriteResult]:
    """Yield a result for each test post that is labeled bad. Near-duplicates are assigned to the same half."""
    half_by_cluster = np.random.default_rng(0).integers(2, size=splits.all_posts.cluster_ids.max() + 1)

    def select_half(half: int) -> list[LabeledPosts]:
        labeled_splits = splits.train, splits.by_name["validation"]
        return [posts[half_by_cluster[posts.cluster_ids] == half] for posts in labeled_splits]

    train, validation = select_half(0)
    dataset = to_dataset_dict(replace(splits, train=train, validation=validation))
    train_classifier(dataset, output_directory, preset=preset, refit=False)
    advisor, test = TweetAdvisor.from_pretrained(output_directory), splits.by_name["test"]
    judge = _fit_judge(LabeledPosts.concat(select_half(1)))
    for draft in test[test.targets.class_ids == 0].to_text_list():
        if rewrites := advisor.improve(draft)["rewrites"]:
            rewrite_score, draft_score = judge.predict([rewrites[0]["text"], draft])
            yield RewriteResult(draft, rewrites[0]["text"], rewrites[0]["win_chance"], rewrite_score - draft_score)
        else:
            yield RewriteResult(draft, None)


def _fit_judge(posts: LabeledPosts) -> Pipeline:
    """Fit a ridge regression on TF-IDF features that keep case, punctuation and line breaks."""
    words = TfidfVectorizer(lowercase=False, ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]|\n", sublinear_tf=True)
    characters = TfidfVectorizer(analyzer=_extract_character_ngrams, min_df=2, sublinear_tf=True)
    return make_pipeline(make_union(words, characters), Ridge(3.0)).fit(posts.to_text_list(), posts.targets.outcomes)


def _extract_character_ngrams(text: str) -> list[str]:
    return [text[start : start + size] for size in range(1, 5) for start in range(len(text) - size + 1)]
