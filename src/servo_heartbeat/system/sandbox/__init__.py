"""Holds all code that an agent wrote or could have changed. docs/security.md has the threat model."""
