"""Reads `.servo/heartbeat.yml`, and lays flags and inputs over it."""
