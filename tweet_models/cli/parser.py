"""Builds the argparse parser from the command functions' signatures, and maps parsed values back to them.

A parameter is exposed if its annotation has `Help` metadata. A keyword-only parameter becomes a flag, and any other
a positional argument. A parameter whose type is an `Options` subclass expands to that class's fields.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, isclass, signature
from typing import Any, get_args, get_origin

from tweet_models import __version__
from tweet_models.arguments import Help, Options, get_literal_values
from tweet_models.cli import commands, lm_commands

Command = Callable[..., None]

# Maps each command's name on the command line to its function, in the order of `--help`.
COMMANDS: dict[str, Command] = {
    "inspect": commands.run_inspect,
    "train": commands.run_train,
    "evaluate": commands.run_evaluate,
    "predict": commands.run_predict,
    "compare": commands.run_compare,
    "explain": commands.run_explain,
    "similar": commands.run_similar,
    "insights": commands.run_insights,
    "improve": commands.run_improve,
    "update": commands.run_update,
    "app": commands.run_app,
    "export": commands.run_export,
    "save": commands.run_save,
    "push": commands.run_push,
}
LM_COMMANDS: dict[str, Command] = {
    "train": lm_commands.run_train,
    "perplexity": lm_commands.run_perplexity,
    "suggest": lm_commands.run_suggest,
    "generate": lm_commands.run_generate,
    "neighbors": lm_commands.run_neighbors,
    "vectors": lm_commands.run_vectors,
}


class _IntermixedParser(argparse.ArgumentParser):
    """A parser whose commands accept flags between positional arguments, such as DIR and an optional TEXT."""

    # Some Python releases implement intermixed parsing by calling `parse_known_args` again.
    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Intermixed parsing does not support subparsers, and it drops the `--` that protects a leading dash.
        if not self.get_default("command") or "--" in args or self._is_parsing:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `tweet-models`. It stores the selected command's function as `command`."""
    description = "Learn from your own posts which draft will do better."
    parser = _IntermixedParser(prog="tweet-models", description=description)
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    _add_commands(subparsers.add_parser, COMMANDS)
    lm_parser = subparsers.add_parser("lm", help="Train and use the neural language model.")
    _add_commands(lm_parser.add_subparsers(metavar="COMMAND", required=True).add_parser, LM_COMMANDS)
    return parser


def _add_commands(add_parser: Callable[..., argparse.ArgumentParser], functions: Mapping[str, Command]) -> None:
    """Create one subparser per command with `add_parser`."""
    for name, function in functions.items():
        command_parser = add_parser(name, help=function.__doc__, description=function.__doc__)
        command_parser.set_defaults(command=function)
        add_arguments(command_parser, function)


def add_arguments(parser: argparse.ArgumentParser, function: Callable[..., object]) -> None:
    """Add an argument to `parser` for each exposed parameter of `function`."""
    for parameter in signature(function).parameters.values():
        if _is_options_parameter(parameter):
            add_arguments(parser, parameter.annotation)
        elif metadata := _get_help_metadata(parameter):
            _add_argument(parser, parameter, metadata)


def build_kwargs(function: Callable[..., object], args: argparse.Namespace) -> dict[str, object]:
    """Return the keyword arguments for `function` from parsed `args`, with `Options` objects constructed."""
    kwargs = {}
    for name, parameter in signature(function).parameters.items():
        if _is_options_parameter(parameter):
            kwargs[name] = parameter.annotation(**build_kwargs(parameter.annotation, args))
        elif _get_help_metadata(parameter):
            kwargs[name] = getattr(args, name)
    return kwargs


def _is_options_parameter(parameter: Parameter) -> bool:
    return isclass(parameter.annotation) and issubclass(parameter.annotation, Options)


def _get_help_metadata(parameter: Parameter) -> Help | None:
    return next((item for item in get_args(parameter.annotation) if isinstance(item, Help)), None)


def _add_argument(parser: argparse.ArgumentParser, parameter: Parameter, metadata: Help) -> None:
    """Add the flag or positional argument that corresponds to one parameter."""
    value_type, name = get_args(parameter.annotation)[0], parameter.name
    flag_name = name.replace("_", "-")
    if value_type is bool:
        flag, action = (f"--no-{flag_name}", "store_false") if parameter.default else (f"--{flag_name}", "store_true")
        parser.add_argument(*filter(None, [metadata.short_flag, flag]), dest=name, action=action, help=metadata.text)
        return

    is_required = parameter.default is Parameter.empty
    default = None if is_required else parameter.default
    shows_default = default not in (None, "", ())
    settings: dict[str, Any] = {
        "type": _parse_positive_int if metadata.is_positive else _get_scalar_type(value_type),
        "choices": get_literal_values(value_type) or None,
        "default": default,
        "metavar": metadata.metavar,
        "help": f"{metadata.text} (default: %(default)s)" if shows_default else metadata.text,
    }
    if parameter.kind is Parameter.KEYWORD_ONLY:
        parser.add_argument(*filter(None, [metadata.short_flag, f"--{flag_name}"]), required=is_required, **settings)
    elif get_origin(value_type) is Sequence:
        parser.add_argument(name, nargs="+" if is_required else "*", **settings)
    else:
        parser.add_argument(name, nargs=None if is_required else "?", **settings)


def _get_scalar_type(annotation: object) -> type:
    """Return `int` or `float` if `annotation` is that type or a union with it, and otherwise `str`."""
    return next((scalar for scalar in (int, float) if scalar in (annotation, *get_args(annotation))), str)


def _parse_positive_int(text: str) -> int:
    with suppress(ValueError):
        if (value := int(text)) >= 1:
            return value
    raise argparse.ArgumentTypeError(f"must be an integer of at least 1, got {text!r}")
