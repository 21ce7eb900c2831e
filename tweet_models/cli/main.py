"""The entry point of `tweet-models`: runs a command, and handles logging, signals, closed streams and exit codes."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from tweet_models.cli.parser import build_kwargs, build_parser
from tweet_models.cli.printing import render_flags
from tweet_models.exceptions import Message, UserError
from tweet_models.utils.formatting import escape_control_characters
from tweet_models.utils.runtime import handle_termination_signals

# How long a process other than rank 0 waits before it reports an error. If rank 0 has the same error, the launcher
# terminates the others in this time, so the message appears once.
SECONDARY_RANK_DELAY_SECONDS = 10


class SignalInterrupt(KeyboardInterrupt):
    """Raised on a termination signal, so that the same cleanup runs as after Ctrl-C."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def main(argv: Sequence[str] | None = None) -> int:
    """Parse `argv`, run the selected command, and return the exit code."""
    args = build_parser().parse_args(argv)
    return run_command(lambda: args.command(**build_kwargs(args.command, args)), can_resume="resume" in args)


def run_command(command: Callable[[], None], *, can_resume: bool) -> int:
    """Run `command` with logging to stderr, and return its exit code.

    The code is 0 on success, 2 after a `UserError` or an `OSError`, and 128 plus the signal number after a signal.
    """
    _open_missing_streams()
    logger, handler = logging.getLogger("tweet_models"), logging.StreamHandler()
    handler.addFilter(_render_log_record)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with handle_termination_signals(_raise_interrupt):
            command()
            sys.stdout.flush()
    except BrokenPipeError:  # The reader closed the pipe, as `| head` does.
        pass
    except (UserError, OSError) as error:
        hint = "" if isinstance(error, UserError) else ". Check the path, its permissions and the free disk space."
        prefix, rank = "error", os.environ.get("LOCAL_RANK", "0")
        if rank != "0":
            time.sleep(SECONDARY_RANK_DELAY_SECONDS)
            prefix = f"error on local rank {rank}"
        logger.error(Message("{}: {}{}", prefix, error.message if isinstance(error, UserError) else error, hint))
        return 2
    except KeyboardInterrupt as interrupt:
        logger.error("Interrupted.%s", " Add --resume to continue the run." if can_resume else "")
        return 128 + (interrupt.signal_number if isinstance(interrupt, SignalInterrupt) else signal.SIGINT)
    finally:
        _discard_unwritable_output()
        logger.removeHandler(handler)
    return 0


def _render_log_record(record: logging.LogRecord) -> bool:
    """Spell a record's parameters as flags and escape its control characters. As a filter, it keeps every record."""
    record.msg, record.args = render_flags((record.msg, record.args))
    record.msg, record.args = escape_control_characters(record.getMessage()), None
    return True


def _raise_interrupt(signal_number: int) -> NoReturn:
    raise SignalInterrupt(signal_number)


def _open_missing_streams() -> None:
    """Open the null device for each standard stream that was closed at startup (`>&-`), which Python sets to None."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115


def _discard_unwritable_output() -> None:
    """Redirect stdout to the null device if it cannot be flushed, or Python retries at exit and prints a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
