"""The state of the application, of a browser tab and of a request, and the rendering of responses.

`templates/pages/` holds whole documents, and `templates/fragments/` the HTML that scripts insert into them.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlencode

import jinja2
from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, Response

from tweet_models.advisor.advisor import TweetAdvisor
from tweet_models.app.forms import format_message, get_field_names
from tweet_models.app.jobs import JobManager, TrainingTask
from tweet_models.app.model_registry import ModelEntry, ModelReference, ModelRegistry
from tweet_models.app.uploads import UploadStore, redact_upload_paths
from tweet_models.arguments import GENERAL_MODEL_NAME, DeviceName, Phase
from tweet_models.exceptions import UserError
from tweet_models.inference.diagnostics import LINK_EFFECT_NOTE
from tweet_models.inference.generation import TweetWriter
from tweet_models.inference.outputs import format_forecast, split_into_spans
from tweet_models.persistence.model_directory import CLASSIFIER, LANGUAGE_MODEL
from tweet_models.utils.formatting import escape_control_characters, get_jinja_environment

APP_DIRECTORY = Path(__file__).parent
# The query key of each field of UrlState, in order. `__theme` is the convention on Hugging Face Spaces.
URL_STATE_KEYS = ("model", "lm", "awaited", "__theme")
TEMPLATE_GLOBALS = {
    "format_forecast": format_forecast,
    "split_into_spans": split_into_spans,
    "get_field_names": get_field_names,
    "PHASES": list(Phase),
    "CLASSIFIER": CLASSIFIER,
    "LANGUAGE_MODEL": LANGUAGE_MODEL,
    "GENERAL_MODEL_NAME": GENERAL_MODEL_NAME,
    "LINK_EFFECT_NOTE": LINK_EFFECT_NOTE,
}


@dataclass(frozen=True)
class UrlState:
    """The selections of one browser tab. They are stored in its URL, so they survive a reload and a server restart.

    An empty string means that nothing is selected.
    """

    model: str = ""
    lm: str = ""
    pending_job: str = ""  # The tab started this job, and switches to its model when it finishes.
    theme: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> Self:
        return cls(*(query.get(key, "") for key in URL_STATE_KEYS))

    def select_model(self, field: Literal["model", "lm"], name: str) -> Self:
        """Return a copy with `field` set to `name`, and with no pending job that could replace the selection."""
        return replace(self, pending_job="", **{field: name})

    def build_url(self, path: str, /, **overrides: str | None) -> str:
        """Return `path` with this state and `overrides` as its query string. Empty values are omitted."""
        state_query = dict(zip(URL_STATE_KEYS, astuple(self), strict=True))
        query = {key: value for key, value in (state_query | overrides).items() if value}
        return f"{path}?{urlencode(query, safe='/')}" if query else path


@dataclass(frozen=True)
class AppConfig:
    """The resolved arguments of `build_app`."""

    model: ModelReference | None
    lm: ModelReference | None
    runs_directory: Path
    device: DeviceName


class AppState:
    """What all requests to one server share: its models, uploads and training jobs."""

    def __init__(self, config: AppConfig, *, is_public: bool) -> None:
        self.config, self.is_public = config, is_public
        references = [reference for reference in (config.model, config.lm) if reference]
        self.registry = ModelRegistry(references, config.runs_directory, config.device, is_public=is_public)
        self.uploads = UploadStore()
        self.jobs = JobManager(config.runs_directory, config.device)

    def preload_models(self) -> None:
        """Load the default models, so that the first request does not wait for them."""
        url_state = self.apply_default_models(UrlState())
        self.registry.load_advisor(url_state.model)
        if url_state.lm:
            self.registry.load_writer(url_state.lm)

    def apply_default_models(self, url_state: UrlState) -> UrlState:
        """Select the configured models, or else the newest, if the tab has no model or the workbench is public."""
        if url_state.model and not self.is_public:
            return url_state
        references = self.config.model, self.config.lm
        model, lm = (self.registry.get_name(reference) if reference else "" for reference in references)
        if not model:
            model, matching_lm = _find_newest_models(self.registry.list_models())
            lm = lm or matching_lm
        return UrlState(model, lm, theme=url_state.theme)

    def resolve_pending_job(self, url_state: UrlState) -> UrlState:
        """Select the model of the tab's pending job if that job has finished."""
        if not url_state.pending_job or url_state.pending_job in self.jobs.list_unfinished():
            return url_state
        if (entry := self.find_job_output(url_state.pending_job)) is None:
            return replace(url_state, pending_job="")
        return url_state.select_model("lm" if entry.directory.model_type == LANGUAGE_MODEL else "model", entry.name)

    def find_job_output(self, job_name: str) -> ModelEntry | None:
        """Return the model that a finished job saved, or None if the job was cleared."""
        model_name = f"{self.config.runs_directory.name}/{job_name}"
        return next((entry for entry in self.registry.list_models() if entry.name == model_name), None)


