"""The `tweet-models` command."""
