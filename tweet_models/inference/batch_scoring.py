"""Score every row of a data file in batches, and write the rows with prediction columns appended."""

import csv
import json
import logging
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from tweet_models.arguments import DataSource, PathLike
from tweet_models.data.label_rule import TaskType
from tweet_models.data.readers.base import RowBatch, to_text
from tweet_models.data.readers.dispatch import RECORDS_SOURCE_NAME, read_batches
from tweet_models.data.schema.aliases import score_column_name
from tweet_models.data.schema.attachments import ATTACHMENT_FIELDS, insert_placeholders, read_attachments
from tweet_models.data.schema.detection import format_inferred_column_note
from tweet_models.data.schema.fields import TextBatch, iter_text_batches
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.outputs import EMPTY_DRAFT_NOTE, Likes, Prediction, Unscored
from tweet_models.inference.scorer import TweetScorer
from tweet_models.persistence.writing import open_temporary_file, write_file_atomically

logger = logging.getLogger(__name__)

DELIMITERS = {".csv": ",", ".tsv": "\t"}
# A spreadsheet evaluates a cell with this prefix as a formula, unless the cell is a negative number or a lone dash.
FORMULA_PREFIX_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")
NEGATIVE_NUMBER_PATTERN = re.compile(r"-\d+([.,]\d+)?([eE][+-]?\d+)?|-")
# A spreadsheet keeps only 15 significant digits, so it corrupts integers of this length, such as post ids.
LONG_INTEGER_PATTERN = re.compile(r"[0-9]{16,}")
JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)

Record = dict[str, object]


def score_file(
    scorer: TweetScorer,
    data: DataSource,
    output: PathLike,
    *,
    text_column: str | None = None,
    overwrite: bool = False,
    guard_ids: bool = False,
) -> int:
    """Score every row of `data`, and write the rows with their predictions to a CSV, TSV or JSONL file.

    The input columns are kept. A prediction column whose name is already in use gets the prefix `predicted_`.

    Args:
        scorer: The classifier.
        data: A path, a list of paths, a `Dataset`, a DataFrame or a list of records.
        output: The file to write. Its extension, `.csv`, `.tsv` or `.jsonl`, selects the format.
        text_column: The column to score. Detected from the data by default.
        overwrite: Whether to replace an existing `output`.
        guard_ids: Whether to prefix integers of 16 or more digits with a tab in CSV and TSV output, so that a
            spreadsheet imports them as text instead of rounding them.

    Returns:
        The number of rows written.

    Raises:
        UserError: If `output` has another extension or exists without `overwrite`, or if `data` cannot be read.
    """
    path = Path(output).expanduser()
    if path.suffix.lower() not in (*DELIMITERS, ".jsonl"):
        cause = Message("{} must end in .csv, .tsv or .jsonl, got {}.", Parameter("output"), path)
        raise UserError(cause, value=output)
    delimiter = DELIMITERS.get(path.suffix.lower())
    if delimiter is None:
        with write_file_atomically(path, overwrite) as stream:
            row_count, _ = _write_jsonl(scorer, data, text_column, stream, flatten=False)
        return row_count
    # Excel needs the byte-order mark to detect UTF-8. A later record may add a column, so the rows are buffered
    # in a temporary file until the header is known.
    with (
        write_file_atomically(path, overwrite, "utf-8-sig") as stream,
        open_temporary_file(path.resolve().parent) as buffer,
    ):
        row_count, column_names = _write_jsonl(scorer, data, text_column, buffer, flatten=True)
        buffer.seek(0)
        _write_csv(map(json.loads, buffer), column_names, stream, delimiter, guard_ids)
    return row_count


def score_batches(
    scorer: TweetScorer, data: DataSource, text_column: str | None = None
) -> Iterator[tuple[RowBatch, list[Prediction | Unscored]]]:
    """Yield each batch of rows in `data` with its predictions, and log the text column of each file."""
    for file_batches in iter_scorable_batches(scorer, data, text_column):
        for index, batch in enumerate(file_batches):
            if index == 0 and batch.text_columns:
                _log_text_column(batch, is_explicit=bool(text_column))
            yield batch.rows, score_batch(scorer, batch)


def iter_scorable_batches(
    scorer: TweetScorer, data: DataSource, text_column: str | None
) -> Iterator[Iterator[TextBatch]]:
    """Yield an iterator of batches for each file, with the attachment columns if `scorer` uses attachments."""
    extra_fields = ATTACHMENT_FIELDS if scorer.rule.attachment_kinds else ()
    for file_batches in read_batches(data, named_columns=[text_column]):
        yield iter_text_batches(file_batches, text_column, extra_fields)


def score_batch(scorer: TweetScorer, batch: TextBatch, max_rows: int | None = None) -> list[Prediction | Unscored]:
    """Return one result for each of the first `max_rows` rows of `batch`.

    The model input has placeholders for the row's attachments, as in training. A result's `text` has none.
    """
    model_inputs = raw_texts = batch.texts.to_pylist()
    if scorer.rule.attachment_kinds and batch.text_columns:
        attachments = read_attachments(batch.raw_table, batch.texts, batch.text_columns)
        model_inputs = insert_placeholders(batch.texts, attachments, scorer.rule.attachment_kinds).to_pylist()
    model_inputs, raw_texts = model_inputs[:max_rows], raw_texts[:max_rows]
    predictions = iter(scorer.predict([text for text in model_inputs if text.strip()]))
    results = [next(predictions) if text.strip() else _build_unscored_result(scorer, text) for text in model_inputs]
    for result, raw_text in zip(results, raw_texts, strict=True):
        result["text"] = raw_text
    return results


