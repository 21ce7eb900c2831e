"""Measure time and peak memory on large synthetic files.

`reader` compares `make_splits` with pandas. `large` trains on 2,000,000 posts and scores them.
"""

import argparse
import tempfile
from pathlib import Path

from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.processes import CLI_COMMAND, measure_command, measure_python, write_posts

READER_SETUP, READER_CODE = "import datasets; from tweet_models import make_splits", "make_splits(sys.argv[1])"
PANDAS_CODE_BY_FORMAT = {
    "csv": "pandas.read_csv(sys.argv[1], dtype=str, na_filter=False)",
    "jsonl": "pandas.read_json(sys.argv[1], lines=True)",
}


def benchmark_reader(directory: Path) -> None:
    rows = []
    for file_format, pandas_code in PANDAS_CODE_BY_FORMAT.items():
        for row_count in (100_000, 1_000_000):
            path = write_posts(directory / f"posts.{file_format}", row_count)
            reader_costs = measure_python(READER_SETUP, READER_CODE, path)
            pandas_costs = measure_python("import pandas", pandas_code, path)
            rows.append([f"{row_count:,} rows of {file_format}", *reader_costs, *pandas_costs])
    print_table(["", "Read, label and split, s", "MB", "pandas, s", "MB"], rows)


def benchmark_large_file(directory: Path) -> None:
    model_path, large_path = str(directory / "model"), write_posts(directory / "large.csv", 2_000_000)
    costs = measure_command(*CLI_COMMAND, "train", large_path, "-o", model_path, "--preset", "fast")
    rows = [["Train fast on 2,000,000", *costs]]
    for row_count, path in ((200_000, write_posts(directory / "small.csv", 200_000)), (2_000_000, large_path)):
        output_path = str(directory / f"scores-{row_count}.csv")
        costs = measure_command(*CLI_COMMAND, "predict", model_path, "--input", path, "--output", output_path)
        rows.append([f"Score {row_count:,}", *costs])
    print_table(["", "Seconds", "MB"], rows)


def main() -> None:
    benchmarks = {"reader": benchmark_reader, "large": benchmark_large_file}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    run_benchmark = benchmarks[parser.parse_args().benchmark]
    with tempfile.TemporaryDirectory() as temp_directory:
        run_benchmark(Path(temp_directory))


if __name__ == "__main__":
    main()
