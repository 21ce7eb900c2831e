"""The package's public names: their lazy import, their types and their options."""

import subprocess
import sys
from dataclasses import fields
from graphlib import TopologicalSorter
from inspect import Signature, isfunction, ismethod, signature
from typing import get_args

import grimp
import pytest

import tweet_models
from tests.helpers import run_python
from tweet_models import arguments
from tweet_models.cli.parser import build_parser
from tweet_models.training.classifier.presets import CLASSIFIER_PRESETS
from tweet_models.training.nnlm.presets import NNLM_PRESETS

CLIENT_PROGRAM = """
from typing import assert_type

import tweet_models
from tweet_models import TweetScorer, TweetWriter, train_classifier, train_nnlm

scorer = TweetScorer.from_pretrained("m")
assert_type(scorer.predict("a")[0]["label"], str)
assert_type(scorer.compare(["a", "b"])["drafts"][0]["chance"], float)
assert_type(scorer.explain("a")["words"][0]["start"], int)
assert_type(TweetWriter.from_pretrained("m").suggest("a")[0]["probability"], float)
assert_type(train_classifier("a.csv", "m", preset="fast")["fit_seconds"], float)
assert_type(train_nnlm(["a.csv"], "m", dim=8)["model"]["window"], int)
assert_type(tweet_models.inspect_tweets("a.csv", replies=False)["records"], int)
advisor = tweet_models.TweetAdvisor.from_pretrained("m")
assert_type(advisor.improve("a")["rewrites"][0]["win_chance"], float)
assert_type(tweet_models.update_classifier("m", "a.csv", "n", preset="fast")["added"], int)
assert_type(tweet_models.GenerateOptions().temperature, float)
assert_type(tweet_models.__version__, str)

# Each line below must be a type error, or `warn_unused_ignores` reports its comment.
scorer.predict("a")[0]["lable"]  # type: ignore[typeddict-item]
train_classifier("a.csv", "m", preset="paper")  # type: ignore[arg-type]
train_classifier("a.csv", "m", treshold=3)  # type: ignore[call-arg]
train_nnlm("a.csv", "m")["baselines"]  # type: ignore[typeddict-item]
tweet_models.no_such_name  # type: ignore[attr-defined]
"""
# Third-party imports are skipped, because their types are not under test and analyzing them takes a minute.
MYPY_INI = """
[mypy]
warn_unused_ignores = true
follow_imports = skip
[mypy-tweet_models.*]
follow_imports = silent
"""


@pytest.mark.slow
def test_client_program_passes_type_check(tmp_path):
    (tmp_path / "program.py").write_text(CLIENT_PROGRAM)
    (tmp_path / "mypy.ini").write_text(MYPY_INI)
    process = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize("name", tweet_models.__all__)
def test_public_signatures_are_introspectable(name):
    """`signature` evaluates annotations, so a name imported only under `TYPE_CHECKING` must be quoted."""
    public_object = getattr(tweet_models, name)
    attributes = [getattr(public_object, key) for key in vars(public_object) if not key.startswith("_")]
    functions = [item for item in (public_object, *attributes) if isfunction(item) or ismethod(item)]
    assert all(isinstance(signature(function), Signature) for function in functions)


def test_names_declared_in_stub_are_importable():
    namespace = {}
    exec("from tweet_models import *", namespace)
    assert {"TweetScorer", "train_classifier", "ClassifierOptions"} <= set(tweet_models.__all__)
    assert [namespace[name].__name__ for name in tweet_models.__all__] == tweet_models.__all__
    assert set(dir(tweet_models)) == {*tweet_models.__all__, "__version__"}
    assert not hasattr(tweet_models, "no_such_name")


@pytest.mark.parametrize("name", [name for name in tweet_models.__all__ if name.endswith("Options")])
def test_public_options_document_every_field(name):
    """A field is described in the class's docstring, or else named there and described in a public base class."""
    options_class = getattr(tweet_models, name)
    public_docstrings = "".join(base.__doc__ for base in options_class.__mro__ if base.__name__ in tweet_models.__all__)
    for field in fields(options_class):
        assert f"    {field.name}: " in public_docstrings
        assert f"    {field.name}: " in options_class.__doc__ or f"`{field.name}`" in options_class.__doc__


@pytest.mark.parametrize(
    ("options_class", "parameter", "value", "expected_message"),
    [
        (arguments.GenerateOptions, "count", 0, "count must be between 1 and 10000, got 0."),
        (arguments.DataOptions, "split", "newest", "split must be one of time, random, got 'newest'."),
        (arguments.DataOptions, "seed", -1, "seed must be between 0 and 4294967295, got -1."),
        (arguments.DataOptions, "threshold", float("inf"), "threshold must be a finite number, got inf."),
        (arguments.ClassifierOptions, "time_zone", "Mars", "There is no time zone called 'Mars'. Set time_zone to"),
    ],
)
def test_invalid_option_error_has_parameter_and_value(options_class, parameter, value, expected_message):
    with pytest.raises(tweet_models.UserError) as error_info:
        options_class(**{parameter: value})
    assert str(error_info.value).startswith(expected_message)
    assert (error_info.value.parameter, error_info.value.value) == (parameter, value)


@pytest.mark.parametrize("prefix", ["Read", "Data", "Classifier", "Update", "LanguageModel"])
def test_kwargs_types_match_options_fields(prefix):
    field_types = {field.name: get_args(field.type)[0] for field in fields(getattr(arguments, f"{prefix}Options"))}
    assert getattr(arguments, f"{prefix}Kwargs").__annotations__ == field_types


def test_preset_names_match_preset_tables():
    assert tuple(CLASSIFIER_PRESETS) == get_args(arguments.ClassifierPresetName)
    assert tuple(NNLM_PRESETS) == get_args(arguments.NNLMPresetName)


@pytest.mark.parametrize("name", ["suggest", "generate", "neighbors"])
def test_command_defaults_match_method_defaults(name):
    parsed_values = vars(build_parser().parse_args(["lm", name, "model", "text"]))
    parameters = signature(getattr(tweet_models.TweetWriter, name)).parameters
    defaults = {key: parameters[key].default for key in parameters.keys() & parsed_values.keys() - {"text", "word"}}
    assert "count" in defaults
    assert {key: parsed_values[key] for key in defaults} == defaults


def test_help_imports_no_heavy_dependency():
    code = """
        import sys
        import tweet_models
        from tweet_models.cli.main import build_parser
        build_parser().format_help()
        dir(tweet_models)
        print(sorted({"numpy", "pyarrow", "tokenizers", "torch", "jinja2"} & set(sys.modules)))
    """
    assert run_python(code) == "[]\n"


def test_module_imports_have_no_cycle():
    """The graph includes imports inside functions and those for type checkers."""
    graph = grimp.build_graph("tweet_models", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # A cycle raises CycleError.
