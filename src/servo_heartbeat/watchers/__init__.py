"""Watchers: scanners whose findings keep their identity."""
