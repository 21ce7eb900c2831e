"""The entry point of the training scripts, which accept a training command's flags and all of `TrainingArguments`."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from transformers import HfArgumentParser, TrainingArguments
from transformers.hf_argparser import string_to_bool

from tweet_models.cli.commands import is_main_process, run_push
from tweet_models.cli.main import run_command
from tweet_models.cli.parser import Command, add_arguments, build_kwargs
from tweet_models.exceptions import Message, Parameter, UserError

# The fields of `TrainingArguments` that the script handles itself. Trainer must not get the Hub fields, because it
# would pickle the token into its checkpoints.
SCRIPT_FIELDS = {"seed", "push_to_hub", "hub_model_id", "hub_token", "hub_private_repo", "hub_revision"}


class _NoDefaultsParser(HfArgumentParser):
    """Omits absent flags from the parsed namespace, so that the preset supplies their values."""

    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
        return super().add_argument(*args, **kwargs | {"default": argparse.SUPPRESS})


def main(command: Command, argv: Sequence[str] | None = None) -> int:
    """Run a training command with the flags in `argv`, push the model if requested, and return the exit code."""
    args = _build_script_parser(command).parse_args(argv)
    values = vars(args)
    trainer_fields = {field.name for field in fields(TrainingArguments)} - SCRIPT_FIELDS
    training_args = {name: value for name, value in values.items() if name in trainer_fields}

    def train_and_push() -> None:
        is_public = _is_public_upload(args.public, values.get("hub_private_repo"))
        command(**build_kwargs(command, args), training_args=training_args)
        if values.get("push_to_hub") and is_main_process():
            repo_id = values.get("hub_model_id", Path(args.output).name)
            revision, token = values.get("hub_revision"), values.get("hub_token")
            run_push(
                args.output, repo_id, json=args.json, public=is_public, revision=revision, yes=args.yes, token=token
            )

    return run_command(train_and_push, can_resume=True)


def _build_script_parser(command: Command) -> argparse.ArgumentParser:
    """Return a parser with Trainer's flags and those of `command`, which take precedence if both have a flag."""
    trainer_parser = _NoDefaultsParser(TrainingArguments, add_help=False)
    parser = argparse.ArgumentParser(description=command.__doc__, parents=[trainer_parser], conflict_handler="resolve")
    add_arguments(parser, command)
    # One argument replaces both Trainer's `--output_dir` and the command's `--output`.
    output_flags = "-o", "--output", "--output_dir", "--output-dir"
    parser.add_argument(*output_flags, required=True, metavar="DIR", help="the directory to save the model in")
    parser.add_argument("--public", action="store_true", help="with --push_to_hub, make the model public")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before a public upload")
    # Trainer's definition of this flag requires a value.
    private_flags = "--hub_private_repo", "--hub-private-repo"
    parser.add_argument(*private_flags, nargs="?", const=True, type=string_to_bool, help="False means --public")
    return parser


def _is_public_upload(public: bool, hub_private_repo: bool | None) -> bool:
    if public and hub_private_repo:
        cause = Message("{} and {} contradict each other.", Parameter("public", True), Parameter("hub_private_repo"))
        raise UserError(cause, hint="Set only one of them.")
    return public or hub_private_repo is False
