"""Form parsing, and the rendering of structured messages with the labels of form fields."""

import pytest

from tweet_models.app.forms import FORM_FIELDS, format_message, get_field_names, get_form_fields, parse_options
from tweet_models.arguments import ClassifierKwargs, DataKwargs, LanguageModelKwargs, UpdateKwargs
from tweet_models.exceptions import Message, Parameter, UserError

KEYWORDS_BY_TASK = {"classifier": ClassifierKwargs, "update": UpdateKwargs, "lm": LanguageModelKwargs}


def test_every_data_option_has_a_field_and_every_field_is_a_keyword():
    assert set(DataKwargs.__annotations__) <= {field.name for field in FORM_FIELDS}
    for task, keywords in KEYWORDS_BY_TASK.items():
        assert set(get_form_fields(task)) <= set(keywords.__annotations__)


def test_parse_options_converts_values_and_omits_blank_fields():
    form = {"threshold": "1.5", "seed": "3", "replies": "on", "pairs": "on", "text_column": " ", "name": "mine"}
    assert parse_options(form, "classifier") == {"threshold": 1.5, "seed": 3, "replies": False, "pairs": True}
    assert parse_options(form, "lm") == {"seed": 3}


def test_invalid_number_names_and_marks_its_field():
    with pytest.raises(UserError) as error_info:
        parse_options({"seed": "1.5"}, "classifier")
    assert format_message(error_info.value.message, "classifier") == "“Seed” must be an integer, got '1.5'."
    assert get_field_names(error_info.value.message, "classifier") == ["seed"]


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("likes_column"), "“Likes column”"),
        (Parameter("split", "random"), "“Held-out posts: A random draw”"),
        (Parameter("date_column", "none"), "“Date column: There is none”"),
        (Parameter("preset", "fast"), "“Preset: fast”"),
        (Parameter("threshold", 10), "“Likes to beat: 10”"),
        (Parameter("pairs", True), "“A/B results”"),
        (Parameter("replies", False), "“Leave out replies”"),
        (Parameter("replies", True), "“Leave out replies” unchecked"),
        (Parameter("resume", True), "“Resume”"),
        (Parameter("overwrite", True), "“Clear”"),
    ],
)
def test_parameter_is_rendered_as_its_label(parameter, expected):
    error = UserError("It failed.", hint=Message("Use {}.", parameter))
    assert format_message(error.message, "classifier") == f"It failed. Use {expected}."


def test_hint_without_a_field_is_dropped_also_when_nested():
    error = UserError(Message("It has {:,} rows.", 1_000), hint=Message("Remove {}.", Parameter("prior", False)))
    assert format_message(error.message, "classifier") == "It has 1,000 rows."
    wrapped_error = UserError(Message("In {!r}: {}", "a.csv", error.message), hint="Use another file.")
    assert format_message(wrapped_error.message, "classifier") == "In 'a.csv': It has 1,000 rows. Use another file."


def test_hint_is_reduced_to_the_fields_of_the_current_form():
    hint = Message("Set {}, or use {}.", Parameter("date_column"), Parameter("split", "random"))
    message = UserError("No dates.", hint=hint).message
    assert get_field_names(message, "classifier") == ["date_column", "split"]
    assert get_field_names(message, "update") == ["date_column"]
    assert format_message(message, "update") == "No dates. Check “Date column”."
    assert format_message(message, "lm") == "No dates."


@pytest.mark.parametrize("task", KEYWORDS_BY_TASK)
def test_no_training_keyword_is_rendered_as_python_or_as_a_flag(task):
    for name in {name for keywords in KEYWORDS_BY_TASK.values() for name in keywords.__annotations__}:
        parameter = Parameter(name, "x")
        error = UserError(Message("{} is invalid.", parameter), hint=Message("Change {}.", parameter))
        text = format_message(error.message, task)
        assert not any(syntax in text for syntax in ("_", "=", "--")), text


def test_user_text_that_resembles_a_flag_or_a_template_is_unchanged():
    text = "a--seed.csv has no column '--pairs' or {label_column}."
    for message in (text, UserError(text).message, Message("{}", text)):
        assert format_message(message, "classifier") == text
        assert get_field_names(message, "classifier") == []
