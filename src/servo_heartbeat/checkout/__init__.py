"""Private checkouts of the base, what an agent changed in one, and the worktree that keeps it."""
