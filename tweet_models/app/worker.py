"""The subprocess that runs one training job, and writes its progress, notes and error to the job's event log.

Usage: python -m tweet_models.app.worker JOB_DIRECTORY DEVICE

JSON would drop the parameter references of a `Message`, so each is logged with its parameters already spelled as the
labels of the job's form.
"""

import logging
import os
import signal
import sys
import threading
from functools import lru_cache
from pathlib import Path

import tweet_models
from tweet_models.app.forms import format_message
from tweet_models.app.jobs import Job
from tweet_models.arguments import Phase
from tweet_models.exceptions import Message, UserError


class EventLogHandler(logging.Handler):
    """A logging handler that appends each record to a job's event log as a note."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.task = job, job.read_spec().task

    def emit(self, record: logging.LogRecord) -> None:
        message = record.msg if isinstance(record.msg, Message) else record.getMessage()
        self.job.append_event(note=format_message(message, self.task))


def run_job(job: Job, device: str) -> None:
    """Call the training function of the job's task, and log its progress and any error that it raises."""

    @lru_cache(1)  # An event that equals the previous one is not logged.
    def log_progress(phase: Phase, fraction: float) -> None:
        job.append_event(phase=phase, share=fraction)

    spec = job.read_spec()
    options = spec.options
    options["device"] = device
    options["resume"] = True  # Without a checkpoint, training starts from the beginning.
    options["progress"] = lambda phase, fraction: log_progress(phase, round(fraction, 2))
    try:
        match spec.task:
            case "classifier":
                tweet_models.train_classifier(job.files, job.output_directory, **options)
            case "lm":
                tweet_models.train_nnlm(job.files, job.output_directory, **options)
            case "update":
                previous_model = Path(spec.previous_model_path)
                tweet_models.update_classifier(previous_model, job.files, job.output_directory, **options)
    except UserError as error:
        job.append_event(problem=format_message(error.message, spec.task))
    except OSError as error:
        job.append_event(problem=str(error))
    except Exception as error:
        job.append_event(problem=f"Training failed unexpectedly ({error!r}). The terminal has the traceback.")
        raise


def exit_with_server(job: Job) -> None:
    """Exit when the job's lock becomes free, which happens however the server's process ends."""
    with job.create_lock():
        os._exit(1)


def main() -> None:
    job = Job(Path(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, but is for the server.
    threading.Thread(target=exit_with_server, args=(job,), daemon=True).start()
    logger = logging.getLogger("tweet_models")
    logger.addHandler(EventLogHandler(job))
    logger.setLevel(logging.INFO)
    run_job(job, device=sys.argv[2])


if __name__ == "__main__":
    main()
