"""`UserError`, and messages whose parameter names each interface spells in its own way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Parameter:
    """A reference to a parameter of a public function inside a `Message`.

    Attributes:
        name: The Python keyword, such as `label_column`.
        value: The setting that the message refers to, as in `split='random'`. None for the name alone.
    """

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Message(str):
    """Text that refers to parameters. As a `str` it spells them as Python keywords.

    `template` is a string literal for `str.format`. Everything variable goes into `arguments`, so text
    from a user's file is never interpreted. An argument may be a `Parameter` or another `Message`.
    """

    template: str
    arguments: tuple[object, ...]

    def __new__(cls, template: str, /, *arguments: object) -> Self:
        """Format `template` with `arguments`, and keep both for `render_message`."""
        message = super().__new__(cls, template.format(*arguments))
        message.template, message.arguments = template, arguments
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.template, *self.arguments)

    @classmethod
    def from_items(cls, items: list[str] | list[Parameter] | list[Self], separator: str = " ") -> Self:
        """Join `items` with `separator`. Unlike `str.join`, this keeps their parameter references."""
        return cls(separator.join(["{}"] * len(items)), *items)


def render_message(message: str, format_parameter: Callable[[Parameter], str]) -> str:
    """Return `message` with each parameter spelled by `format_parameter`. A plain `str` is unchanged."""

    def render_argument(argument: object) -> object:
        if isinstance(argument, Parameter):
            return format_parameter(argument)
        return render_message(argument, format_parameter) if isinstance(argument, Message) else argument

    if not isinstance(message, Message):
        return message
    return message.template.format(*map(render_argument, message.arguments))


def get_parameters(message: object) -> list[Parameter]:
    """Return the parameters that `message` refers to, in order."""
    if isinstance(message, Message):
        return [parameter for argument in message.arguments for parameter in get_parameters(argument)]
    return [message] if isinstance(message, Parameter) else []


class UserError(ValueError):
    """An error that the caller can correct. `str(error)` is the cause followed by the hint.

    Args:
        cause: What is wrong, with the offending value.
        parameter: The keyword whose value is wrong or missing. Defaults to the first one that `cause`
            or `hint` refers to, or None if they refer to none.
        value: The offending value, if there is one.
        hint: How to correct the error.
    """

    def __init__(
        self, cause: str, *, parameter: str | None = None, value: object = None, hint: str | None = None
    ) -> None:
        super().__init__(cause)
        self.cause, self.value, self.hint = cause, value, hint
        self.parameter = parameter or next((item.name for item in get_parameters(self.message)), None)

    @property
    def message(self) -> Message:
        """The cause and the hint, for an interface to render."""
        return Message.from_items([self.cause, self.hint] if self.hint else [self.cause])

    def __str__(self) -> str:
        return str(self.message)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into a `UserError` that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"The module {error.name} is not installed.",
            value=error.name,
            hint=f"In the tweet-models checkout, run: pip install '.[{extra}]'",
        ) from error
