"""`TweetAdvisor.similar` and its search index."""

import json
import shutil

import numpy as np
import pytest

from tests.helpers import FORMAT_1_CLASSIFIER, GOOD_DRAFT, MARKUP_TEXT, generate_random_texts, run_python
from tweet_models import TweetAdvisor, UserError, train_classifier, train_tokenizer
from tweet_models.advisor.retrieval import PostIndex, StaticEmbeddings
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.tokenization.tokenizer import load_backend_tokenizer

POSTS = list(generate_synthetic_posts(900))


def test_stored_post_is_nearest_to_itself_with_its_metrics(advisor, classifier_directory, run_cli):
    post = POSTS[400]
    result = advisor.similar(post["text"], count=7)
    nearest = result["posts"][0]
    assert (nearest["text"], nearest["likes"], nearest["date"]) == (post["text"], post["likes"], post["created_at"])
    assert nearest["times_usual"] == post["likes"] / np.median([neighbor["likes"] for neighbor in POSTS[375:426]])
    similarities = [match["similarity"] for match in result["posts"]]
    assert (similarities[0], len(similarities), similarities) == (1, 7, sorted(similarities, reverse=True))
    assert json.loads(run_cli("similar", classifier_directory, post["text"], "-n", 7, "--json")) == result
    assert f"{post['created_at'][:10]}: {post['likes']} likes" in run_cli("similar", classifier_directory, post["text"])


def test_embeddings_match_post_without_shared_words():
    texts = ["dog runs", "tax falls", "soup boils", "https://a.example/only"]
    tokenizer = load_backend_tokenizer(train_tokenizer([*texts, "puppy"], min_count=1).backend_tokenizer.to_str())
    vectors = np.eye(tokenizer.get_vocab_size(), dtype=np.float32)
    vectors[tokenizer.token_to_id("puppy")] = vectors[tokenizer.token_to_id("dog")]
    similarities = PostIndex(texts, StaticEmbeddings(tokenizer, vectors)).compute_similarities("puppy")
    assert (similarities > 0).tolist() == [True, False, False, False]
    assert not PostIndex(texts, None).compute_similarities("puppy").any()


@pytest.mark.slow
def test_pretrained_embeddings_are_used_without_importing_torch(bert_directory, tweets_csv, tmp_path):
    train_classifier(tweets_csv, tmp_path / "model", init_from=bert_directory)
    code = """
        import sys
        from tweet_models import TweetAdvisor
        advisor = TweetAdvisor.from_pretrained(sys.argv[1])
        result = advisor.similar(sys.argv[2])
        advisor.insights()
        print(result["posts"][0]["similarity"], result["notes"], "torch" in sys.modules)
    """
    assert run_python(code, tmp_path / "model", POSTS[3]["text"]) == "1.0 [] False\n"


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["今日は猫の写真です", "明日は会議があります"], "猫好き"),
        (["नमस्ते दुनिया", "नमक पानी"], "नमस्ते"),
        (["#Qatar wins", "x"], "qatar"),
    ],
)
def test_index_matches_words_in_any_script(texts, query):
    relevant, irrelevant = PostIndex(texts, None).compute_similarities(query)
    assert relevant > irrelevant


def test_texts_without_words_match_nothing(advisor):
    assert PostIndex(["!", "<photo>"], None).compute_similarities("hello").tolist() == [0, 0]
    assert advisor.similar("https://a.example/b \ud800")["posts"] == []
    with pytest.raises(UserError, match="empty"):
        advisor.similar(" ")


@pytest.mark.slow
def test_posts_of_all_splits_are_retrieved_verbatim(tmp_path):
    texts = [f"{text} {MARKUP_TEXT} https://t.co/a{i}" for i, text in enumerate(generate_random_texts(200))]
    rows = [{"text": text, "likes": i % 9, "media": "photo" if i % 2 else "none"} for i, text in enumerate(texts)]
    train_classifier(rows, tmp_path / "model", preset="fast")
    advisor = TweetAdvisor.from_pretrained(tmp_path / "model")
    assert [advisor.similar(text, count=1)["posts"][0]["text"] for text in texts] == texts
    assert "<script" not in advisor.similar(texts[0])._repr_html_()


def test_losing_text_of_pair_is_labeled_bad(tmp_path):
    rows = [{"first": f"yes {text}", "second": f"no {text}", "winner": "first"} for text in generate_random_texts(150)]
    train_classifier(rows, tmp_path / "model", preset="fast", pairs=True)
    advisor = TweetAdvisor.from_pretrained(tmp_path / "model")
    for row in rows[:4]:
        assert [post["label"] for post in advisor.similar(row["second"], count=2)["posts"]] == ["bad", "good"]
    with pytest.raises(UserError, match="have none"):
        advisor.insights()


@pytest.mark.slow
@pytest.mark.parametrize(("command", "arguments"), [("similar", [GOOD_DRAFT]), ("insights", [])])
def test_model_without_stored_posts_reports_missing_file(
    command, arguments, classifier_directory, tiny_general, run_cli, tmp_path
):
    public_copy = shutil.copytree(classifier_directory, tmp_path / "model", ignore=shutil.ignore_patterns("*.parquet"))
    for directory in (public_copy, FORMAT_1_CLASSIFIER):
        assert "has no learned_posts.parquet" in run_cli(command, directory, *arguments, exit_code=2)
    assert "no past posts" in run_cli(command, "general", *arguments, exit_code=2)
