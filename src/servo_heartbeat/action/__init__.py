"""The `heartbeat-action` command: the entry point of the GitHub Action."""
