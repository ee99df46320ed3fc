"""Sends an agent to each open finding, and keeps what the oracle proves."""
