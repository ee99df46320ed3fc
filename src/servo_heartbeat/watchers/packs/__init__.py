"""The packs that ship with heartbeat, one scanner a file."""
