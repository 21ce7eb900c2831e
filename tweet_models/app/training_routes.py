"""The Train, job, Models and report pages. A public workbench does not register these routes."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse

from tweet_models.app.context import Context, PageContext, build_redirect
from tweet_models.app.file_routes import UploadKey, preview_upload
from tweet_models.app.forms import get_form_fields, parse_options
from tweet_models.app.jobs import JobSpec
from tweet_models.app.model_registry import ModelSummary
from tweet_models.arguments import ClassifierOptions, DataKwargs, LanguageModelOptions, UpdateOptions
from tweet_models.data.inspection import Summary, inspect_tweets
from tweet_models.data.loading import iter_document_batches
from tweet_models.exceptions import UserError
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.training.classifier.presets import resolve_preset
from tweet_models.training.classifier.update import PreviousModel

router = APIRouter()


class TrainingPreview(NamedTuple):
    """What a job would train on, computed without training."""

    kept_count: int | None = None
    row_noun: str = "posts"
    dropped_counts: dict[str, int] | None = None  # By reason
    rule_description: str | None = None
    added_count: int | None = None  # The rows that an update adds to those of the previous model
    data_summary: Summary | None = None
    error: str | None = None  # Why the data can be read but not trained on


def preview_training(files: list[Path], spec: JobSpec) -> TrainingPreview:
    match spec.task:
        case "classifier":
            return _preview_classifier(files, ClassifierOptions(**spec.options))
        case "update":
            previous_model = PreviousModel.open(Path(spec.previous_model_path), UpdateOptions(**spec.options))
            return _preview_update(files, previous_model)
        case "lm":
            return _preview_language_model(files, LanguageModelOptions(**spec.options))


def _inspect_files(files: list[Path], options: ClassifierOptions) -> Summary:
    """Call `inspect_tweets` with the data options that training would use, including the preset's defaults."""
    resolved_options, _ = resolve_preset(options, is_presplit=False)
    keywords: dict[str, Any] = asdict(resolved_options)
    return inspect_tweets(files, **{name: keywords[name] for name in DataKwargs.__annotations__})


def _preview_classifier(files: list[Path], options: ClassifierOptions) -> TrainingPreview:
    summary = _inspect_files(files, options)
    return TrainingPreview(
        kept_count=summary.get("kept"),
        row_noun="pairs" if options.pairs else "posts",
        dropped_counts=summary.get("dropped"),
        rule_description=summary["label_rule"]["description"] if summary["label_rule"] else None,
        data_summary=summary,
        error=summary.get("problem"),
    )


def _preview_update(files: list[Path], previous_model: PreviousModel) -> TrainingPreview:
    splits, changes, _ = previous_model.merge_data(files)
    # Inspecting pairs splits them, and the new pairs alone may be too few for that.
    summary = None if previous_model.options.pairs else _inspect_files(files, previous_model.options)
    rule = splits.rule
    return TrainingPreview(splits.row_count, rule.row_noun, splits.dropped, rule.describe(), changes.added, summary)


def _preview_language_model(files: list[Path], options: LanguageModelOptions) -> TrainingPreview:
    kept_count = private_count = 0
    for batch in iter_document_batches(files, options.text_column):
        kept_count += len(batch.texts)
        private_count += len(batch.private_texts)
    if not kept_count:
        raise UserError("There is no text to train on.", hint="Use plain text, or an export with public posts.")
    dropped_counts = {"private": private_count} if private_count else None
    description = "It learns from the text alone. Reposts are left out, and a repeated post counts once."
    return TrainingPreview(kept_count, "posts or lines", dropped_counts, description)


