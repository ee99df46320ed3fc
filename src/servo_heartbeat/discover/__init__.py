"""Reads signals into the inbox. A file per source."""
