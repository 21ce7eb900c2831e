"""Store, start, cancel, resume and clear training jobs. One job runs at a time, in a subprocess (`worker.py`).

The server and the worker communicate through the job's directory, which exists until the model is saved or the job
is cleared.
"""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import regex
from filelock import BaseFileLock, FileLock, Timeout

from tweet_models.app.uploads import Upload
from tweet_models.arguments import DeviceName, Phase
from tweet_models.exceptions import UserError
from tweet_models.persistence.manifest import IGNORE_FILE, OWNER_ONLY_MODE, get_staging_directory
from tweet_models.training.run_directory import RunDirectory

# A job's directory is <runs>/.jobs/<name>, and its model is saved as <runs>/<name>.
JOBS_SUBDIRECTORY = ".jobs"
SPEC_FILE, EVENTS_FILE, LOCK_FILE = "order.json", "events.jsonl", "running.lock"
# The key in SPEC_FILE of each field of JobSpec, in order. Interrupted jobs on disk depend on these keys.
SPEC_KEYS = ("task", "options", "upload", "update", "predecessor")
# The limit excludes the numeric suffix that makes a name unique.
MAX_JOB_NAME_LENGTH = 40

TrainingTask = Literal["classifier", "lm", "update"]


class JobSpec(NamedTuple):
    """What a job trains, and with which keyword arguments."""

    task: TrainingTask
    options: dict[str, Any]
    upload_key: str
    # The model to update. Both are empty for the other tasks.
    previous_model_name: str = ""
    previous_model_path: str = ""


@dataclass
class JobProgress:
    """The summary of a job's event log."""

    phases: list[Phase] = field(default_factory=list)  # The phases that have started, in order
    phase_fraction: float = 0.0  # The completed fraction of the last phase
    notes: list[str] = field(default_factory=list)
    error: str | None = None


class JobSnapshot(NamedTuple):
    """The state of a job at one moment."""

    name: str
    spec: JobSpec
    file_names: list[str]
    progress: JobProgress
    is_running: bool


@dataclass(frozen=True)
class Job:
    """A job's directory, which holds its spec, a copy of its upload, its event log and its lock file."""

    directory: Path

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def output_directory(self) -> Path:
        return self.directory.parent.parent / self.name

    @property
    def files(self) -> list[Path]:
        return Upload(self.directory).files

    def create(self, spec: JobSpec, upload: Upload) -> None:
        self.directory.mkdir(OWNER_ONLY_MODE, parents=True)
        (self.directory / IGNORE_FILE).write_text("*\n")
        upload.copy_to(self.directory)
        (self.directory / SPEC_FILE).write_text(json.dumps(dict(zip(SPEC_KEYS, spec, strict=True))))

    def read_spec(self) -> JobSpec:
        saved_spec = json.loads((self.directory / SPEC_FILE).read_bytes())
        return JobSpec(*(saved_spec[key] for key in SPEC_KEYS))

    def create_lock(self) -> BaseFileLock:
        """Return the lock, not yet acquired, that a server holds for as long as the job's worker may run."""
        return FileLock(self.directory / LOCK_FILE, thread_local=False)

    def is_locked(self) -> bool:
        """Return whether this server, or another with the same runs directory, holds the job's lock."""
        try:
            with self.create_lock().acquire(timeout=0):
                return False
        except Timeout:
            return True

    def append_event(self, **event: object) -> None:
        """Log progress (`phase` and its completed fraction, `share`), a `note`, or an error (`problem`)."""
        with (self.directory / EVENTS_FILE).open("a") as stream:
            stream.write(json.dumps(event) + "\n")

    def read_progress(self) -> JobProgress:
        progress, events_path = JobProgress(), self.directory / EVENTS_FILE
        # The worker may still be writing the text after the last newline.
        *lines, _partial_line = (events_path.read_text() if events_path.exists() else "").split("\n")
        for line in lines:
            match json.loads(line):
                case {"phase": phase, "share": fraction}:
                    if phase not in progress.phases:
                        progress.phases.append(Phase(phase))
                    progress.phase_fraction = fraction
                case {"note": note}:
                    progress.notes.append(note)
                case {"problem": error}:
                    progress.error = error
        return progress

    def read_snapshot(self) -> JobSnapshot:
        file_names = [file.name for file in self.files]
        return JobSnapshot(self.name, self.read_spec(), file_names, self.read_progress(), self.is_locked())


class _Worker(NamedTuple):
    """A training subprocess, and the job's lock, which the server holds until that process exits."""

    process: subprocess.Popen[bytes]
    lock: BaseFileLock


