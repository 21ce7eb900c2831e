"""The inputs of NNLM training: the split and tokenized corpus, its dataset of windows, and the untrained model."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from tweet_models.arguments import MAX_PARAMETER_COUNT, DataSource, LanguageModelOptions
from tweet_models.data.filtering import compute_text_keys
from tweet_models.data.loading import DocumentBatch, iter_document_batches, read_vocabulary
from tweet_models.data.near_duplicates import cluster_near_duplicates
from tweet_models.data.table import PostTable
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.generation import iter_token_chunks, split_long_document
from tweet_models.models import NNLMConfig, NNLMForCausalLM
from tweet_models.models.saved_format import ConfigDict
from tweet_models.tokenization.tokenizer import (
    BOS_ID,
    EOS_ID,
    TokenizerStyle,
    get_vocabulary,
    load_backend_tokenizer,
    train_tokenizer,
)
from tweet_models.tokenization.truecasing import TruecasingModel, build_decoder
from tweet_models.training.memorization import find_rare_ngram_ends
from tweet_models.training.nnlm.presets import CorpusSize, NNLMPreset
from tweet_models.training.trainer import Batch, BatchedDataset

# The tokenizer's maximum length. The NNLM slides a window over its input, so it has no limit.
UNLIMITED_LENGTH = 1_000_000_000
# The truecaser is fitted on a sample of about this size at most. Its statistics converge long before a large
# corpus ends.
MAX_TRUECASING_CHARACTERS = 4_000_000
# Splitting a corpus needs this many documents. Fewer documents are cut into segments of at least this many words.
MIN_DOCUMENT_COUNT, MIN_SEGMENT_WORDS = 20, 20
SPECIAL_TOKEN_COUNT = EOS_ID + 1
# The target that `F.cross_entropy` ignores by default.
IGNORE_INDEX = -100


@dataclass(frozen=True)
class Corpus:
    """The documents and token ids of each split, by split name. A split that is not used has no key."""

    documents: dict[str, list[str]]
    streams: dict[str, np.ndarray]  # the concatenated token ids of the documents, each starting with `BOS_ID`
    tokenizer: PreTrainedTokenizerFast  # This one is saved.
    backend: Tokenizer  # the same tokenizer without the overhead of the transformers wrapper
    private_count: int  # the posts with a restricted audience, which were dropped

    @classmethod
    def read(cls, data: DataSource, options: LanguageModelOptions, preset: NNLMPreset) -> Self:
        """Read and split the documents, train a tokenizer on the training split, and tokenize every split."""
        sources = {"train": data, "validation": options.validation, "test": options.test}
        loaded = {
            name: _read_documents(item, options.text_column) for name, item in sources.items() if item is not None
        }
        documents = _split_documents(loaded, options.seed, preset.held_out_fraction)
        tokenizer = build_tokenizer(documents["train"], options, preset)
        backend = load_backend_tokenizer(tokenizer.backend_tokenizer.to_str())
        streams = {name: np.concatenate(list(iter_token_chunks(backend, texts))) for name, texts in documents.items()}
        corpus = cls(documents, streams, tokenizer, backend, sum(len(batch.private_texts) for batch in loaded.values()))
        token_count, vocabulary_size = corpus.size
        if vocabulary_size < 1:
            raise UserError("No word occurs twice in the text, so the vocabulary is empty.", hint="Provide more text.")
        if preset.max_tokens and token_count > preset.max_tokens:
            setting, limit = Parameter("preset", options.preset), preset.max_tokens
            cause = Message("{} trains on one batch of at most {:,} tokens, got {:,}.", setting, limit, token_count)
            raise UserError(cause, value=options.preset, hint=Message("Use {}.", Parameter("preset", "best")))
        return corpus

    @cached_property
    def token_counts(self) -> dict[str, int]:
        """The number of predicted tokens in each split."""
        return {name: int((stream != BOS_ID).sum()) for name, stream in self.streams.items()}

    @property
    def size(self) -> CorpusSize:
        return CorpusSize(self.token_counts["train"], len(self.tokenizer) - SPECIAL_TOKEN_COUNT)

    def to_tables(self) -> list[pa.Table]:
        """Return all data that training depends on, for the resume fingerprint."""
        id_tables = [pa.table({"id": stream}) for stream in self.streams.values()]
        return [*id_tables, pa.table({"word": sorted(self.backend.get_vocab())})]


def _read_documents(data: DataSource, text_column: str | None) -> DocumentBatch:
    """Return the lines of plain-text files, followed by the deduplicated posts of exports."""
    batches = list(iter_document_batches(data, text_column))
    lines = [text for batch in batches if batch.is_plain_text for text in batch.texts]
    posts = [text for batch in batches if not batch.is_plain_text for text in batch.texts]
    private_texts = [text for batch in batches for text in batch.private_texts]
    # A duplicate could land in both the training and the test split, which would understate the perplexity. The
    # private texts come first, which also removes the copy of a private post that an older export shows as public.
    text_keys = compute_text_keys(pa.chunked_array([private_texts + posts], pa.string()))
    first_indices = np.unique(text_keys, return_index=True)[1] - len(private_texts)
    texts = lines + [posts[index] for index in first_indices if index >= 0]
    if not texts:
        raise UserError("The corpus is empty.", hint="Provide plain text, or an export with original public posts.")
    return DocumentBatch(texts, is_plain_text=not posts, private_texts=private_texts)


def _split_documents(loaded: dict[str, DocumentBatch], seed: int, held_out_fraction: float) -> dict[str, list[str]]:
    """Return the documents of each split. A split that is not in `loaded` is drawn from the training documents."""
    splits = {name: batch.texts for name, batch in loaded.items()}
    missing_names = [name for name in ("validation", "test") if name not in splits]
    if not (missing_names and held_out_fraction):
        return splits
    documents = _ensure_min_document_count(splits["train"])
    cluster_ids = np.arange(len(documents)) if loaded["train"].is_plain_text else _cluster_posts(documents)
    remaining_ids = np.random.default_rng(seed).permutation(np.unique(cluster_ids))
    held_out_count = int(len(remaining_ids) * held_out_fraction)
    for name in missing_names:
        held_out_ids, remaining_ids = remaining_ids[:held_out_count], remaining_ids[held_out_count:]
        splits[name] = list(compress(documents, np.isin(cluster_ids, held_out_ids)))
    splits["train"] = list(compress(documents, np.isin(cluster_ids, remaining_ids)))
    return splits


def _cluster_posts(posts: list[str]) -> np.ndarray:
    """Return near-duplicate cluster ids, or a distinct id for each post if there are too few clusters to split."""
    cluster_ids = cluster_near_duplicates(PostTable.from_texts(pa.chunked_array([posts], pa.string())))
    return cluster_ids if len(np.unique(cluster_ids)) >= MIN_DOCUMENT_COUNT // 2 else np.arange(len(posts))


def _ensure_min_document_count(documents: list[str]) -> list[str]:
    """Cut `documents` into segments if there are too few to split, as for a book on a single line."""
    if len(documents) >= MIN_DOCUMENT_COUNT:
        return documents
    word_lists = [document.split(" ") for document in documents]
    size = max(sum(map(len, word_lists)) // (2 * MIN_DOCUMENT_COUNT), MIN_SEGMENT_WORDS)
    segments = [" ".join(words[start : start + size]) for words in word_lists for start in range(0, len(words), size)]
    if len(segments) < MIN_DOCUMENT_COUNT:
        raise UserError(
            f"The text is too short: it needs {MIN_DOCUMENT_COUNT} lines or posts, "
            f"or {MIN_DOCUMENT_COUNT * MIN_SEGMENT_WORDS} words.",
            hint=Message("Provide more text, or use {}.", Parameter("preset", "toy")),
        )
    return segments


def build_tokenizer(documents: list[str], options: LanguageModelOptions, preset: NNLMPreset) -> PreTrainedTokenizerFast:
    """Build a tokenizer from `options.vocab` or else from `documents`. The prose style gets a truecasing decoder."""
    style: TokenizerStyle = "pretokenized" if options.pretokenized else preset.tokenizer_style
    if options.vocab:
        words = [word if options.pretokenized else word.lower() for word in read_vocabulary(options.vocab)]
        tokenizer = train_tokenizer([], style=style, extra_words=words, max_length=UNLIMITED_LENGTH)
    else:
        texts = chain.from_iterable(map(split_long_document, documents))
        min_frequency = get_min_frequency(documents, options, preset)
        tokenizer = train_tokenizer(texts, style=style, min_count=min_frequency, max_length=UNLIMITED_LENGTH)
    if style == "prose":
        _fit_truecaser(tokenizer.backend_tokenizer, documents)
    return tokenizer


def _fit_truecaser(backend: Tokenizer, documents: list[str]) -> None:
    """Set the decoder of `backend` to one that restores the casing and spacing of `documents`."""
    segments = [segment for document in documents for segment in split_long_document(document)]
    stride = sum(map(len, segments)) // MAX_TRUECASING_CHARACTERS + 1
    truecaser = TruecasingModel.from_texts(load_backend_tokenizer(backend.to_str()), segments[::stride])
    backend.decoder = build_decoder(truecaser, get_vocabulary(backend))


def get_min_frequency(documents: list[str], options: LanguageModelOptions, preset: NNLMPreset) -> int:
    """Return the vocabulary's frequency cutoff. Text that contains `<unk>` needs no rare words to train that token."""
    has_unknown_token = options.pretokenized and any("<unk>" in document for document in documents)
    return 1 if has_unknown_token else preset.min_frequency


