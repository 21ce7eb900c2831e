"""Tiny, randomly initialized encoders of each supported architecture and tokenizer type."""

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

SPECIAL_TOKENS = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
ALPHABET = "abcdefghijklmnopqrstuvwxyzíHé!"
# Every tokenizer has these as single tokens after a space. All but WordPiece also have a word-internal `casa`.
WHOLE_WORDS = ["casa", "agua", "día", "Haus"]


def build_wordpiece_tokenizer():
    tokens = [*SPECIAL_TOKENS.values(), *ALPHABET, *(f"##{letter}" for letter in ALPHABET), "##ito", *WHOLE_WORDS]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    return tokenizer


def build_byte_level_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=list(SPECIAL_TOKENS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join(["casa", *WHOLE_WORDS]), "ito"], trainer)
    return tokenizer


def build_sentencepiece_tokenizer():
    tokens = [*SPECIAL_TOKENS.values(), "▁", *ALPHABET, "ito", "casa", "写真", *(f"▁{word}" for word in WHOLE_WORDS)]
    tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=3))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return tokenizer


# The arguments of `save_encoder`, by test id.
ENCODER_VARIANTS = {
    "bert": ("bert", build_wordpiece_tokenizer),
    "bert-sentencepiece": ("bert", build_sentencepiece_tokenizer),  # as in the multilingual MiniLM
    "distilbert": ("distilbert", build_wordpiece_tokenizer),
    "roberta": ("roberta", build_byte_level_tokenizer),
    "xlm-roberta": ("xlm-roberta", build_sentencepiece_tokenizer),
    "mpnet": ("mpnet", build_wordpiece_tokenizer),
}


def save_encoder(directory, model_type, build_tokenizer):
    """Save a three-layer encoder and its tokenizer, and return `directory`."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=build_tokenizer(), **SPECIAL_TOKENS)
    ffn_size_field = "hidden_dim" if model_type == "distilbert" else "intermediate_size"
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, ffn_size_field: 40}
    config = AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), max_position_embeddings=50, pad_token_id=1, **sizes
    )
    torch.manual_seed(0)
    model = AutoModel.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
