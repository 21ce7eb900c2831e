#!/usr/bin/env python
"""`tweet-models train`, with every flag of `TrainingArguments` and `--push_to_hub`."""

from tweet_models.cli import commands, training_scripts

if __name__ == "__main__":
    raise SystemExit(training_scripts.main(commands.run_train))
