"""Upload the public files of a model to the Hub."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypedDict
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from tweet_models.arguments import PathLike
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.backends import load_backend
from tweet_models.initialization.general import open_model_directory
from tweet_models.model_card import adapt_card, build_disclosure, is_unedited_card
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import MODEL_TYPES, ModelDirectory, ModelType, get_artifact_type
from tweet_models.utils.hub import enforce_hub_timeout

logger = logging.getLogger(__name__)

# These files state evaluation results, which are invalid once the weights change.
EVALUATION_FILES = (ArtifactFile.CARD, ArtifactFile.REPORT)
# A repository with such a file holds a model, even if it has no config.
WEIGHT_FILE_SUFFIXES = (".safetensors", ".onnx", ".gguf", ".pt", "pytorch_model.bin")
YAML_HEADER_PATTERN = re.compile(r"(?s)\A\s*---.*?\n---")


class Upload(TypedDict):
    """The result of `push`.

    Attributes:
        url: The URL of the repository, or of the branch if one was given.
        files: The names of the uploaded files.
        private: Whether the repository is private.
        reveals: Sentences that state what the uploaded files reveal about the training text.
    """

    url: str
    files: list[str]
    private: bool
    reveals: list[str]


class _Repository(NamedTuple):
    """A Hub repository before the upload."""

    repo_id: str  # with its namespace
    is_private: bool
    filenames: list[str]
    has_edited_card: bool  # whether it has a README that `push` must not replace


def push(
    model: PathLike,
    repo_id: str,
    *,
    public: bool = False,
    revision: str | None = None,
    token: str | None = None,
    confirm: Callable[[], bool] | None = None,
) -> Upload:
    """Upload the public files of a model to the Hub in one commit.

    The commit replaces an earlier model of the same type, and leaves any other files, such as an edited README.

    Args:
        model: A model's directory or Hub id, or `general`.
        repo_id: The repository, which is created if it does not exist.
        public: Whether to create a public repository. It is required to upload to one that is already public.
        revision: The branch to commit to, which is created if it does not exist.
        token: A Hub token with write access. Defaults to the token saved by `hf auth login`.
        confirm: Called if `public` is true, after the disclosure is logged and before any request is sent. Nothing
            is uploaded unless it returns true.

    Returns:
        The URL, the uploaded files, the repository's visibility and the privacy disclosure.

    Raises:
        UserError: The model can't be loaded, the repository holds another type of model or is public although
            `public` is false, a format 1 model would become public, `confirm` declines, or the upload fails.
    """
    directory = open_model_directory(model, expected_type=None)
    # Loading the tokenizer and the weights rejects a damaged model before anything is uploaded.
    directory.load_tokenizer()
    load_backend(directory, "cpu")
    withheld_files = () if directory.matches_weights_digest else EVALUATION_FILES
    files = [file for file in ArtifactFile if file.is_public and directory.has(file) and file not in withheld_files]
    disclosure = build_disclosure(directory.get_verified_config())
    if public and directory.config.get("may_contain_private_posts"):
        cause = f"{model} is or derives from a format 1 model, which may have learned direct messages."
        raise UserError(cause, value=model, hint=Message("Train it again, or omit {}.", Parameter("public", True)))
    logger.warning("%s", "\n".join([*disclosure, *_iter_upload_notes(directory)]))
    if public and confirm and not confirm():
        raise UserError(f"Nothing was uploaded to {repo_id}, because the upload was not confirmed.", value=repo_id)

    api = HfApi(token=token)
    try:
        repository = _prepare_repository(api, repo_id, directory.artifact_type, public, revision)
        repo_id, is_private = repository.repo_id, repository.is_private
        # The files of an earlier model would be loaded together with this one, or would describe it incorrectly.
        replaceable_files = [file for file in ArtifactFile if file.filename in repository.filenames]
        if repository.has_edited_card:
            logger.warning("The README in %s has been edited, so it is kept. Update any results in it.", repo_id)
            replaceable_files.remove(ArtifactFile.CARD)
            files = [file for file in files if file is not ArtifactFile.CARD]
        filenames = [file.filename for file in files]
        audience = "only you and your organization" if is_private else "anyone"
        logger.warning("Uploading %s to %s, which %s can see.", ", ".join(filenames), repo_id, audience)
        additions = [CommitOperationAdd(file.filename, _get_upload_content(directory, file, repo_id)) for file in files]
        deletions = [CommitOperationDelete(file.filename) for file in replaceable_files if file not in files]
        api.create_commit(repo_id, [*additions, *deletions], commit_message="Upload model", revision=revision)
    except UserError:
        raise
    except Exception as error:  # The Hub client's errors have no common base class.
        is_denied = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403)
        hint = "Log in with a write token: hf auth login" if is_denied else "Check the name and your connection."
        detail = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(f"Nothing was uploaded to {repo_id}: {detail}.", value=repo_id, hint=hint) from error
    url = f"{api.endpoint}/{repo_id}" + (f"/tree/{quote(revision, safe='')}" if revision else "")
    return Upload(url=url, files=filenames, private=is_private, reveals=disclosure)


@enforce_hub_timeout()
def _prepare_repository(
    api: HfApi, repo_id: str, artifact_type: ModelType, public: bool, revision: str | None
) -> _Repository:
    """Create the repository and the branch if they are missing.

    Reject a public repository unless `public` is set, and one that holds a model of another `artifact_type`.
    """
    # `private` has no effect on an existing repository, so the visibility is checked afterwards.
    repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
    info = api.model_info(repo_id)
    if not (public or info.private):
        cause = f"{repo_id} is public, and the model's vocabulary contains words from your text."
        hint = Message("Use {} to publish it there, or choose another repository.", Parameter("public", True))
        raise UserError(cause, value=repo_id, hint=hint)
    if revision:
        if not revision.startswith("refs/pr/"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        info = api.model_info(repo_id, revision=revision)
    filenames = [file.rfilename for file in info.siblings or ()]

    def read_file(file: ArtifactFile) -> str:
        if file.filename not in filenames:
            return ""
        with TemporaryDirectory() as cache_directory:  # In the user's cache, one file would pass for a whole model.
            path = api.hf_hub_download(repo_id, file.filename, revision=revision, cache_dir=cache_directory)
            return Path(path).read_text("utf-8", errors="replace")

    _check_replaceable(repo_id, filenames, read_file(ArtifactFile.CONFIG), artifact_type)
    card = read_file(ArtifactFile.CARD)
    # A repository that is created on the website starts with a README that has only a YAML header.
    has_edited_card = bool(YAML_HEADER_PATTERN.sub("", card).strip()) and not is_unedited_card(card)
    return _Repository(repo_id, bool(info.private), filenames, has_edited_card)


def _check_replaceable(repo_id: str, filenames: list[str], config_text: str, artifact_type: ModelType) -> None:
    """Raise `UserError` if the repository holds a model that is not of `artifact_type`."""
    if not (config_text or any(name.endswith(WEIGHT_FILE_SUFFIXES) for name in filenames)):
        return
    existing_type = None
    with suppress(ValueError, TypeError, LookupError):  # The config may be any program's.
        model_type = MODEL_TYPES[json.loads(config_text)["model_type"]]
        existing_type = get_artifact_type(model_type, lambda file: file.filename in filenames)
    if existing_type != artifact_type:
        description = existing_type.description if existing_type else "a model of another package"
        cause = f"{repo_id} holds {description}, which {artifact_type.description} never replaces."
        raise UserError(cause, value=repo_id, hint="Choose another repository.")


def _get_upload_content(directory: ModelDirectory, file: ArtifactFile, repo_id: str) -> Path | bytes:
    """Return the path of `file`, or the contents of the card or the report without any local directory's name."""
    if file is ArtifactFile.REPORT:
        return json.dumps(directory.read_public_report(), indent=2).encode()
    if file is ArtifactFile.CARD:
        return adapt_card(directory.redact_local_names((directory.path / file).read_text("utf-8")), repo_id).encode()
    return directory.path / file


def _iter_upload_notes(directory: ModelDirectory) -> Iterator[str]:
    """Yield log lines about the evaluation files and the private files."""
    has_evaluation_files = any(map(directory.has, EVALUATION_FILES))
    if has_evaluation_files and directory.matches_weights_digest:
        yield "The report and the config contain metrics, settings and any label names."
    elif has_evaluation_files:
        yield "The model card and the report are not uploaded, because the weights changed after they were written."
    if private_filenames := [file.filename for file in ArtifactFile if not file.is_public and directory.has(file)]:
        yield f"These files contain your text and are not uploaded: {', '.join(private_filenames)}."
