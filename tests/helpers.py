"""Test data generators and utilities shared by all test packages."""

import json
import os
import random
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.initialization.backbone import SMALL_BACKBONES

ROOT = Path(__file__).parent.parent
SHARED_DIRECTORY = ROOT.parent / "shared"
FORMAT_1_CLASSIFIER = ROOT / "tests/fixtures/format-1/classifier"
# This model's modeling file imports code files that current models do not have.
LEGACY_LM = ROOT / "tests/fixtures/format-2/pointer-lm"
requires_real_data = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="the real data sets are not beside the checkout"
)

GOOD_DRAFT = "Good news: come and see our new puppy photos this weekend 🎉"
BAD_DRAFT = "Reminder: here is our latest quarterly report. Please register."
MARKUP_TEXT = "<script>alert(1)</script> [bold]x[/bold] **y** [z](http://a.b) \x1b[31m"
# At the default of 2,000 allocations, garbage collection takes a sixth of the time to import the training code.
GC_THRESHOLD = 200_000
BLOCK_PACKAGE_IMPORT = "import sys; sys.modules['tweet_models'] = None\n"


def run_python(code, *arguments, exit_code=0, cwd=None, **environment):
    """Run `code` in a new interpreter, check its exit code, and return its standard output."""
    code = f"import gc; gc.set_threshold({GC_THRESHOLD})\n{textwrap.dedent(code)}"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    env = os.environ | {name: str(value) for name, value in environment.items()}
    process = subprocess.run(
        command, capture_output=True, text=True, env=env, cwd=cwd, stdin=subprocess.DEVNULL, timeout=300
    )
    assert process.returncode == exit_code, process.stderr[-3000:]
    return process.stdout


def generate_word_order_posts(count):
    """Yield posts whose `side` is the order of two distant words, which n-gram features cannot capture."""
    rng = random.Random(1)
    for post in generate_synthetic_posts(count):
        pair = rng.sample(["red", "blue"], 2)
        yield post | {"text": f"so so {pair[0]} so so {pair[1]} so so {post['text']}", "side": pair[0]}


def generate_distinct_posts(count):
    """Yield synthetic posts with random words appended, so that none are near-duplicates."""
    for post, words in zip(generate_synthetic_posts(count), generate_random_texts(count, word_count=5), strict=True):
        yield post | {"text": f"{post['text']} {words}"}


def generate_rated_posts(count=560):
    """Return the first `count` of 560 posts, with a regression target `stars` and multi-label `tags`."""
    rng = random.Random(2)
    return [
        post
        | {
            "stars": round(
                5_000 + 900 * ("puppy" in post["text"]) - 900 * ("report" in post["text"]) + rng.gauss(0, 50), 1
            ),
            "tags": [word for word in ("puppy", "report", "please") if word in post["text"].lower()],
        }
        for post in list(generate_distinct_posts(560))[:count]
    ]


def generate_random_texts(count, seed=0, *, word_count=10, vocabulary_size=1_500):
    """Return `count` texts of random three-syllable pseudo-words."""
    rng = random.Random(seed)
    syllables = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
    vocabulary = [
        "".join(syllables[(i * 7 // 60**position) % 60] for position in range(3)) for i in range(vocabulary_size)
    ]
    return [" ".join(rng.choices(vocabulary, k=word_count)) for _ in range(count)]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_backbone_spec(encoder):
    """Return the spec that truncates and prunes `encoder` as the `best` preset does."""
    return SMALL_BACKBONES.replace_model(str(encoder)).english


def edit_weights(directory, edit):
    """Rewrite the saved weights after `edit` has modified their tensors in place."""
    from safetensors.torch import save_file

    tensors = load_weights(directory)
    edit(tensors)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, directory / "new")
    (directory / "new").replace(directory / "model.safetensors")


def read_report(directory):
    return json.loads((directory / "report.json").read_text())


def load_weights(directory):
    from safetensors.torch import load_file

    return load_file(Path(directory) / "model.safetensors")


def has_same_weights(first, second, tolerance=0.0):
    first, second = load_weights(first), load_weights(second)
    return first.keys() == second.keys() and all((first[k] - second[k]).abs().max() <= tolerance for k in first)
