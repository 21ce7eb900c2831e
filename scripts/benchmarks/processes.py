"""Synthetic input files, and the time and peak memory of a fresh process.

This module imports little, because a child's peak memory is never reported below its parent's.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from tweet_models.data.synthetic import generate_synthetic_posts

CLI_COMMAND = (sys.executable, "-m", "tweet_models")
TIMER_TEMPLATE = "import sys, time\n{setup}\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
WRITE_CHUNK_ROWS = 20_000


def write_posts(path: Path, row_count: int, seed: int = 0) -> str:
    """Write distinct synthetic posts as CSV or JSONL, according to the suffix of `path`, and return the path.

    The posts have the ids, mentions, links and HTML entities that make real posts slow to clean.
    """
    rng = random.Random(0)
    vocabulary = [f"{rng.getrandbits(24):x}x" for _ in range(20_000)]
    rng.seed(seed)  # The vocabulary is the same for every seed.
    with path.open("w", encoding="utf-8", newline="") as stream:
        posts = generate_synthetic_posts(row_count, seed)
        for start in range(0, row_count, WRITE_CHUNK_ROWS):
            frame = pd.DataFrame(next(posts) for _ in range(min(WRITE_CHUNK_ROWS, row_count - start)))
            frame["text"] += [
                f" {' '.join(rng.choices(vocabulary, k=3))}"
                + " @friend" * (i % 3 == 0)
                + " &amp; more" * (i % 25 == 0)
                + f" https://t.co/{i:08x}" * (i % 2 == 0)
                for i in range(len(frame))
            ]
            frame["id"] = (1 + seed) * 10**18 + start + frame.index
            frame["user"] = [f"account{i % 50}" for i in range(len(frame))]
            if path.suffix == ".csv":
                frame.to_csv(stream, header=not start, index=False)
            else:
                stream.writelines(json.dumps(row) + "\n" for row in frame.to_dict("records"))
    return str(path)


def measure_command(*command: str, is_self_timed: bool = False) -> tuple[float, float]:
    """Run `command`, and return its duration in seconds and its peak memory in megabytes.

    With `is_self_timed`, the duration is the number that the command prints.
    """
    with tempfile.TemporaryFile() as stdout:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.DEVNULL)
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if wait_status:
            raise SystemExit(f"The command {command} exited with code {os.waitstatus_to_exitcode(wait_status)}.")
        stdout.seek(0)
        return round(float(stdout.read()) if is_self_timed else seconds, 3), round(usage.ru_maxrss / 1024)


def measure_python(setup: str, code: str, *arguments: str) -> tuple[float, float]:
    """Run `setup` and `code` in a fresh interpreter, and return the seconds of `code` and the peak megabytes."""
    program = TIMER_TEMPLATE.format(setup=setup, code=code)
    return measure_command(sys.executable, "-c", program, *arguments, is_self_timed=True)
