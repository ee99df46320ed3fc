"""Agent Skills: find them, trust them, and give a task the few that fit it."""
