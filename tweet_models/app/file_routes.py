"""Upload and preview files, and score them on the "Score a file" page."""

import hashlib
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Form, Query, Response, UploadFile
from fastapi.responses import FileResponse

from tweet_models.app.context import Context, PageContext
from tweet_models.app.forms import TEXT_COLUMN_FIELD
from tweet_models.app.uploads import PUBLIC_UPLOAD_LIMIT_MB, Upload, UploadStore
from tweet_models.data.readers.base import RowBatch
from tweet_models.data.readers.dispatch import read_batches
from tweet_models.data.schema.aliases import score_column_name
from tweet_models.exceptions import UserError
from tweet_models.inference.batch_scoring import iter_scorable_batches, score_batch, score_file
from tweet_models.inference.outputs import Prediction, Unscored
from tweet_models.inference.scorer import TweetScorer

# The size of the table of raw values on the Train page.
PREVIEW_ROW_COUNT, PREVIEW_COLUMN_COUNT = 5, 12
# The number of rows whose scores are shown while the whole file is scored.
PREVIEW_SCORE_COUNT = 8

UploadPage = Literal["score", "train"]
UploadKey = Annotated[str, Query(alias="upload")]
TextColumn = Annotated[str | None, Form()]

router = APIRouter()


class TablePreview(NamedTuple):
    """The first raw rows of an upload, which can be shown even if schema detection fails."""

    all_columns: list[str]  # Of all files
    displayed_columns: list[str]  # Of the first file that has rows
    rows: list[tuple[str | None, ...]]


class UploadPreview(NamedTuple):
    """A page's upload with its first rows, or the error from reading it. All fields are None without an upload."""

    upload: Upload | None = None
    table: TablePreview | None = None
    error: str | None = None


class ScorePreview(NamedTuple):
    """The predictions for the first rows of an upload."""

    text_columns: list[str]  # Empty for a plain text file
    predictions: list[Prediction | Unscored]


def preview_upload(uploads: UploadStore, upload_key: str | None) -> UploadPreview:
    if not upload_key:
        return UploadPreview()
    try:
        upload = uploads.get(upload_key)
        return UploadPreview(upload, _read_first_rows(upload.files))
    except UserError as error:
        return UploadPreview(error=error.message)


def _read_first_rows(files: list[Path]) -> TablePreview:
    batch_per_file = (next((batch for batch in batches if batch.row_count), None) for batches in read_batches(files))
    first_batches = [batch for batch in batch_per_file if batch]
    if not first_batches:
        return TablePreview([], [], [])
    all_columns = dict.fromkeys(name for batch in first_batches for name in batch.columns if name.strip())
    displayed_columns = _select_displayed_columns(first_batches[0])
    column_values = [first_batches[0].get_strings(name)[:PREVIEW_ROW_COUNT].to_pylist() for name in displayed_columns]
    return TablePreview(list(all_columns), displayed_columns, list(zip(*column_values, strict=True)))


def _select_displayed_columns(batch: RowBatch) -> list[str]:
    """Return the columns whose names best match the fields that training reads. API records have hundreds."""
    fields_by_priority = ("text", "likes", "date", "author")
    names = sorted(batch.columns, key=lambda name: [-score_column_name(name, field) for field in fields_by_priority])
    return names[:PREVIEW_COLUMN_COUNT]


def _score_first_rows(scorer: TweetScorer, upload: Upload, text_column: str | None) -> ScorePreview:
    batch = next(chain.from_iterable(iter_scorable_batches(scorer, upload.files, text_column)), None)
    if batch is None:
        raise UserError(f"{upload.files[0].name} has no rows.", hint="Choose another file.")
    text_columns = [] if batch.rows.is_plain_text else batch.text_columns
    return ScorePreview(text_columns, score_batch(scorer, batch, max_rows=PREVIEW_SCORE_COUNT))


def _get_scores_path(upload: Upload, model_name: str, text_column: str | None) -> Path:
    """Return the path of the scored CSV. It is in the upload's directory, so that it is deleted with the upload.

    The name depends on the settings, because two tabs may score one upload differently.
    """
    return upload.directory / f"{hashlib.sha256(repr((model_name, text_column)).encode()).hexdigest()}.csv"


@router.post("/{page}/upload")
def add_upload(context: Context, page: UploadPage, files: list[UploadFile], update: str | None = None) -> Response:
    """Store `files` and reload the page with them. `update` names the model that the Train page is updating."""
    upload = context.app.uploads.add((file.filename or "", file.file) for file in files)
    return context.redirect_client(f"/{page}", upload=upload.key, update=update)


@router.post("/{page}/remove")
def remove_upload(context: Context, page: UploadPage, upload_key: UploadKey, update: str | None = None) -> Response:
    context.app.uploads.remove(upload_key)
    return context.redirect_client(f"/{page}", update=update)


@router.get("/score")
def render_score_page(context: PageContext, upload_key: UploadKey = "") -> Response:
    return context.render_page(
        "score",
        upload_preview=preview_upload(context.app.uploads, upload_key),
        scorer=context.advisor.scorer,
        text_column_field=TEXT_COLUMN_FIELD,
        upload_limit_mb=PUBLIC_UPLOAD_LIMIT_MB if context.app.is_public else None,
    )


@router.post("/parts/first-scores")
def render_score_preview(context: Context, upload_key: UploadKey, text_column: TextColumn = None) -> Response:
    scorer = context.advisor.scorer
    preview = _score_first_rows(scorer, context.app.uploads.get(upload_key), text_column)
    return context.render_fragment("score_preview", preview=preview, target_label=scorer.target_label)


@router.post("/parts/all-scores")
def score_all_rows(context: Context, upload_key: UploadKey, text_column: TextColumn = None) -> Response:
    """Write the scores of the whole upload to a CSV file, and render the link to it."""
    scorer, upload = context.advisor.scorer, context.app.uploads.get(upload_key)
    try:
        _score_first_rows(scorer, upload, text_column)
    except UserError:  # The fragment of `render_score_preview` shows this error.
        return Response()
    scores_path = _get_scores_path(upload, context.url_state.model, text_column)
    row_count = score_file(scorer, upload.files, scores_path, text_column=text_column, overwrite=True, guard_ids=True)
    download_url = context.url_state.build_url("/scores.csv", upload=upload_key, text_column=text_column)
    return context.render_fragment("score_download", row_count=row_count, download_url=download_url)


@router.get("/scores.csv")
def download_scores(context: Context, upload_key: UploadKey, text_column: str | None = None) -> Response:
    upload = context.app.uploads.get(upload_key)
    scores_path = _get_scores_path(upload, context.url_state.model, text_column)
    if not scores_path.exists():
        raise UserError("These scores are not ready.", hint="Go back to the file, and wait for them.")
    return FileResponse(scores_path, media_type="text/csv", filename=f"{upload.stem}-scored.csv")
