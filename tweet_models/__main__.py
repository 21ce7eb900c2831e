"""The entry point of `python -m tweet_models`."""

from tweet_models.cli.main import main

raise SystemExit(main())
