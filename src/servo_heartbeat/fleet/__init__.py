"""Shares one ceiling over many repositories as matrix jobs, and sums up what they did."""
