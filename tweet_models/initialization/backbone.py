"""Load a pretrained BERT-style encoder, and derive word-level embeddings from its subword embeddings."""

import hashlib
import logging
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import regex
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerFast

from tweet_models.arguments import ATTACHMENT_TOKENS
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.models.modeling_utils import HASHED_DIMENSIONS
from tweet_models.models.saved_format import ConfigDict
from tweet_models.tokenization.tokenizer import (
    BOS,
    CAPS_TOKEN,
    EMAIL_TOKEN,
    EOS,
    MAX_LENGTH,
    NUMBER_TOKEN,
    PAD,
    UNK,
    UNSEGMENTED_SCRIPTS,
    URL_TOKEN,
)
from tweet_models.utils.hub import describe_hub_error, get_public_model_name, resolve_model_path
from tweet_models.utils.runtime import suppress_transformers_output

logger = logging.getLogger(__name__)

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_MPNET = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
# The download size of each default backbone, for Hub mirrors that report no file sizes.
DOWNLOAD_MEGABYTES = {MINILM: 92, MPNET: 439, MULTILINGUAL_MINILM: 485, MULTILINGUAL_MPNET: 1_126}
ALL_LAYERS = 1_000  # a `layer_count` above that of any encoder
# The files to download. Pickled weights are downloaded only if the repository has no safetensors.
FILE_PATTERNS = ("*token*.json", "vocab.*", "merges.txt", "*.model", ("model*.safetensors*", "pytorch_model*.bin*"))
# A cached snapshot is complete if it has one file of each group.
REQUIRED_FILES = (
    ("tokenizer.json", "vocab.txt", "merges.txt", "sentencepiece.bpe.model"),
    ("model.safetensors", "pytorch_model.bin"),
)

# The English word that is embedded for each placeholder token.
PLACEHOLDER_WORDS = {URL_TOKEN: "link", EMAIL_TOKEN: "email", NUMBER_TOKEN: "number", CAPS_TOKEN: "shouting"}
PLACEHOLDER_WORDS |= {token: kind for kind, token in ATTACHMENT_TOKENS.items()}
# A decoded subword that starts a word, or that is a word without a space: unsegmented script or punctuation.
WHOLE_WORD_PATTERN = regex.compile(rf" (\p{{L}}[\p{{L}}\p{{M}}]*|\d{{1,4}})| ?([{UNSEGMENTED_SCRIPTS}]+|[^\w\s\ufffd])")
# The noise added to a word with the same subwords as an earlier one (<url> and `link`), in standard deviations of
# the embedding table. It is just large enough to recover token ids from `inputs_embeds`, in float16 too.
JITTER_SCALE = 0.005
STD_SAMPLE_ROWS = 10_000  # the rows of the embedding table from which its standard deviation is estimated


class BlockModuleNames(NamedTuple):
    """The path of each submodule within one transformer layer of a backbone."""

    query: str
    key: str
    value: str
    attention_output: str
    attention_norm: str
    ffn_up: str = "intermediate.dense"
    ffn_down: str = "output.dense"
    output_norm: str = "output.LayerNorm"


@dataclass(frozen=True)
class ArchitectureSpec:
    """How one architecture names and arranges the computation that all supported backbones share."""

    module_names: BlockModuleNames
    layers_path: str = "encoder.layer"
    activation_field: str = "hidden_act"  # the name of the config field
    has_token_types: bool = True
    has_position_offset: bool = False  # If true, position ids start at the padding token id plus 1.
    has_relative_position_bias: bool = False