class JobManager:
    """The jobs of one runs directory, and the workers that this server has started. It is thread-safe."""

    def __init__(self, runs_directory: Path, device: DeviceName = "auto") -> None:
        self.directory, self.device = runs_directory / JOBS_SUBDIRECTORY, device
        self._workers: dict[str, _Worker] = {}
        self._mutex = threading.RLock()

    def list_unfinished(self) -> dict[str, JobSnapshot]:
        """Return the running, stopped and failed jobs by name."""
        with self._mutex:
            directories = sorted(path.parent for path in self.directory.glob(f"*/{SPEC_FILE}"))
            return {directory.name: Job(directory).read_snapshot() for directory in directories}

    def start(self, spec: JobSpec, upload: Upload, requested_name: str | None = None) -> str:
        """Start a job and return its name. If a job with the same `spec` is running, return that job's name."""
        with self._mutex:
            snapshots = self.list_unfinished().values()
            for snapshot in snapshots:
                if snapshot.is_running and snapshot.spec == spec:  # The form was submitted twice.
                    return snapshot.name
            _check_no_job_is_running(snapshots)
            job = Job(self.directory / self._make_unique_name(requested_name or _get_default_name(spec, upload)))
            try:
                job.create(spec, upload)
            except OSError:
                shutil.rmtree(job.directory, ignore_errors=True)
                raise
            self._spawn_worker(job)
            return job.name

    def resume(self, name: str) -> None:
        """Restart a stopped job from its last checkpoint."""
        with self._mutex:
            if (job := self._find_stopped_job(name)) is not None:
                _check_no_job_is_running(self.list_unfinished().values())
                self._spawn_worker(job)

    def cancel(self, name: str) -> None:
        """Kill a job's worker. That is always safe: it overwrites nothing, and only complete checkpoints are kept."""
        with self._mutex:
            if worker := self._workers.get(name):
                worker.process.kill()
                self._finalize_job(Job(self.directory / name), worker)
            elif (snapshot := self.list_unfinished().get(name)) and snapshot.is_running:
                raise UserError(f"Another workbench is training {name}.", value=name, hint="Cancel it there.")

    def cancel_all(self) -> None:
        """Kill the workers that this server has started."""
        for name in list(self._workers):
            self.cancel(name)

    def clear(self, name: str) -> None:
        """Delete a stopped job's checkpoints and its directory, which has the copy of the upload."""
        with self._mutex:
            if (job := self._find_stopped_job(name)) is not None:
                RunDirectory(job.output_directory, resume=False, overwrite=True).discard()
                shutil.rmtree(job.directory)

    def _find_stopped_job(self, name: str) -> Job | None:
        snapshot = self.list_unfinished().get(name)
        return Job(self.directory / name) if snapshot and not snapshot.is_running else None

    def _make_unique_name(self, requested_name: str) -> str:
        """Convert `requested_name` to a directory name, and append -2, -3 and so on if that is in use."""
        stem = regex.sub(r"[^\w-]+", "-", requested_name)[:MAX_JOB_NAME_LENGTH].strip("-") or "model"
        candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(name for name in candidates if not self._is_name_in_use(name))

    def _is_name_in_use(self, name: str) -> bool:
        job = Job(self.directory / name)
        paths = job.directory, job.output_directory, get_staging_directory(job.output_directory)
        return any(path.exists() for path in paths)

    def _spawn_worker(self, job: Job) -> None:
        lock = job.create_lock()
        lock.acquire()
        (job.directory / EVENTS_FILE).write_text("")
        # -P keeps the working directory off sys.path, so that none of the user's files shadows a module.
        command = [sys.executable, "-P", "-m", "tweet_models.app.worker", str(job.directory), self.device]
        worker = self._workers[job.name] = _Worker(subprocess.Popen(command), lock)
        threading.Thread(target=self._finalize_job, args=(job, worker), daemon=True).start()

    def _finalize_job(self, job: Job, worker: _Worker) -> None:
        """Wait for the worker to exit, release the lock, and delete the job's directory if the job succeeded."""
        worker.process.wait()
        with self._mutex:
            if self._workers.get(job.name) is worker:  # After `cancel`, two threads get here.
                del self._workers[job.name]
                worker.lock.release()
                if job.output_directory.exists() and not job.read_progress().error:
                    shutil.rmtree(job.directory)


def _check_no_job_is_running(snapshots: Iterable[JobSnapshot]) -> None:
    for snapshot in snapshots:
        if snapshot.is_running:
            raise UserError(f"{snapshot.name} is still training.", hint="Wait for it, or cancel it.")


def _get_default_name(spec: JobSpec, upload: Upload) -> str:
    """Name an update after the previous model without its numeric suffix, and any other job after its first file."""
    if spec.task == "update":
        return regex.sub(r"-\d\d?$", "", Path(spec.previous_model_path).name)
    return f"{upload.stem[: MAX_JOB_NAME_LENGTH - len('-lm')]}-lm" if spec.task == "lm" else upload.stem
