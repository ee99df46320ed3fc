"""Turns saved results into pull requests, issues and messages. Nothing else writes to GitHub."""
