"""Scoring whole files: text column detection, blank rows, and the output formats."""

import csv
import json

import pytest

from tests.exports import DRAFTS, build_csv, to_jsonl, write_file
from tests.helpers import GOOD_DRAFT
from tweet_models import UserError, score_file
from tweet_models.data.readers import csv_reader, json_reader


def score_to_csv_rows(scorer, input_path):
    output_path = input_path.with_name("out.csv")
    score_file(scorer, input_path, output_path)
    with output_path.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.txt", "Hello all\n\nGood night\n"),
        ("a.csv", "text\nHello all\n\nGood night\n"),
        ("a.csv", "text,n\nHello,1\n ,2\nBye,3\n"),
    ],
)
def test_blank_row_has_empty_prediction_columns(scorer, tmp_path, file_name, content):
    rows = score_to_csv_rows(scorer, write_file(tmp_path, content, file_name))
    assert [bool(row["label"]) for row in rows] == [True, False, True]
    assert (rows[1]["probability_bad"], rows[1]["probability_good"]) == ("", "")


def test_predict_command_logs_text_column(run_cli, classifier_directory, tmp_path, caplog):
    path = write_file(tmp_path, build_csv({"Draft": ["v1", "v2", "v3"], "Copy": [DRAFTS[0], "", DRAFTS[1]]}))
    output_lines = run_cli("predict", classifier_directory, "--input", path, "--json").splitlines()
    rows = [json.loads(line) for line in output_lines if line[0] == "{"]
    assert [(row["text"], row["label"] is None) for row in rows] == [(DRAFTS[0], False), ("", True), (DRAFTS[1], False)]
    assert "the column 'Copy' is scored" in caplog.text


def test_first_batch_determines_text_column_of_whole_file(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 100)
    path = write_file(tmp_path, build_csv({"Wording": DRAFTS + ["Hi"] * 9, "Remarks": [""] * 6 + DRAFTS + DRAFTS[:3]}))
    score_file(scorer, path, tmp_path / "out.jsonl")
    assert [row["text"] for row in read_jsonl(tmp_path / "out.jsonl")] == DRAFTS + ["Hi"] * 9


def test_text_field_first_seen_in_later_batch_is_scored(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(json_reader, "BLOCK_SIZE", 40)
    path = write_file(tmp_path, to_jsonl([{"text": text} for text in DRAFTS] * 3 + [{"full_text": "Late"}]), "a.jsonl")
    assert all(row["label"] for row in score_to_csv_rows(scorer, path))


def test_csv_output_preserves_input_and_escapes_formulas(scorer, tmp_path):
    input_rows = [
        ["id", "Tweet", "label"],
        ["007", "=1+1", "mine"],
        ["", "", ""],
        ["-5", "@you\nhi", "+x"],
        ["1234567890123456789", GOOD_DRAFT, ""],
    ]
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(input_rows)
    assert score_file(scorer, tmp_path / "in.csv", tmp_path / "out.csv") == 4
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8-sig") as stream:
        header, *output_rows = csv.reader(stream)
    assert header[:7] == [*input_rows[0], "predicted_label", "probability_bad", "probability_good", "notes"]
    assert header[7:] == ["likes_low", "likes_typical", "likes_high", "likes_times_usual"]
    expected_rows = [["007", "'=1+1", "mine"], input_rows[2], ["-5", "'@you\nhi", "'+x"], input_rows[4]]
    assert [row[:3] for row in output_rows] == expected_rows
    assert float(output_rows[3][5]) == pytest.approx(scorer.predict(GOOD_DRAFT)[0]["probabilities"]["good"], abs=1e-5)
    with pytest.raises(UserError, match="overwrite"):
        score_file(scorer, tmp_path / "in.csv", tmp_path / "in.csv")


def test_jsonl_output_preserves_nested_fields(scorer, tmp_path):
    records = [{"text": GOOD_DRAFT, "user": {"id": 1234567890123456789}}, {"text": "half \ud83d", "late": [1]}]
    score_file(scorer, records, tmp_path / "out.jsonl")
    rows = read_jsonl(tmp_path / "out.jsonl")
    assert [{key: row[key] for key in record} for row, record in zip(rows, records, strict=True)] == records
    assert rows[0]["label"] == "good"
