"""The `heartbeat` command."""