_BERT_NAMES = BlockModuleNames(
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
)
_DISTILBERT_NAMES = BlockModuleNames(
    query="attention.q_lin",
    key="attention.k_lin",
    value="attention.v_lin",
    attention_output="attention.out_lin",
    attention_norm="sa_layer_norm",
    ffn_up="ffn.lin1",
    ffn_down="ffn.lin2",
    output_norm="output_layer_norm",
)
_MPNET_NAMES = BlockModuleNames(
    query="attention.attn.q",
    key="attention.attn.k",
    value="attention.attn.v",
    attention_output="attention.attn.o",
    attention_norm="attention.LayerNorm",
)
# The supported architectures, by the `model_type` of their configs.
ARCHITECTURE_SPECS = {
    "bert": ArchitectureSpec(_BERT_NAMES),
    "distilbert": ArchitectureSpec(
        _DISTILBERT_NAMES, layers_path="transformer.layer", activation_field="activation", has_token_types=False
    ),
    "roberta": ArchitectureSpec(_BERT_NAMES, has_position_offset=True),
    "xlm-roberta": ArchitectureSpec(_BERT_NAMES, has_position_offset=True),
    "mpnet": ArchitectureSpec(
        _MPNET_NAMES, has_token_types=False, has_position_offset=True, has_relative_position_bias=True
    ),
}


class BackboneSpec(NamedTuple):
    """A pretrained encoder, and how much of it a classifier keeps."""

    model_name_or_path: str
    layer_count: int  # The first layers are kept, as an encoder's middle layers describe a post better than its last.
    ffn_keep_ratio: float = 1.0  # the fraction of feed-forward units that pruning keeps


class BackboneByLanguage(NamedTuple):
    """The backbones of a preset for English and for any other language."""

    english: BackboneSpec
    multilingual: BackboneSpec

    def select(self, is_english: bool) -> BackboneSpec:
        return self.english if is_english else self.multilingual

    def keep_all_layers(self) -> BackboneByLanguage:
        """Return the same backbones without truncation or pruning."""
        return BackboneByLanguage(*(BackboneSpec(spec.model_name_or_path, ALL_LAYERS) for spec in self))

    def replace_model(self, model_name_or_path: str) -> BackboneByLanguage:
        """Return specs that apply the same truncation and pruning to `model_name_or_path`."""
        return BackboneByLanguage(*(spec._replace(model_name_or_path=model_name_or_path) for spec in self))


SMALL_BACKBONES = BackboneByLanguage(BackboneSpec(MINILM, 3, 1 / 6), BackboneSpec(MULTILINGUAL_MINILM, 8))
LARGE_BACKBONES = BackboneByLanguage(BackboneSpec(MPNET, 8), BackboneSpec(MULTILINGUAL_MPNET, 8))


