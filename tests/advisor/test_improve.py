"""`TweetAdvisor.improve`: the rewrite search, its filters, and paraphrases from a chat model."""

import json

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from tests.helpers import (
    BAD_DRAFT,
    FORMAT_1_CLASSIFIER,
    GOOD_DRAFT,
    MARKUP_TEXT,
    edit_weights,
    generate_random_texts,
)
from tweet_models import ChatModel, TweetAdvisor, UserError, export_onnx, train_classifier
from tweet_models.advisor import rewrite_search

DRAFT = "Reminder: here is our new garden tour in the park tonight."
CHAT_MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


class MockChatModel(ChatModel):
    """Returns fixed paraphrases, and records the style examples of the last call."""

    def __init__(self, *paraphrases):
        self.paraphrases = list(paraphrases)

    def generate_paraphrases(self, draft, examples):
        self.examples = examples
        return self.paraphrases


def get_rewrite_texts(result):
    return [rewrite["text"] for rewrite in result["rewrites"]]


def test_improve_removes_label_prefix_and_shrinks_win_probability(advisor, scorer):
    rewrites = advisor.improve(DRAFT)["rewrites"]
    assert rewrites[0]["text"].startswith("Here is our new garden tour")
    assert "Dropped the label “Reminder”" in rewrites[0]["changes"]
    probabilities = [rewrite["win_chance"] for rewrite in rewrites]
    assert probabilities == sorted(probabilities, reverse=True)
    for rewrite in rewrites:
        winner, _ = scorer.compare([DRAFT, rewrite["text"]])["drafts"]
        assert winner["text"] == rewrite["text"]
        assert 0.5 < rewrite["win_chance"] < winner["win_chance"]


@pytest.mark.slow
def test_python_cli_and_onnx_return_same_rewrites(advisor, classifier_directory, run_cli, tmp_path):
    expected = advisor.improve(DRAFT, count=1)
    assert json.loads(run_cli("improve", classifier_directory, DRAFT, "-n", 1, "--json")) == expected
    assert f"\n{get_rewrite_texts(expected)[0]}\n" in run_cli("improve", classifier_directory, DRAFT)
    onnx_advisor = TweetAdvisor.from_pretrained(export_onnx(classifier_directory, tmp_path / "onnx"))
    assert get_rewrite_texts(onnx_advisor.improve(DRAFT, count=1)) == get_rewrite_texts(expected)


def test_html_repr_escapes_markup(advisor):
    result = advisor.improve(f"{DRAFT} {MARKUP_TEXT.replace('http://a.b', '')}")
    assert result["rewrites"]
    assert "<script" not in result._repr_html_()


@pytest.mark.slow
def test_improve_works_without_stored_posts(tiny_general):
    for model in ("general", FORMAT_1_CLASSIFIER):
        advisor = TweetAdvisor.from_pretrained(model)
        best = get_rewrite_texts(advisor.improve(DRAFT))[0]
        assert advisor.scorer.compare([DRAFT, best])["drafts"][0]["text"] == best


@pytest.mark.parametrize(
    ("draft", "reason"),
    [
        ("", "empty"),
        ("Reminder: our report. " * 40, "longer than"),
        ("qzx wvk jjq.", "unknown"),
        ("We 🎉", "No wording"),
    ],
)
def test_unimprovable_draft_returns_reason_and_no_rewrites(advisor, draft, reason):
    result = advisor.improve(draft)
    assert result["rewrites"] == []
    assert reason in result["notes"][0]


@pytest.mark.slow
def test_model_without_verified_skill_returns_no_rewrites(classifier_copy, tmp_path):
    edit_weights(classifier_copy, lambda weights: weights["classifier.bias"].add_(1))
    rows = [{"text": text, "likes": i % 9} for i, text in enumerate(generate_random_texts(400))]
    assert train_classifier(rows, tmp_path / "random", preset="fast")["beats_chance"] is False
    for directory in (classifier_copy, tmp_path / "random"):
        result = TweetAdvisor.from_pretrained(directory).improve(DRAFT)
        assert (result["rewrites"], "no skill" in result["notes"][0]) == ([], True)


def test_user_defined_labels_require_label_parameter(multiclass_directory):
    with pytest.raises(UserError) as exception_info:
        TweetAdvisor.from_pretrained(multiclass_directory).improve(DRAFT)
    assert exception_info.value.parameter == "label"


def test_rewrites_respect_max_length(advisor):
    assert max(map(len, get_rewrite_texts(advisor.improve(DRAFT, max_length=48)))) <= 48
    result = advisor.improve(DRAFT, max_length=20)
    assert result["rewrites"] == []
    assert "has to fit 20" in result["notes"][-1]


