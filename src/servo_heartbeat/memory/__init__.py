"""Keeps the state of a beat for the next one, which runs on another machine."""