async def _read_text_fields(request: Request) -> Mapping[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


SubmittedForm = Annotated[Mapping[str, str], Depends(_read_text_fields)]


def _build_job_spec(context: Context, form: SubmittedForm, upload_key: UploadKey, update: str = "") -> JobSpec:
    """Convert the submitted training form to a spec. `update` is the name of the model to update, if any."""
    previous_model_path = str(context.app.registry.get_entry(update).directory.path) if update else ""
    return JobSpec(context.task, parse_options(form, context.task), upload_key, update, previous_model_path)


SubmittedSpec = Annotated[JobSpec, Depends(_build_job_spec)]
JobName = Annotated[str, Query(alias="job")]


@router.get("/train")
def render_train_page(context: PageContext, upload_key: UploadKey = "", update: str | None = None) -> Response:
    return context.render_page(
        "train",
        previous_model_name=update,
        fields=get_form_fields(context.task).values(),
        jobs=context.app.jobs.list_unfinished().values(),
        upload_preview=preview_upload(context.app.uploads, upload_key),
    )


@router.post("/parts/outlook")
def render_training_preview(context: Context, spec: SubmittedSpec) -> Response:
    files = context.app.uploads.get(spec.upload_key).files
    return context.render_fragment("training_preview", preview=preview_training(files, spec))


@router.post("/jobs/start")
def start_job(context: Context, spec: SubmittedSpec, form: SubmittedForm) -> Response:
    upload = context.app.uploads.get(spec.upload_key)
    if error := preview_training(upload.files, spec).error:
        raise UserError(error)
    job_name = context.app.jobs.start(spec, upload, form.get("name"))
    return context.redirect_client("/job", job=job_name, awaited=job_name)


@router.get("/job")
def render_job_page(context: PageContext, job_name: JobName) -> Response:
    """Render an unfinished job. Redirect to the report of a finished job, or to Train if the job was cleared."""
    if snapshot := context.app.jobs.list_unfinished().get(job_name):
        return context.render_page("job", job=snapshot)
    if entry := context.app.find_job_output(job_name):
        raise build_redirect(context.url_state.build_url("/report", name=entry.name))
    raise build_redirect(context.url_state.build_url("/train"))


@router.post("/parts/progress")
def render_job_progress(context: Context, job_name: JobName) -> Response:
    """Render the progress of a running job, and reload the job's page once it has stopped."""
    snapshot = context.app.jobs.list_unfinished().get(job_name)
    if snapshot and snapshot.is_running:
        return context.render_fragment("job_progress", job=snapshot)
    return context.redirect_client("/job", job=job_name)


@router.post("/parts/awaited")
def render_pending_job(context: Context) -> Response:
    """Render the banner about the job that this tab has started."""
    snapshot = context.app.jobs.list_unfinished().get(context.url_state.pending_job)
    return context.render_fragment("pending_job", job=snapshot)


@router.post("/jobs/cancel")
def cancel_job(context: Context, job_name: JobName) -> Response:
    context.app.jobs.cancel(job_name)
    return context.redirect_client("/job", job=job_name)


@router.post("/jobs/resume")
def resume_job(context: Context, job_name: JobName) -> Response:
    context.app.jobs.resume(job_name)
    return context.redirect_client("/job", job=job_name, awaited=job_name)


@router.post("/jobs/clear")
def clear_job(context: Context, job_name: JobName) -> Response:
    context.app.jobs.clear(job_name)
    return context.redirect_client("/train")


@router.get("/models")
def render_models_page(context: PageContext) -> Response:
    summaries = [ModelSummary.from_entry(entry) for entry in context.app.registry.list_models()]
    return context.render_page("models", summaries=summaries)


@router.get("/report")
def render_report_page(context: PageContext, name: str) -> Response:
    return context.render_page("report", summary=ModelSummary.from_entry(context.app.registry.get_entry(name)))


@router.get("/report.html")
def read_saved_report(context: Context, name: str) -> Response:
    """Return a model's report.html, which the report page embeds in an iframe."""
    with context.app.registry.get_entry(name).directory.wrap_load_errors(ArtifactFile.HTML_REPORT) as report_path:
        return HTMLResponse(report_path.read_bytes())
