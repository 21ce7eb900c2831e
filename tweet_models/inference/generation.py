"""`TweetWriter`: perplexity, next-word suggestions, text generation and word vectors from a saved NNLM.

Documents are scored as one stream of token ids, `[BOS] tokens [EOS] [BOS] ...`, with the full softmax.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer

from tweet_models.arguments import MAX_BEAMS, DeviceName, GenerateOptions, NeighborOptions, PathLike, SuggestOptions
from tweet_models.data.label_rule import TaskType
from tweet_models.exceptions import UserError
from tweet_models.inference.kneser_ney import NGRAM_ORDER, KneserNey
from tweet_models.inference.outputs import Neighbor, Perplexity, Suggestion, Suggestions
from tweet_models.inference.scorer import TweetScorer
from tweet_models.models import NNLMForCausalLM
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import LANGUAGE_MODEL, ModelDirectory
from tweet_models.persistence.weights import load_model
from tweet_models.persistence.writing import write_file_atomically
from tweet_models.tokenization.tokenizer import (
    BOS_ID,
    EOS_ID,
    PAD_ID,
    PLACEHOLDER_TOKENS,
    UNK_ID,
    encode_texts,
    to_text_iterable,
)
from tweet_models.tokenization.truecasing import detokenize, tokenize_words
from tweet_models.utils.devices import use_random_seed
from tweet_models.utils.runtime import suppress_transformers_output

# The number of stream positions that one forward pass scores.
POSITION_BATCH_SIZE = 256
# The tokenizer needs hundreds of bytes per input word, so long documents are split into segments of about this size.
SEGMENT_CHARACTER_COUNT = 20_000
# Segments are tokenized in chunks of about this total size.
CHUNK_CHARACTER_COUNT = 200_000
# A space between two non-space characters. Splitting a text there does not change its tokens.
SEGMENT_BOUNDARY_PATTERN = re.compile(r"(?<=[!-~\w]) (?=[!-~\w])")
# Outside this range, sampling is effectively greedy or uniform, and dividing the logits would overflow.
TEMPERATURE_RANGE = (1e-6, 1e6)
# This many preceding tokens determine a word's case and spacing: whether it starts a sentence or closes a quotation.
DETOKENIZER_CONTEXT_LENGTH = 256
# The per-token statistics that a perplexity sums: 1, whether the token is unknown, and its log-probability under
# the mixture, the neural model and the n-gram model.
TOKEN_STATISTIC_COUNT = 5


class TweetWriter:
    """A neural language model (NNLM) with its tokenizer. Load one with `from_pretrained`.

    Args:
        model: The neural model.
        tokenizer: Its tokenizer.
        ngrams: A Kneser-Ney model whose probabilities are mixed with those of `model`, if there is one.

    Attributes:
        words: The vocabulary, indexed by token id.
        suppressed_token_ids: The special tokens and placeholders, which are never suggested or generated.
    """

    def __init__(self, model: NNLMForCausalLM, tokenizer: Tokenizer, ngrams: KneserNey | None = None) -> None:
        self.model, self.tokenizer, self.ngrams = model, tokenizer, ngrams
        self.words = [tokenizer.id_to_token(token_id) or "" for token_id in range(model.config.vocab_size)]
        placeholder_ids = [token_id for token_id, word in enumerate(self.words) if word in (*PLACEHOLDER_TOKENS, "")]
        self.suppressed_token_ids = [PAD_ID, UNK_ID, BOS_ID, *placeholder_ids]

    @classmethod
    def from_pretrained(cls, location: PathLike, *, device: DeviceName = "auto") -> Self:
        """Load a language model.

        Args:
            location: A model directory or a Hub id.
            device: The device to run on. `auto` selects an accelerator if one is available.

        Returns:
            The writer.

        Raises:
            UserError: If `location` is not a readable language model, or `device` is unavailable.
        """
        return cls.from_directory(ModelDirectory.open(location, LANGUAGE_MODEL), device=device)

    @classmethod
    def from_directory(cls, directory: ModelDirectory, *, device: DeviceName = "auto") -> Self:
        """Load a language model, with its n-gram counts if they are present.

        Args:
            directory: An opened language model directory.
            device: The device to run on.

        Returns:
            The writer.

        Raises:
            UserError: If a file is damaged, or `device` is unavailable.
        """
        ngrams = None
        if directory.has(ArtifactFile.NGRAMS):
            with directory.wrap_load_errors(ArtifactFile.NGRAMS) as path:
                ngrams = KneserNey.load(path)
                if len(ngrams.keys[0]) != directory.config["vocab_size"]:
                    raise ValueError(f"its vocabulary size, {len(ngrams.keys[0])}, differs from the model's")
        return cls(load_model(directory, device), directory.load_tokenizer(), ngrams)

    def perplexity(self, documents: str | Iterable[str]) -> Perplexity:
        """Compute the perplexity of all documents together.

        Args:
            documents: One document or several.

        Returns:
            The token count, the out-of-vocabulary rate, and the perplexity of the mixture and of each component.

        Raises:
            UserError: If `documents` is empty.
        """
        chunk_totals = (statistics.sum(axis=0) for _, statistics in self._iter_token_statistics(documents))
        totals = sum(chunk_totals, np.zeros(TOKEN_STATISTIC_COUNT))
        if not totals[0]:
            raise UserError("There is no text to measure.", hint="Provide at least one non-empty line of text.")
        return self._build_perplexity(totals)

    def perplexities(self, documents: Iterable[str]) -> Iterator[Perplexity]:
        """Compute the perplexity of each document separately.

        Args:
            documents: The documents.

        Yields:
            One result per document, in input order.
        """
        # A document can span several chunks, so the totals of its earlier chunks carry over.
        carried_totals = np.zeros(TOKEN_STATISTIC_COUNT)
        for token_ids, statistics in self._iter_token_statistics(documents):
            *finished_documents, remainder = np.split(statistics, np.flatnonzero(token_ids == EOS_ID) + 1)
            for document_statistics in finished_documents:
                yield self._build_perplexity(carried_totals + document_statistics.sum(axis=0))
                carried_totals = np.zeros(TOKEN_STATISTIC_COUNT)
            carried_totals = carried_totals + remainder.sum(axis=0)

    @torch.no_grad()
    def distribution(self, text: str) -> np.ndarray:
        """Compute the next-token distribution, mixed with that of the n-gram model if there is one.

        Args:
            text: The preceding text.

        Returns:
            The probability of each entry of `words`.
        """
        history = np.array(encode_texts(self.tokenizer, [text])[0])
        window = torch.from_numpy(history[-self.model.config.window_size :]).to(self.model.device)
        logits = self.model.eval()(window[None], logits_to_keep=1).logits[0, 0]
        neural = logits.cpu().double().softmax(0).numpy()
        return self.ngrams.mix(neural, *self.ngrams.predict_next_token(history)) if self.ngrams else neural

    def suggest(
        self,
        text: str,
        *,
        complete: bool = SuggestOptions.complete,
        count: int = SuggestOptions.count,
        scorer: TweetScorer | None = None,
        label: str | None = None,
    ) -> Suggestions:
        """Suggest the most probable next words, or completions of the last word.

        Args:
            text: The draft so far.
            complete: Whether to complete the last word of `text` instead of appending a word.
            count: The maximum number of suggestions.
            scorer: A classifier with which to add each word's `effect` on the score of `label`.
            label: The label for `effect`, with the same default as in `TweetScorer.explain`.

        Returns:
            A list of `Suggestion`, most probable first.

        Raises:
            UserError: If `scorer` has no such `label`.
        """
        partial_word = re.search(r"[@#]?[\w'’]*\Z", text[-100:])[0] if complete else ""  # type: ignore[index]
        context = text.removesuffix(partial_word)
        probabilities = self.distribution(context)
        prefix = self.tokenizer.normalizer.normalize_str(partial_word) if partial_word else ""
        if prefix:
            probabilities *= [word.startswith(prefix) for word in self.words]
            probabilities /= probabilities.sum() or 1
        probabilities[[*self.suppressed_token_ids, EOS_ID]] = 0
        ranked_ids = np.argsort(-probabilities, kind="stable")[:count].tolist()
        top_ids = [token_id for token_id in ranked_ids if probabilities[token_id] > 0]
        continuations = self._decode_continuations(context, [[token_id] for token_id in top_ids])
        words = [continuation.lstrip(" ") for continuation in continuations]
        suffixes = [_complete_word(word, partial_word, len(prefix)) for word in words] if prefix else continuations
        suggestions = Suggestions(
            Suggestion(word=word, probability=float(probabilities[token_id]), text=text + suffix)
            for token_id, word, suffix in zip(top_ids, words, suffixes, strict=True)
        )
        if scorer:
            baseline, *predictions = scorer.predict([text, *(suggestion["text"] for suggestion in suggestions)])
            label = scorer.resolve_label(label, fallback=baseline["label"])
            for suggestion, prediction in zip(suggestions, predictions, strict=True):
                suggestion["label"], suggestion["is_number"] = label, scorer.task_type is TaskType.REGRESSION
                suggestion["effect"] = prediction["probabilities"][label] - baseline["probabilities"][label]
        return suggestions

    def generate(
        self,
        text: str = "",
        *,
        count: int = GenerateOptions.count,
        max_words: int = GenerateOptions.max_words,
        temperature: float = GenerateOptions.temperature,
        beams: int = GenerateOptions.beams,
        seed: int | None = None,
    ) -> list[str]:
        """Continue a text with the neural model alone.

        Args:
            text: The prompt.
            count: The number of texts to return.
            max_words: The maximum number of tokens to append.
            temperature: The sampling temperature. 0 selects the most probable tokens instead of sampling.
            beams: The beam width. A value above 1 selects beam search instead of sampling.
            seed: The random seed, for reproducible sampling.

        Returns:
            `count` texts, each of which starts with `text`.

        Raises:
            UserError: If an option is out of range.
        """
        options = GenerateOptions(count=count, max_words=max_words, temperature=temperature, beams=beams, seed=seed)
        prompt_ids = encode_texts(self.tokenizer, [text])[0][-self.model.config.window_size :]
        input_ids = torch.tensor([prompt_ids], device=self.model.device)
        sequences: list[list[int]] = []
        with use_random_seed(seed, self.model.device), suppress_transformers_output():
            # Only sampling can need several iterations, since `count` is at most `MAX_BEAMS` for a search.
            while len(sequences) < count:
                output_ids = self.model.eval().generate(
                    input_ids,
                    attention_mask=torch.ones_like(input_ids),
                    do_sample=options.do_sample,
                    temperature=float(np.clip(temperature, *TEMPERATURE_RANGE)) if options.do_sample else 1.0,
                    num_beams=options.num_beams,
                    num_return_sequences=min(count - len(sequences), MAX_BEAMS),
                    max_new_tokens=max_words,
                    min_new_tokens=0 if text.strip() else 1,
                    suppress_tokens=self.suppressed_token_ids,
                )
                sequences += output_ids[:, len(prompt_ids) :].tolist()
        return [text + continuation for continuation in self._decode_continuations(text, sequences)]

    def restore(self, text: str) -> str:
        """Truecase and detokenize a text in the style of the training corpus.

        Args:
            text: Words in any case and spacing.

        Returns:
            The same words in the author's case and spacing.
        """
        return detokenize(self.tokenizer, tokenize_words(self.tokenizer, text)).removeprefix(" ")

    def neighbors(self, word: str, count: int = NeighborOptions.count) -> list[Neighbor]:
        """Find the words whose embeddings have the highest cosine similarity to that of `word`.

        Args:
            word: A word of the vocabulary.
            count: The maximum number of neighbors.

        Returns:
            The neighbors, nearest first.

        Raises:
            UserError: If `word` is not a single token of the vocabulary.
        """
        token_ids = encode_texts(self.tokenizer, [word], add_bos=False)[0]
        if len(token_ids) != 1 or token_ids[0] == UNK_ID:
            cause = f"{word[:40]!r} is not a word in the model's vocabulary."
            raise UserError(cause, parameter="word", value=word, hint="Use a single, more frequent word.")
        embeddings = torch.nn.functional.normalize(self.model.embed_tokens.weight.detach().cpu()).numpy()
        similarities = embeddings @ embeddings[token_ids[0]]
        excluded_ids = {*self.suppressed_token_ids, EOS_ID, token_ids[0]}
        ranked_ids = np.argsort(-similarities)[: count + len(excluded_ids)].tolist()
        nearest_ids = [token_id for token_id in ranked_ids if token_id not in excluded_ids][:count]
        return [Neighbor(word=self.words[index], similarity=float(similarities[index])) for index in nearest_ids]

    def save_vectors(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the word embeddings in the word2vec text format.

        Special tokens are omitted, and so are tokens that contain whitespace, which the format cannot represent.

        Args:
            path: The file to write.
            overwrite: Whether to replace an existing file.

        Raises:
            UserError: If `path` exists and `overwrite` is false.
        """
        embeddings = self.model.embed_tokens.weight.detach().cpu().numpy()
        word_ids = [index for index, word in enumerate(self.words) if index > EOS_ID and word.split() == [word]]
        with write_file_atomically(path, overwrite) as stream:
            stream.write(f"{len(word_ids)} {embeddings.shape[1]}\n")
            for index in word_ids:
                print(self.words[index], " ".join(f"{value:.6g}" for value in embeddings[index].tolist()), file=stream)

    def _decode_continuations(self, text: str, sequences: list[list[int]]) -> list[str]:
        """Return the string that each sequence of token ids appends to `text`, cased and spaced to follow it."""
        context = tokenize_words(self.tokenizer, text)[-DETOKENIZER_CONTEXT_LENGTH:]
        if text.strip() and text.rstrip(" ").endswith("\n"):  # The tokenizer strips a trailing newline.
            context.append("\n")
        context_length = len(detokenize(self.tokenizer, context))
        word_lists = ([self.words[token_id] for token_id in sequence if token_id > EOS_ID] for sequence in sequences)
        suffixes = [detokenize(self.tokenizer, context + words)[context_length:] for words in word_lists]
        return [suffix.removeprefix(" ") for suffix in suffixes] if not text or text[-1].isspace() else suffixes

    def _iter_token_statistics(self, documents: str | Iterable[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, chunk by chunk, the ids of all tokens but BOS and an array of (tokens, `TOKEN_STATISTIC_COUNT`)."""
        history = np.array([EOS_ID], np.int32)
        for chunk in iter_token_chunks(self.tokenizer, to_text_iterable(documents)):
            stream, is_scored = np.concatenate([history, chunk]), chunk != BOS_ID
            log_neural = compute_token_log_probabilities(self.model, stream, len(history)).astype(float)
            log_ngram = log_mixture = log_neural
            if self.ngrams and len(chunk):
                ngram, context_lengths = (values[len(history) - 1 :] for values in self.ngrams.score(stream))
                ngram = np.where(is_scored, ngram, 1)  # BOS has probability 0, whose logarithm is undefined.
                log_ngram = np.log(ngram)
                log_mixture = np.log(self.ngrams.mix(np.exp(log_neural), ngram, context_lengths))
            statistics = np.column_stack([is_scored, chunk == UNK_ID, log_mixture, log_neural, log_ngram])
            yield chunk[is_scored], statistics[is_scored]
            history = stream[-max(NGRAM_ORDER, self.model.config.window_size) :]

    def _build_perplexity(self, totals: np.ndarray) -> Perplexity:
        """Convert the column sums of `_iter_token_statistics` to a result."""
        token_count, unknown_count = totals[:2].tolist()
        mixture, neural, ngram = np.exp(-totals[2:] / token_count).tolist()
        return Perplexity(
            tokens=int(token_count),
            oov_rate=unknown_count / token_count,
            perplexity=mixture,
            neural=neural,
            ngram=ngram if self.ngrams else None,
        )


def split_long_document(document: str) -> Iterator[str]:
    """Yield consecutive segments of about `SEGMENT_CHARACTER_COUNT` characters that tokenize as `document` does."""
    start = 0
    while boundary := SEGMENT_BOUNDARY_PATTERN.search(document, start + SEGMENT_CHARACTER_COUNT):
        yield document[start : boundary.start()]
        start = boundary.end()
    yield document[start:]


def iter_token_chunks(tokenizer: Tokenizer, documents: Iterable[str]) -> Iterator[np.ndarray]:
    """Yield the token stream of `documents`, each enclosed in BOS and EOS, in consecutive chunks of bounded size."""
    # Each entry holds a segment between the special token ids that precede and follow it.
    pending: list[tuple[list[int], str, list[int]]] = []
    character_count = 0

    def flush_pending() -> np.ndarray:
        encoded_segments = encode_texts(tokenizer, [segment for _, segment, _ in pending], add_bos=False)
        token_ids: list[int] = []
        for (prefix_ids, _, suffix_ids), segment_ids in zip(pending, encoded_segments, strict=True):
            token_ids += prefix_ids + segment_ids + suffix_ids
        pending.clear()
        return np.array(token_ids, np.int32)

    for document in documents:
        segments = list(split_long_document(document))
        for index, segment in enumerate(segments):
            pending.append(([BOS_ID] if index == 0 else [], segment, [EOS_ID] if index == len(segments) - 1 else []))
            character_count += len(segment) + 1
            if character_count > CHUNK_CHARACTER_COUNT:
                yield flush_pending()
                character_count = 0
    yield flush_pending()


@torch.no_grad()
def compute_token_log_probabilities(model: NNLMForCausalLM, stream: np.ndarray, start: int = 1) -> np.ndarray:
    """Return the full-softmax log-probability of each token of `stream[start:]`, given the tokens before it."""
    model.eval()
    token_ids = torch.from_numpy(stream).to(model.device).long()
    # One array holds all results, because many small tensors would fragment the heap.
    log_probabilities = np.empty(max(len(stream) - start, 0), np.float32)
    for batch_start in range(start, len(stream), POSITION_BATCH_SIZE):
        batch_end = min(batch_start + POSITION_BATCH_SIZE, len(stream))
        input_ids = token_ids[None, max(0, batch_start - model.config.window_size) : batch_end - 1]
        logits = model(input_ids, logits_to_keep=batch_end - batch_start).logits[0]
        selected = logits.log_softmax(dim=-1).gather(1, token_ids[batch_start:batch_end, None])[:, 0]
        log_probabilities[batch_start - start : batch_end - start] = selected.cpu().numpy()
    return log_probabilities


def _complete_word(word: str, partial_word: str, prefix_length: int) -> str:
    """Return `word` without its first `prefix_length` characters, in a case that matches the typed `partial_word`."""
    suffix = word[prefix_length:]
    if word.startswith(partial_word):
        return suffix
    return suffix.upper() if partial_word.isupper() and len(partial_word) > 1 else suffix.lower()