def count_tokens(stream: np.ndarray, vocab_size: int) -> Tensor:
    """Count how often each token is a target, with add-0.5 smoothing so that no probability is zero."""
    return torch.from_numpy(np.bincount(stream[stream != BOS_ID], minlength=vocab_size) + 0.5).float()


def build_model(counts: Tensor, size: CorpusSize, options: LanguageModelOptions, preset: NNLMPreset) -> NNLMForCausalLM:
    """Build the untrained model from `preset` and the sizes in `options`. `counts` comes from `count_tokens`."""
    overrides = {"context_size": options.context, "embedding_size": options.dim, "hidden_size": options.hidden}
    settings = preset.build_config(size) | {name: value for name, value in overrides.items() if value is not None}
    if not options.direct:
        settings["direct_connections"] = False
    config = _build_checked_config(len(counts), settings)
    model = NNLMForCausalLM(config)
    if preset.use_unigram_bias:
        with torch.no_grad():
            model.lm_head.bias.copy_((counts / counts.sum()).log())
    return model


def _build_checked_config(vocab_size: int, settings: ConfigDict) -> NNLMConfig:
    """Build the config, and raise `UserError` if it is invalid or exceeds `MAX_PARAMETER_COUNT`."""
    size_parameters = Message("{}, {} or {}", Parameter("context"), Parameter("dim"), Parameter("hidden"))
    try:
        config = NNLMConfig(vocab_size=vocab_size, **settings)
        with torch.device("meta"):  # The meta device allocates no memory.
            parameter_count = NNLMForCausalLM(config).num_parameters()
    except ValueError as error:
        hint = Message("Change {}; {} needs {}.", size_parameters, Parameter("hidden", 0), Parameter("preset", "paper"))
        raise UserError(str(error), hint=hint) from error
    if parameter_count > MAX_PARAMETER_COUNT:
        cause = f"The model would have {parameter_count:,} parameters, above the limit of {MAX_PARAMETER_COUNT:,}."
        raise UserError(cause, value=parameter_count, hint=Message("Lower {}.", size_parameters))
    # `save_pretrained` registers only the saved class. `AutoModel` should also work without this package.
    config.auto_map = {"AutoModel": "modeling_nnlm.NNLMModel"}
    return config


