"""Serialization of `LabelRule` with the keys of saved configs."""

import json
from dataclasses import fields

from tweet_models.data.label_rule import LabelRule, LabelRuleDict, TaskType

RULE = LabelRule(
    "column",
    labels=("cat", "dog"),
    threshold=2.5,
    column="tags",
    split_strategy="time",
    include_replies=False,
    recent_median_likes=40,
    trained_until=1_700_000_000,
    attachment_kinds=("photo",),
    has_attachment_metadata=True,
    task_type=TaskType.MULTI_LABEL,
    metric_name="clicks",
    is_rate=True,
    platform="X",
    length_limit=280,
)
SERIALIZED_RULE = {
    "kind": "column",
    "labels": ["cat", "dog"],
    "threshold": 2.5,
    "column": "tags",
    "split": "time",
    "replies": False,
    "recent_likes": 40,
    "trained_until": 1_700_000_000,
    "attachments": ["photo"],
    "tells_links": True,
    "label_type": "list",
    "measure": "clicks",
    "is_rate": True,
    "platform": "X",
    "length_limit": 280,
}


def test_rule_round_trips_through_json_with_saved_keys():
    assert all(getattr(RULE, field.name) != field.default for field in fields(LabelRule))
    assert json.dumps(RULE.to_dict()) == json.dumps(SERIALIZED_RULE)
    assert list(LabelRuleDict.__annotations__) == list(SERIALIZED_RULE)
    restored = LabelRule.from_dict(SERIALIZED_RULE)
    assert restored == RULE
    assert restored.task_type is TaskType.MULTI_LABEL


def test_missing_keys_take_field_defaults():
    assert LabelRule.from_dict({"kind": "relative"}) == LabelRule("relative")