@pytest.mark.parametrize("has_media_column", [True, False])
def test_link_edit_requires_attachment_metadata(has_media_column, tmp_path):
    """Links after a colon get few likes. Without a media column, the other links may be pictures."""
    rows = [
        {"text": f"{text} now{':' * (i % 2)} https://t.co/a{i}", "likes": 1 if i % 2 else 9}
        | ({"media": "none" if i else "photo"} if has_media_column else {})
        for i, text in enumerate(generate_random_texts(300, vocabulary_size=100))
    ]
    train_classifier(rows, tmp_path / "model", preset="fast", threshold=3, prior=False)
    draft = f"{generate_random_texts(1, 1, vocabulary_size=100)[0]} today: https://t.co/b"
    result = TweetAdvisor.from_pretrained(tmp_path / "model").improve(draft)
    assert (draft.replace(": ", " ") in get_rewrite_texts(result)) == has_media_column


@pytest.mark.slow
def test_language_model_rejects_high_perplexity_rewrite(advisor, nnlm_directory, writer):
    scrambled = "Tonight in the park our new garden tour here is."
    chat_model = MockChatModel(scrambled)
    assert scrambled in get_rewrite_texts(advisor.improve(DRAFT, writer=chat_model, count=20))
    filtered = get_rewrite_texts(advisor.improve(DRAFT, writer=chat_model, lm=writer, count=20))
    assert scrambled not in filtered
    assert filtered == get_rewrite_texts(advisor.improve(DRAFT, writer=chat_model, lm=nnlm_directory, count=20)) != []


def test_classifier_ranks_only_meaning_preserving_paraphrases(advisor, monkeypatch):
    monkeypatch.setattr(rewrite_search, "SEARCH_DEPTH", 1)
    valid, invalid = "Come and see our new garden tour in the park tonight.", f"{GOOD_DRAFT} Garden tour tonight."
    chat_model = MockChatModel(invalid, valid, "", valid.replace("Come and see", "See"))
    result = advisor.improve(DRAFT, writer=chat_model, count=20)
    texts = get_rewrite_texts(result)
    assert result["rewrites"][texts.index(valid)]["changes"] == ["Reworded"]
    assert result["rewrites"] == sorted(result["rewrites"], key=lambda rewrite: -rewrite["win_chance"])
    assert not any("puppy" in text for text in texts)
    assert result["notes"] == ["Of the writer's 4 rewordings, 2 kept the message."]
    assert chat_model.paraphrases[-1] in texts
    labels_by_text = {post["text"]: post["label"] for post in advisor.similar(DRAFT, count=12)["posts"]}
    assert {labels_by_text[example] for example in chat_model.examples} == {"good"}


def test_writer_must_be_chat_model_without_remote_code(advisor, bert_directory, tmp_path):
    from transformers import AutoTokenizer

    for path, message in ((tmp_path / "missing", "no writer at"), (bert_directory, "no chat template")):
        with pytest.raises(UserError, match=message):
            advisor.improve(BAD_DRAFT, writer=path)

    AutoTokenizer.from_pretrained(bert_directory, chat_template="{{ messages }}").save_pretrained(tmp_path)
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    with pytest.raises(UserError, match="can't be loaded"):
        advisor.improve(BAD_DRAFT, writer=tmp_path)
    assert not (tmp_path / "executed").exists()


@pytest.mark.slow
def test_pretrained_chat_model_generates_paraphrases(advisor, monkeypatch):
    if constants.HF_HUB_OFFLINE and not isinstance(try_to_load_from_cache(CHAT_MODEL_ID, "model.safetensors"), str):
        pytest.skip(f"HF_HUB_OFFLINE is set and {CHAT_MODEL_ID} is not cached")
    chat_model = ChatModel.from_pretrained(CHAT_MODEL_ID)
    chat_model.model.float()  # The checkpoint is in bfloat16, which is slow on a CPU without instructions for it.
    monkeypatch.setattr("tweet_models.advisor.paraphraser.PARAPHRASE_COUNT", 4)
    paraphrases = chat_model.generate_paraphrases(f"{DRAFT} https://a.example/b", [GOOD_DRAFT])
    assert all(text.endswith(" https://a.example/b") for text in paraphrases)
    assert any("garden" in text for text in paraphrases)
    result = advisor.improve(DRAFT, writer=chat_model)
    assert result["notes"][0].startswith("Of the writer's")
    assert result["rewrites"]
    assert all("garden tour" in text and "tonight" in text.lower() for text in get_rewrite_texts(result))