def _find_newest_models(entries: list[ModelEntry]) -> tuple[str, str]:
    """Return the names of the first classifier and of the first language model that shares a source file with it.

    A language model that was trained on other files may belong to another account.
    """
    classifier = next((entry for entry in entries if entry.directory.model_type == CLASSIFIER), None)
    lms = (entry for entry in entries if entry.directory.model_type == LANGUAGE_MODEL)
    lm_name = next((lm.name for lm in lms if classifier is None or _has_common_source_file(lm, classifier)), "")
    return classifier.name if classifier else GENERAL_MODEL_NAME, lm_name


def _has_common_source_file(first: ModelEntry, second: ModelEntry) -> bool:
    try:
        return not set(first.sources.file_names).isdisjoint(second.sources.file_names)
    except UserError:  # The Models page reports the damaged model.
        return False


@cache
def _get_template_environment() -> jinja2.Environment:
    """Extend the environment of report.html, so that the workbench shares its macros, filters and base styles."""
    loader = jinja2.FileSystemLoader([APP_DIRECTORY / "templates", APP_DIRECTORY.parent / "templates"])
    return get_jinja_environment().overlay(loader=loader)


@dataclass(frozen=True)
class RequestContext:
    """One request's view of the application, with the methods that build its response."""

    app: AppState
    url_state: UrlState
    path: str
    task: TrainingTask  # It selects the training form, and so the fields that a message may refer to.

    @classmethod
    def from_request(cls, request: Request) -> Self:
        app: AppState = request.app.state.app_state
        query = request.query_params
        task: TrainingTask = "update" if query.get("update") else "lm" if query.get("task") == "lm" else "classifier"
        return cls(app, app.apply_default_models(UrlState.from_query(query)), request.url.path, task)

    @cached_property
    def advisor(self) -> TweetAdvisor:
        return self.app.registry.load_advisor(self.url_state.model)

    @property
    def writer(self) -> TweetWriter | None:
        return self.app.registry.load_writer(self.url_state.lm) if self.url_state.lm else None

    def format_message(self, message: str) -> str:
        """Return an error or a note as the page shows it: with field labels for parameters, and no local paths."""
        text = self.app.registry.redact_model_paths(format_message(message, self.task))
        return redact_upload_paths(text, [self.app.uploads.directory, self.app.jobs.directory])

    def render_page(self, name: str, /, status_code: int = HTTPStatus.OK, **variables: object) -> Response:
        model_entries = [] if self.app.is_public else self.app.registry.list_models()
        return self._render(f"pages/{name}.html", status_code, model_entries=model_entries, **variables)

    def render_fragment(self, name: str, /, status_code: int = HTTPStatus.OK, **variables: object) -> Response:
        return self._render(f"fragments/{name}.html", status_code, **variables)

    def redirect_client(self, path: str, /, **overrides: str | None) -> Response:
        """Tell the page's script to navigate to `path`. The status is 204, because `fetch` would follow a 303."""
        url = self.url_state.build_url(path, **overrides)
        return Response(status_code=HTTPStatus.NO_CONTENT, headers={"Location": url})

    def _render(self, template_name: str, status_code: int, /, **variables: object) -> Response:
        template = _get_template_environment().get_template(template_name)
        html = template.render(TEMPLATE_GLOBALS, request=self, url_for=self.url_state.build_url, **variables)
        return HTMLResponse(escape_control_characters(html), status_code)


def build_redirect(url: str) -> HTTPException:
    """Return an exception that redirects the browser to `url` when it is raised."""
    return HTTPException(HTTPStatus.SEE_OTHER, headers={"Location": url})


def _get_page_context(request: Request) -> RequestContext:
    """Return the context of a page, after a redirect to a URL that names the tab's models if this one does not.

    With the names in its URL, a tab keeps its models when a newer one is saved.
    """
    context = RequestContext.from_request(request)
    if context.app.is_public:
        return context
    url_state = context.app.resolve_pending_job(context.url_state)
    if url_state != UrlState.from_query(request.query_params):
        page_query = {key: value for key, value in request.query_params.items() if key not in URL_STATE_KEYS}
        raise build_redirect(url_state.build_url(context.path, **page_query))
    return context


# FastAPI dependencies: PageContext for routes that return a whole page, and Context for all others.
PageContext = Annotated[RequestContext, Depends(_get_page_context)]
Context = Annotated[RequestContext, Depends(RequestContext.from_request)]