@dataclass(frozen=True)
class PretrainedBackbone:
    """A loaded, frozen pretrained encoder. `spec` is applied when its weights are copied, not to `model`."""

    spec: BackboneSpec
    base_model: str  # the Hub id, or `LOCAL_MODEL_NAME`
    architecture_spec: ArchitectureSpec
    model: PreTrainedModel
    embedder: SubwordEmbedder

    @classmethod
    @suppress_transformers_output()
    def load(cls, spec: BackboneSpec, on_progress: Callable[[float], object] = lambda fraction: None) -> Self:
        """Load the encoder. If it has to be downloaded, `on_progress` receives the completed fraction."""
        name = spec.model_name_or_path
        try:
            directory = resolve_backbone_path(name, on_progress)
            architecture_spec = _read_architecture_spec(name, directory)
            model = AutoModel.from_pretrained(directory, dtype=torch.float32).requires_grad_(False)
            embedder = SubwordEmbedder(AutoTokenizer.from_pretrained(directory), model.get_input_embeddings().weight)
            return cls(spec, get_public_model_name(name), architecture_spec, model, embedder)
        except UserError:
            raise
        except Exception as error:  # The Hub client's errors have no common base class.
            reason, access_hint = describe_hub_error(error, name)
            cause = f"The encoder {name} can't be downloaded or loaded ({reason})."
            hint = Message(
                "{} Or train on your export with {}, which needs no download.",
                access_hint or "Check its name and your connection.",
                Parameter("preset", "fast"),
            )
            raise UserError(cause, value=name, hint=hint) from error

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.get_submodule(self.architecture_spec.layers_path)

    @property
    def position_embeddings(self) -> Tensor:
        """The position embeddings plus the embedding of token type 0, with shape (positions, hidden size)."""
        embeddings = self.model.embeddings
        offset = embeddings.padding_idx + 1 if self.architecture_spec.has_position_offset else 0
        position_embeddings = embeddings.position_embeddings.weight[offset:][:MAX_LENGTH]
        if self.architecture_spec.has_token_types:
            return position_embeddings + embeddings.token_type_embeddings.weight[0]
        return position_embeddings

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, `layer_count` and `ffn_keep_ratio` that does not depend on the model's name.

        Only the biases are hashed, because any training changes the biases of every layer.
        """
        state_dict = self.layers.state_dict()
        biases = [state_dict[name] for name in sorted(state_dict) if name.endswith(".bias")]
        spec_bytes = f"{self.spec.layer_count} {self.spec.ffn_keep_ratio}".encode()
        return hashlib.sha256(spec_bytes + torch.cat(biases).numpy().tobytes()).hexdigest()

    @property
    def config_fields(self) -> ConfigDict:
        """The `TweetTransformerConfig` fields of the truncated and pruned encoder."""
        config = self.model.config
        ffn_unit_count = len(self.layers[0].get_parameter(f"{self.architecture_spec.module_names.ffn_up}.weight"))
        return {
            "hidden_size": config.hidden_size,
            "num_attention_heads": config.num_attention_heads,
            "num_hidden_layers": min(self.spec.layer_count, len(self.layers)),
            "intermediate_size": max(round(self.spec.ffn_keep_ratio * ffn_unit_count), 1),
            "hidden_act": getattr(config, self.architecture_spec.activation_field),
            "layer_norm_eps": self.model.embeddings.LayerNorm.eps,
            "max_position_embeddings": len(self.position_embeddings),
            "distance_bias": self.architecture_spec.has_relative_position_bias,
        }


def resolve_backbone_path(model_name_or_path: str, on_progress: Callable[[float], object]) -> Path:
    """Return the directory of an encoder. It is downloaded once, after which training needs no network."""

    def report_progress(downloaded_bytes: float, reported_total_bytes: int) -> None:
        total_bytes = reported_total_bytes or DOWNLOAD_MEGABYTES.get(model_name_or_path, 0) * 1e6
        if downloaded_bytes == 0:
            size_note = f" ({megabytes:,} MB)" if (megabytes := round(total_bytes / 1e6)) else ""
            logger.info("Downloading the encoder %s%s, once.", model_name_or_path, size_note)
        on_progress(min(downloaded_bytes / total_bytes, 1.0) if total_bytes else 0.0)

    return resolve_model_path(
        model_name_or_path,
        FILE_PATTERNS,
        required_files=REQUIRED_FILES,
        validate_config=partial(_read_architecture_spec, model_name_or_path),
        on_progress=report_progress,
    )


def _read_architecture_spec(name: str, directory: Path) -> ArchitectureSpec:
    """Return the spec for the `model_type` in `directory`, or raise `UserError` if it is unsupported."""
    model_type = AutoConfig.from_pretrained(directory, trust_remote_code=False).model_type
    if model_type not in ARCHITECTURE_SPECS:
        hint = f"Use a tweet-models classifier, or an encoder of one of these types: {', '.join(ARCHITECTURE_SPECS)}."
        raise UserError(f"{name} is a {model_type} model, which is not a supported encoder.", value=name, hint=hint)
    return ARCHITECTURE_SPECS[model_type]


class SubwordEmbedder:
    """Computes word embeddings from a backbone's subword embeddings.

    It uses only the tokenizer's `encode` and `decode`, so WordPiece, byte-level BPE and SentencePiece share one
    code path. A word is tokenized as it would be after a space.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerFast, embedding_table: Tensor) -> None:
        self.tokenizer, self.embedding_table = tokenizer.backend_tokenizer, embedding_table
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.unk_token_id = tokenizer.unk_token_id
        special_ids = {
            PAD: tokenizer.pad_token_id,
            UNK: tokenizer.unk_token_id,
            BOS: tokenizer.cls_token_id,
            EOS: tokenizer.sep_token_id,
        }
        # The cached subword ids of each word. The list is empty for a word that the backbone can't tokenize.
        self.subword_ids = {token: [token_id] for token, token_id in special_ids.items() if token_id is not None}

    @cached_property
    def whole_words(self) -> list[str]:
        """The subwords that are complete words, lowercased, in roughly descending frequency."""
        # Each subword is decoded after a letter, so that a word-initial one shows its leading space.
        (prefix_ids,) = self._encode(["a"])
        prefix_length = len(self.tokenizer.decode(prefix_ids))
        sequences = [[*prefix_ids, token_id] for token_id in range(self.tokenizer.get_vocab_size())]
        matches = (WHOLE_WORD_PATTERN.fullmatch(text, prefix_length) for text in self.tokenizer.decode_batch(sequences))
        return list(dict.fromkeys((match[1] or match[2]).lower() for match in matches if match))

    def embed_words(self, words: list[str]) -> Tensor:
        """Embed each word as the sum of its n subword embeddings over √n, or as noise if it has no subwords."""
        self._cache_subword_ids([word for word in words if word not in self.subword_ids])
        ids_by_word = [self.subword_ids[word] for word in words]
        lengths = torch.tensor(list(map(len, ids_by_word)))
        flat_ids = torch.tensor(list(chain.from_iterable(ids_by_word)))
        embeddings = F.embedding_bag(flat_ids, self.embedding_table, lengths.cumsum(0) - lengths, mode="sum")
        embeddings /= lengths[:, None].sqrt()
        std = self.embedding_table[:STD_SAMPLE_ROWS].std()
        for index in torch.nonzero(lengths == 0).ravel().tolist():
            embeddings[index] = std * generate_word_noise(words[index], self.embedding_table.shape[1])
        first_index_by_ids: dict[tuple[int, ...], int] = {}
        for index, ids in enumerate(ids_by_word):
            if ids and first_index_by_ids.setdefault(tuple(sorted(ids)), index) != index:
                noise = generate_word_noise(words[index], HASHED_DIMENSIONS)
                embeddings[index, :HASHED_DIMENSIONS] += JITTER_SCALE * std * noise
        return embeddings

    def _cache_subword_ids(self, words: list[str]) -> None:
        """Tokenize `words`. A word's alternative form is used if it has fewer subwords, or if only it tokenizes."""
        self.subword_ids |= zip(words, self._encode([PLACEHOLDER_WORDS.get(word, word) for word in words]), strict=True)
        is_cased = self._encode(["A"]) != self._encode(["a"])
        candidates = [word for word in words if len(self.subword_ids[word]) != 1]
        alternatives = {word: form for word in candidates if (form := _get_alternative_form(word, is_cased))}
        for word, ids in zip(alternatives, self._encode(list(alternatives.values())), strict=True):
            if not self.subword_ids[word] or 0 < len(ids) < len(self.subword_ids[word]):
                self.subword_ids[word] = ids

    def _encode(self, words: Sequence[str]) -> list[list[int]]:
        """Return each word's subword ids without standalone space tokens, or [] if any subword is unknown."""
        texts = [f" {word}" if word[0].isalnum() else word for word in words]  # Punctuation follows no space.
        space_id = self.tokenizer.token_to_id("▁") or self.tokenizer.token_to_id("Ġ")
        id_lists = (encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False))
        return [[] if self.unk_token_id in ids else [i for i in ids if i != space_id] for ids in id_lists]


def _get_alternative_form(word: str, is_cased: bool) -> str | None:
    """Return an emoji's Unicode name, or the capitalized word, which a cased backbone may know as a name or noun."""
    if unicodedata.category(word[0]) != "So":
        return word.capitalize() if is_cased and word not in PLACEHOLDER_WORDS else None
    names = [unicodedata.name(character, "") for character in word if unicodedata.category(character) == "So"]
    if names[0].startswith("REGIONAL INDICATOR"):
        return "flag " + "".join(name[-1] for name in names).lower()
    return " ".join(names).lower()


def generate_word_noise(word: str, size: int) -> Tensor:
    """Return Gaussian noise seeded by `word`. It is the same in every model, so the prior's head applies to it."""
    return torch.randn(size, generator=torch.Generator().manual_seed(zlib.crc32(word.encode())))
