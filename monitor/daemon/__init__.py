"""The `run` command: a supervisor process and one worker process per live source."""