def _log_text_column(batch: TextBatch, *, is_explicit: bool) -> None:
    """Log which column is scored. The message is a warning if the column was inferred from its values alone."""
    source_name, column_name = batch.rows.source_name, batch.text_columns[0]
    if not (is_explicit or score_column_name(column_name, "text")):
        logger.warning(Message("{}: {}", source_name, format_inferred_column_note(column_name, "text")))
    elif batch.rows.is_plain_text:
        logger.info("%s: each line is scored.", source_name)
    elif source_name != RECORDS_SOURCE_NAME:
        logger.info("%s: the column %s is scored.", source_name, " or ".join(map(repr, batch.text_columns)))


def _build_unscored_result(scorer: TweetScorer, text: str) -> Unscored:
    return Unscored(
        text=text,
        label=None,
        probabilities=dict.fromkeys(scorer.labels),
        likes=None,
        measure=scorer.rule.metric_name,
        notes=[EMPTY_DRAFT_NOTE],
        beats_chance=scorer.beats_chance,
    )


def _write_jsonl(
    scorer: TweetScorer, data: DataSource, text_column: str | None, stream: IO[str], *, flatten: bool
) -> tuple[int, list[str]]:
    """Write each row with its prediction as a line of JSON, and return the row count and all column names.

    With `flatten`, every prediction field is a scalar, as a CSV cell requires.
    """
    # The keys of these two dicts serve as ordered sets of column names.
    input_columns: Record = {}
    output_columns: Record = {}
    row_count = 0
    for batch, predictions in score_batches(scorer, data, text_column):
        records = batch.to_records()
        input_columns |= dict.fromkeys(name for record in records for name in record)
        for record, prediction in zip(records, predictions, strict=True):
            output_fields = _build_output_fields(prediction, record, input_columns, scorer, flatten=flatten)
            output_columns |= output_fields
            stream.write(JSON_ENCODER.encode(record | output_fields) + "\n")
        row_count += len(records)
    return row_count, list(input_columns | output_columns)


def _build_output_fields(
    prediction: Prediction | Unscored, record: Record, input_columns: Record, scorer: TweetScorer, *, flatten: bool
) -> Record:
    """Return the fields to append to `record`, under names that do not collide with `input_columns`."""
    fields = _build_label_fields(prediction, scorer.task_type, flatten=flatten)
    notes = [*prediction["notes"], *filter(None, [scorer.warning])]
    fields["notes"] = " ".join(notes) if flatten else notes
    metric_name = scorer.rule.metric_name.replace(" ", "_")
    if any(scorer.forecast) and flatten:
        likes: Mapping[str, object] = prediction["likes"] or {}
        fields |= {f"{metric_name}_{key}": likes.get(key) for key in Likes.__annotations__}
    elif any(scorer.forecast):
        fields[f"expected_{metric_name}"] = prediction["likes"]
    if not flatten and "text" not in record:
        fields = {"text": prediction["text"], **fields}
    return {
        _make_unique_name(name, record if name == "text" else input_columns): value for name, value in fields.items()
    }


def _build_label_fields(prediction: Prediction | Unscored, task_type: TaskType, *, flatten: bool) -> Record:
    """Return the predicted value of a regression, or the predicted labels and their probabilities."""
    scores = prediction["probabilities"]
    if task_type is TaskType.REGRESSION:
        return {f"predicted_{label}": value for label, value in scores.items()}
    fields: Record = {"label": prediction["label"]}
    if task_type is TaskType.MULTI_LABEL:
        labels = cast(list[str], prediction.get("labels", []))
        fields["labels"] = "; ".join(labels) if flatten else labels
    if not flatten:
        return fields | {"probabilities": scores}
    return fields | {f"probability_{label}": score and round(score, 6) for label, score in scores.items()}


def _make_unique_name(name: str, existing_names: Container[str]) -> str:
    while name in existing_names:
        name = f"predicted_{name}"
    return name


def _write_csv(records: Iterable[Record], columns: list[str], stream: IO[str], delimiter: str, guard_ids: bool) -> None:
    # Quoting every string keeps a cell intact in a spreadsheet that expects another delimiter.
    writer = csv.writer(stream, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_escape_formula, columns))
    escape_cell = _escape_formula_and_long_integer if guard_ids else _escape_formula
    writer.writerows([escape_cell(record.get(name)) for name in columns] for record in records)


def _escape_formula(value: object) -> int | float | str:
    """Convert `value` to a CSV cell, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) and value.isascii() else to_text(value) or ""
    return f"'{text}" if FORMULA_PREFIX_PATTERN.match(text) and not NEGATIVE_NUMBER_PATTERN.fullmatch(text) else text


def _escape_formula_and_long_integer(value: object) -> int | float | str:
    """Apply `_escape_formula`, and prefix a long integer with a tab so that a spreadsheet imports it as text."""
    cell = _escape_formula(value)
    return f"\t{cell}" if LONG_INTEGER_PATTERN.fullmatch(str(cell)) else cell
