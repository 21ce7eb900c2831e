"""Job directories and the worker's event log, without a browser."""

import json
import logging

import pytest

import tweet_models
from tweet_models.app.jobs import Job, JobManager, JobProgress, JobSnapshot, JobSpec
from tweet_models.app.uploads import UploadStore
from tweet_models.app.worker import EventLogHandler, run_job
from tweet_models.arguments import Phase
from tweet_models.exceptions import Message, Parameter, UserError


@pytest.fixture
def job(tweets_csv, runs_directory):
    """A classifier job called `mine` that has not been started."""
    uploads, job = UploadStore(), Job(runs_directory / ".jobs/mine")
    with tweets_csv.open("rb") as contents:
        job.create(JobSpec("classifier", {}, upload_key="key"), uploads.add([(tweets_csv.name, contents)]))
    return job


def test_job_files_keep_their_json_keys(job, runs_directory):
    saved_spec = {"task": "classifier", "options": {}, "upload": "key", "update": "", "predecessor": ""}
    assert json.loads((job.directory / "order.json").read_text()) == saved_spec

    saved_spec |= {"task": "update", "options": {"preset": "fast"}, "update": "runs/old", "predecessor": "/runs/old"}
    (job.directory / "order.json").write_text(json.dumps(saved_spec))
    phase = next(iter(Phase))
    events = [{"phase": phase, "share": 0}, {"note": "A note"}, {"phase": phase, "share": 0.5}, {"problem": "An error"}]
    (job.directory / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events) + '{"no')
    expected_spec = JobSpec("update", {"preset": "fast"}, "key", "runs/old", "/runs/old")
    expected_progress = JobProgress([phase], 0.5, ["A note"], "An error")
    expected_snapshot = JobSnapshot("mine", expected_spec, ["tweets.csv"], expected_progress, is_running=False)
    assert JobManager(runs_directory).list_unfinished() == {"mine": expected_snapshot}


def test_worker_logs_notes_and_errors_with_field_labels(job, monkeypatch):
    logger = logging.Logger("training")
    logger.addHandler(EventLogHandler(job))

    def raise_user_error(*arguments, **options):
        logger.warning(Message("100% of the dates are guessed. Set {}.", Parameter("date_column")))
        logger.warning("Read %d rows.", 3)
        raise UserError("The disk is full.", hint=Message("Free some space, then use {}.", Parameter("resume", True)))

    monkeypatch.setitem(vars(tweet_models), "train_classifier", raise_user_error)
    run_job(job, device="cpu")
    progress = job.read_progress()
    assert progress.notes == ["100% of the dates are guessed. Set “Date column”.", "Read 3 rows."]
    assert progress.error == "The disk is full. Free some space, then use “Resume”."


@pytest.mark.slow
def test_clear_deletes_checkpoints_and_upload_unless_the_job_is_locked(job, runs_directory):
    def raise_interrupt(phase, fraction):
        if fraction > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tweet_models.train_classifier(
            job.files, job.output_directory, preset="fast", training_args={"save_steps": 2}, progress=raise_interrupt
        )
    with job.create_lock():  # Another server would hold this lock while it runs the job.
        JobManager(runs_directory).clear("mine")
    assert sorted(path.name for path in runs_directory.iterdir()) == [".jobs", "mine.partial"]
    assert job.files
    JobManager(runs_directory).clear("mine")
    assert list(runs_directory.rglob("*")) == [runs_directory / ".jobs"]
