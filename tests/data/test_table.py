"""Row selection in `LabeledPosts`, and the linear maps of the row layouts."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tweet_models.data.table import LabeledPosts, PostTable, Targets


def make_indexed_posts(row_count, *, is_pairwise=False):
    """Return posts whose texts, likes and ranks encode their row index. Only the last row has class 1."""
    indices = np.arange(row_count)
    table = replace(
        PostTable.from_texts(pa.chunked_array([[f"first {i}" for i in indices]])),
        text_pairs=pa.chunked_array([[f"second {i}" for i in indices]]) if is_pairwise else None,
        likes=pa.chunked_array([indices]),
    )
    return LabeledPosts.from_table(table, Targets.from_classes(indices == row_count - 1, indices / row_count))


@given(st.lists(st.booleans(), min_size=1, max_size=20), st.integers(1, 7))
def test_row_selection_keeps_columns_aligned(mask, chunk_size):
    posts, mask = make_indexed_posts(len(mask), is_pairwise=True), np.array(mask)
    rows = np.flatnonzero(mask)
    for selected in (posts[mask], posts[rows], LabeledPosts.concat(list(posts.iter_chunks(chunk_size)))[mask]):
        assert selected.to_text_list() == [f"{side} {i}" for i in rows for side in ("first", "second")]
        assert selected.like_counts.tolist() == rows.tolist()
        assert selected.targets.ranks.tolist() == (rows / len(mask)).tolist()
    assert [posts.to_text_list()[i] for i in posts.get_text_indices(rows)] == posts[rows].to_text_list()


def test_sample_includes_rarest_class():
    sample = make_indexed_posts(1_000).sample(10)
    assert len(sample) <= 10
    assert sample.targets.class_ids.sum() == 1


@pytest.mark.parametrize("is_pairwise", [False, True])
@given(st.integers(0, 10**6), st.integers(1, 9))
def test_center_scores_is_shift_invariant_and_transpose_of_expand_weights(is_pairwise, seed, row_count):
    posts, rng = make_indexed_posts(row_count, is_pairwise=is_pairwise), np.random.default_rng(seed)
    scores, weights = rng.normal(size=len(posts.to_text_list())), rng.normal(size=row_count)
    layout = posts.layout
    assert layout.center_scores(scores + 5) == pytest.approx(layout.center_scores(scores))
    assert weights @ layout.center_scores(scores) == pytest.approx(layout.expand_weights(weights) @ scores)
