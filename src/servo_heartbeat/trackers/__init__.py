"""Keeps an issue tracker in step with the watchers' findings."""
