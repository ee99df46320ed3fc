"""A small sample repository, for a real beat that needs no key and no network."""