class WindowDataset(BatchedDataset):
    """Chunks of `chunk_length` consecutive targets, each with its preceding window, so batches need no padding."""

    def __init__(
        self, stream: np.ndarray, window_size: int, seed: int, *, mask_rare_ngrams: bool, chunk_length: int = 1
    ) -> None:
        is_target = stream != BOS_ID
        if mask_rare_ngrams:
            is_target &= ~find_rare_ngram_ends(stream)
        padding = -len(stream) % chunk_length
        targets = np.pad(np.where(is_target, stream, IGNORE_INDEX), (0, padding), constant_values=IGNORE_INDEX)
        self.targets = targets.reshape(-1, chunk_length)  # (chunks, chunk_length)
        padded_stream = np.pad(stream, (window_size, padding), constant_values=BOS_ID)
        self.inputs = sliding_window_view(padded_stream, window_size + chunk_length - 1)[::chunk_length]
        self.chunks_with_targets = np.flatnonzero((self.targets != IGNORE_INDEX).any(axis=1))
        super().__init__(len(self.chunks_with_targets), seed)

    def get_batch(self, indices: np.ndarray) -> Batch:
        chunk_indices = self.chunks_with_targets[indices]
        input_ids, targets = torch.from_numpy(self.inputs[chunk_indices]), torch.from_numpy(self.targets[chunk_indices])
        return Batch(input_ids=input_ids.long(), targets=targets.long())
