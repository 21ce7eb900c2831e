"""The fields of the training forms, and the rendering of library messages in terms of those fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tweet_models.app.jobs import TrainingTask
from tweet_models.arguments import DateOrder, get_literal_values
from tweet_models.exceptions import Message, Parameter, UserError, get_parameters, render_message

# The tasks that read likes, dates and authors. A language model reads only the text.
CLASSIFIER_TASKS: tuple[TrainingTask, ...] = ("classifier", "update")
# The buttons of a stopped job, by the parameter that each corresponds to.
BUTTON_LABELS = {"resume": "Resume", "overwrite": "Clear"}
# The template of `UserError.message` for an error that has a hint.
CAUSE_AND_HINT_TEMPLATE = "{} {}"

# Each table maps the values of a <select> to their labels. The empty value leaves the option at its default.
AUTOMATIC = {"": "Automatic"}
AUTOMATIC_OR_NONE = AUTOMATIC | {"none": "There is none"}
DATE_ORDERS = AUTOMATIC | {order: order.replace("-", " ").capitalize() for order in get_literal_values(DateOrder)}
LABEL_TYPES = AUTOMATIC | {"classes": "One class", "number": "A number", "list": "A list of labels"}
SPLIT_STRATEGIES = AUTOMATIC | {"time": "The newest", "random": "A random draw"}
CLASSIFIER_PRESETS = {"best": "best: the usual choice", "max": "max: most accurate, slow", "fast": "fast: no download"}
LM_PRESETS = {
    "best": "best",
    "max": "max: most accurate, slow",
    "paper": "paper: Bengio et al.'s network",
    "toy": "toy: for a few lines",
}


@dataclass(frozen=True)
class FormField:
    """The form control that sets one keyword of the training functions."""

    name: str  # The keyword
    label: str
    widget: Literal["column", "select", "number", "text", "checkbox"]  # "column" also lists the upload's columns.
    section: Literal["columns", "labels", "more", "main"]
    tasks: tuple[TrainingTask, ...] = ("classifier",)
    choices: Mapping[str, str] = field(default_factory=lambda: AUTOMATIC)
    help_text: str = ""
    checked_value: bool = True  # The keyword's value when a checkbox is checked
    number_type: type[int] | type[float] = int

    def parse_value(self, text: str) -> str | float | bool:
        """Convert the submitted, non-empty `text` to the keyword's value."""
        if self.widget == "checkbox":
            return self.checked_value
        if self.widget != "number":
            return text
        try:
            return self.number_type(text)
        except ValueError:
            expected = "an integer" if self.number_type is int else "a number"
            cause = Message("{} must be {}, got {!r}.", Parameter(self.name), expected, text)
            raise UserError(cause, value=text) from None

    def format_setting(self, value: object) -> str:
        """Return the field's label in quotes, with the label of `value` unless that is None."""
        if self.widget == "checkbox":
            return f"“{self.label}”" if value in (None, self.checked_value) else f"“{self.label}” unchecked"
        if value is None:
            return f"“{self.label}”"
        # A preset's label has a description after a colon, which a sentence does not need.
        choice_label = self.choices.get(str(value), "").partition(":")[0]
        return f"“{self.label}: {choice_label or value}”"


TEXT_COLUMN_FIELD = FormField("text_column", "Text column", "column", "columns", (*CLASSIFIER_TASKS, "lm"))
FORM_FIELDS = (
    TEXT_COLUMN_FIELD,
    FormField("likes_column", "Likes column", "column", "columns", CLASSIFIER_TASKS),
    FormField("date_column", "Date column", "column", "columns", CLASSIFIER_TASKS, AUTOMATIC_OR_NONE),
    FormField("date_order", "Date order", "select", "columns", CLASSIFIER_TASKS, DATE_ORDERS),
    FormField("author_column", "Author column", "column", "columns", CLASSIFIER_TASKS, AUTOMATIC_OR_NONE),
    FormField("label_column", "Label column", "column", "labels", choices={"": "None: learn from likes"}),
    FormField("label_type", "Type of label", "select", "labels", choices=LABEL_TYPES),
    FormField(
        "threshold", "Likes to beat", "number", "labels", help_text="A post with more is good.", number_type=float
    ),
    FormField("split", "Held-out posts", "select", "labels", choices=SPLIT_STRATEGIES),
    FormField("relative", "Rank against the same period", "checkbox", "labels"),
    FormField("pairs", "A/B results", "checkbox", "labels", help_text="Two texts and the winner in each row."),
    FormField("replies", "Leave out replies", "checkbox", "labels", checked_value=False),
    FormField("preset", "Preset", "select", "main", choices=CLASSIFIER_PRESETS),
    FormField("preset", "Preset", "select", "main", ("update",), {"": "The old model's"} | CLASSIFIER_PRESETS),
    FormField("preset", "Preset", "select", "main", ("lm",), LM_PRESETS),
    FormField(
        "time_zone", "Time zone", "text", "more", CLASSIFIER_TASKS, help_text="For the report: Europe/Berlin, say."
    ),
    FormField(
        "init_from", "Encoder", "text", "more", CLASSIFIER_TASKS, help_text="A Hub id or a folder, to start from."
    ),
    FormField("allow_other_account", "Allow another account", "checkbox", "more", ("update",)),
    FormField("seed", "Seed", "number", "more", ("classifier", "lm")),
)


def get_form_fields(task: TrainingTask) -> dict[str, FormField]:
    """Return the fields of the form for `task` by name, in display order."""
    return {form_field.name: form_field for form_field in FORM_FIELDS if task in form_field.tasks}


def parse_options(form: Mapping[str, str], task: TrainingTask) -> dict[str, Any]:
    """Convert a submitted form to keyword arguments of the training function. Blank fields are omitted."""
    fields = get_form_fields(task)
    return {name: fields[name].parse_value(form[name]) for name in fields if form.get(name, "").strip()}


def get_field_names(message: str, task: TrainingTask) -> list[str]:
    """Return the names of the form's fields that `message` refers to, without duplicates."""
    names = dict.fromkeys(parameter.name for parameter in get_parameters(message))
    return [name for name in names if name in get_form_fields(task)]


def format_message(message: str, task: TrainingTask) -> str:
    """Spell each parameter in `message` as the label of its button, or of its field in the form for `task`."""
    fields = get_form_fields(task)

    def format_parameter(parameter: Parameter) -> str:
        if parameter.name in fields:
            return fields[parameter.name].format_setting(parameter.value)
        if parameter.name in BUTTON_LABELS:
            return f"“{BUTTON_LABELS[parameter.name]}”"
        return f"the {parameter.name.replace('_', ' ')} setting"

    return render_message(_replace_unusable_hints(message, task), format_parameter)


def _replace_unusable_hints(message: Any, task: TrainingTask) -> Any:
    """Remove each hint that refers to a parameter which the page cannot set, also in nested messages.

    If such a hint refers to fields of the form as well, a list of those fields replaces it.
    """
    if not isinstance(message, Message):
        return message
    arguments = [_replace_unusable_hints(argument, task) for argument in message.arguments]
    if message.template == CAUSE_AND_HINT_TEMPLATE and isinstance(arguments[1], Message):
        cause, hint = arguments
        settable_names = get_form_fields(task).keys() | BUTTON_LABELS.keys()
        if any(parameter.name not in settable_names for parameter in get_parameters(hint)):
            parameters = [Parameter(name) for name in get_field_names(hint, task)]
            return Message("{} Check {}.", cause, Message.from_items(parameters, " and ")) if parameters else cause
    return Message(message.template, *arguments)
