"""Decides whether a patch is proven. docs/proof.md has the rules."""
