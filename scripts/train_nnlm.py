#!/usr/bin/env python
"""`tweet-models lm train`, with every flag of `TrainingArguments` and `--push_to_hub`."""

from tweet_models.cli import lm_commands, training_scripts

if __name__ == "__main__":
    raise SystemExit(training_scripts.main(lm_commands.run_train))
