"""Paraphrase drafts with a chat model that runs locally, without executing code from its repository."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import regex
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from tweet_models.arguments import DeviceName, PathLike
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.tokenization.lexicon import LINK_OR_ATTACHMENT
from tweet_models.utils.devices import resolve_device, use_random_seed
from tweet_models.utils.hub import HUB_ID_PATTERN, describe_hub_error, resolve_model_path
from tweet_models.utils.runtime import suppress_transformers_output

TOKENIZER_FILE_PATTERNS = ("*.json", "*.jinja", "merges.txt", "*.model")
WEIGHT_FILE_PATTERNS = ("model*.safetensors",)
PARAPHRASE_COUNT = 16  # the number of sampled paraphrases per draft
MAX_EXAMPLE_CHARACTERS = 500
INSTRUCTION = (
    "You edit social media posts. Reword the user's post so that it reads better, in its own language. "
    "Keep every fact, name, number, @handle and #hashtag, its tone and most of its words. Add nothing. "
    "Answer with the post alone."
)
# Few-shot input and output pairs. A small model follows an example better than an instruction.
DEMONSTRATIONS = {
    "There is a talk about bees by Dr Lee at the library on Friday, and it is free.": (
        "Dr Lee talks about bees at the library on Friday. It's free."
    ),
    "Reminder: we need help in order to paint 12 benches, so please come to #Hall3.": (
        "We need help to paint 12 benches. Please come to #Hall3."
    ),
}
# Trailing links are removed from the prompt and appended to each output, because a model would misspell them.
TRAILING_LINKS_PATTERN = regex.compile(rf"(?:\s*(?:{LINK_OR_ATTACHMENT.pattern}))*\s*\Z")


class ChatModel:
    """An instruction-tuned language model that proposes paraphrases for `TweetAdvisor.improve`.

    Args:
        model: A causal language model.
        tokenizer: Its tokenizer, which must have a chat template.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model, self.tokenizer = model, tokenizer

    @classmethod
    @suppress_transformers_output()
    def from_pretrained(cls, location: PathLike, *, device: DeviceName = "auto") -> Self:
        """Load a chat model. Its weights are downloaded only if its tokenizer has a chat template.

        Args:
            location: A local directory or a Hub id.
            device: The device to generate on.

        Returns:
            The loaded model.

        Raises:
            UserError: The model does not exist, has no chat template or safetensors weights, or needs custom code.
        """
        hint = Message(
            "Set {} to the directory or Hub id of an instruction-tuned model with safetensors weights and no "
            "custom code.",
            Parameter("writer"),
        )
        if not (Path(location).expanduser().is_dir() or HUB_ID_PATTERN.fullmatch(str(location))):
            raise UserError(f"There is no writer at {location}.", value=location, hint=hint)
        try:
            directory = resolve_model_path(location, TOKENIZER_FILE_PATTERNS)
            tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
            if not tokenizer.chat_template:
                raise UserError(f"{location} has no chat template.", value=location, hint=hint)
            directory = resolve_model_path(location, WEIGHT_FILE_PATTERNS)
            model = AutoModelForCausalLM.from_pretrained(
                directory, trust_remote_code=False, use_safetensors=True, disable_mmap=True
            )
        except UserError:
            raise
        except Exception as error:  # The errors of transformers and the Hub client have no common base class.
            reason, access_hint = describe_hub_error(error, str(location))
            cause = f"The writer {location} can't be loaded ({reason})."
            raise UserError(cause, value=location, hint=access_hint or hint) from error
        return cls(model.to(resolve_device(device)), tokenizer)

    def generate_paraphrases(self, draft: str, examples: Sequence[str]) -> list[str]:
        """Sample paraphrases with a fixed seed, leaving the global random state unchanged.

        Args:
            draft: The text to paraphrase.
            examples: Successful posts of the account, whose style the model is asked to follow.

        Returns:
            The distinct paraphrases, each ending with the trailing links of `draft`.
        """
        body = TRAILING_LINKS_PATTERN.sub("", draft)
        inputs = self.tokenizer.apply_chat_template(
            _build_messages(body, examples),
            add_generation_prompt=True,
            enable_thinking=False,
            return_dict=True,
            return_tensors="pt",
        ).to(self.model.device)
        with use_random_seed(0, self.model.device), suppress_transformers_output():
            output_ids = self.model.generate(
                **inputs,
                do_sample=True,
                temperature=0.7,
                top_p=0.95,
                num_return_sequences=PARAPHRASE_COUNT,
                max_new_tokens=int(1.3 * len(self.tokenizer.encode(body))) + 8,
            )
        prompt_length, trailing_links = inputs["input_ids"].shape[1], draft[len(body) :]
        completions = self.tokenizer.batch_decode(output_ids[:, prompt_length:], skip_special_tokens=True)
        return list(dict.fromkeys(_strip_added_quotes(text.strip(), body) + trailing_links for text in completions))


def _build_messages(draft: str, examples: Sequence[str]) -> list[dict[str, str]]:
    """Build the chat. The instruction is in the first user message, as some templates reject a system role."""
    bullets = "".join(f"- {LINK_OR_ATTACHMENT.sub('', text).strip()[:MAX_EXAMPLE_CHARACTERS]}\n" for text in examples)
    style = f"\nThese did well on the account. Take their style, but not their facts:\n{bullets}" if bullets else ""
    messages = []
    for post, paraphrase in DEMONSTRATIONS.items():
        messages += [{"role": "user", "content": f"Reword: {post}"}, {"role": "assistant", "content": paraphrase}]
    messages[0]["content"] = f"{INSTRUCTION}{style}\n\n{messages[0]['content']}"
    return [*messages, {"role": "user", "content": f"Reword: {draft}"}]


def _strip_added_quotes(completion: str, draft: str) -> str:
    """Remove the quotation marks around `completion`, unless `draft` has quotation marks itself."""
    return completion if '"' in draft else completion.strip('"')
