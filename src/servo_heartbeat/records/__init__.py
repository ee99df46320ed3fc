"""Typed records and the pure rules over them. Nothing here has an effect."""
