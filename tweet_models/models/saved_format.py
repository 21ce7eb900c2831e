"""The version of the saved format, and the migrations of `config.json` from older versions.

Both config classes call `migrate`, so `pipeline` and the `Auto` classes apply every migration. Code that opens a
model directory without torch, such as ONNX scoring, calls it too, so this module imports only the standard library.
"""

import math
from collections.abc import Callable
from typing import Any

# The parsed contents of a `config.json`.
ConfigDict = dict[str, Any]

FORMAT_VERSION = 3
# The win probability at which format 1 defined its margin, 60%, as log-odds.
FORMAT_1_WIN_LOG_ODDS = math.log(0.6 / 0.4)


def _migrate_from_format_1(config: ConfigDict) -> ConfigDict:
    """Convert the margin to Bradley-Terry scales, and add the frequency cutoffs that the architecture implies.

    Format 1 stores `margin`, the difference in log-odds at which a draft wins 60% of the time. Its
    release did not exclude direct messages from training.
    """
    config = config | {"may_contain_private_posts": True}
    if not (skill := config.get("skill")):
        return config
    # The scale is capped at 1: however small the margin, a win is never more certain than the calibrated odds.
    scale = None if skill["margin"] is None else FORMAT_1_WIN_LOG_ODDS / max(skill["margin"], FORMAT_1_WIN_LOG_ODDS)
    label_count = len(config.get("id2label") or range(2))
    return config | {
        "skill": {"beats_chance": skill["beats_chance"], "auc": skill["auc"], "win_slopes": [scale] * label_count},
        "min_word_uses": 2 if config.get("direct_connections", True) else 1,
        "min_bigram_posts": 2,
    }


def _migrate_from_format_2(config: ConfigDict) -> ConfigDict:
    """Mark an export or a descendant of a format 1 classifier, which format 2 reveals only by its bigram cutoff."""
    return config | {"may_contain_private_posts": True} if config.get("min_bigram_posts") == 2 else config


# Maps each older format version to the function that converts its config to the next version.
MIGRATIONS: dict[int, Callable[[ConfigDict], ConfigDict]] = {1: _migrate_from_format_1, 2: _migrate_from_format_2}


def get_format_version(config: ConfigDict) -> int:
    """Return the format version of `config`, which is 1 if the field is absent."""
    return config.get("format_version", 1)


def migrate(config: ConfigDict) -> ConfigDict:
    """Convert `config` to `FORMAT_VERSION`. A newer config is returned unchanged, and `check_version` rejects it."""
    for version in range(get_format_version(config), FORMAT_VERSION):
        config = MIGRATIONS[version](config) | {"format_version": version + 1}
    return config


def check_version(version: int) -> None:
    """Raise `ValueError` if `version` is newer than `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved by a newer tweet-models: format_version is {version}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade the package to load it."
        )
