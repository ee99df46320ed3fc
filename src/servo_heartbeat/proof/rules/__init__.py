"""The rules that a patch must keep, as pure functions over its contents."""
