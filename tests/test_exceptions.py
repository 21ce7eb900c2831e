"""`UserError`, `Message`, and the rule that only an interface spells a parameter."""

import ast
import copy
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ROOT
from tweet_models import UserError
from tweet_models.exceptions import Message, Parameter, get_parameters, render_message

PACKAGE = ROOT / "tweet_models"


def make_error():
    hint = Message("Set {}, or use {}.", Parameter("label_column"), Parameter("split", "random"))
    return UserError("a.csv has no column 'x'.", value="x", hint=hint)


def iter_nodes(node_type, excluded_package=None):
    for path in sorted(PACKAGE.rglob("*.py")):
        if path.relative_to(PACKAGE).parts[0] != excluded_package:
            tree = ast.parse(path.read_text(encoding="utf-8"))
            yield from ((path.name, node) for node in ast.walk(tree) if isinstance(node, node_type))


def test_error_exposes_parameter_value_and_hint():
    error = make_error()
    assert (error.parameter, error.value) == ("label_column", "x")
    assert error.hint == "Set label_column, or use split='random'."
    assert str(error) == "a.csv has no column 'x'. Set label_column, or use split='random'."


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))])
def test_error_keeps_its_fields_when_copied(duplicate):
    error = duplicate(make_error())
    assert (error.parameter, error.value, str(error)) == ("label_column", "x", str(make_error()))
    assert get_parameters(error.message) == [Parameter("label_column"), Parameter("split", "random")]


@given(st.text(alphabet="{}0%s-`label_column "))
def test_rendering_leaves_user_text_unchanged(user_text):
    error = UserError(user_text, hint=Message("{} {}", user_text, Parameter("seed")))
    assert render_message(error.message, lambda parameter: parameter.name.upper()) == f"{user_text} {user_text} SEED"


def test_only_the_command_line_spells_flags():
    flag_pattern = re.compile(r"(?<![\w-])--[a-z]")
    docstrings = {node.value.value for _, node in iter_nodes(ast.Expr) if isinstance(node.value, ast.Constant)}
    strings = [(name, node.value) for name, node in iter_nodes(ast.Constant, "cli") if isinstance(node.value, str)]
    assert [(name, text) for name, text in strings if text not in docstrings and flag_pattern.search(text)] == []


def test_message_templates_are_literals_with_one_field_per_argument():
    calls = [(name, call) for name, call in iter_nodes(ast.Call) if ast.unparse(call.func) == "Message"]
    assert len(calls) > 20
    for name, call in calls:
        template, *arguments = call.args
        if ast.unparse(template).endswith(".template"):  # A copy of another message.
            continue
        assert isinstance(template, ast.Constant), (name, call.lineno)
        if not any(isinstance(argument, ast.Starred) for argument in arguments):
            fields = re.findall(r"\{(\d*)[^{}]*\}", template.value)
            assert len(set(fields) - {""}) + fields.count("") == len(arguments), (name, call.lineno)
