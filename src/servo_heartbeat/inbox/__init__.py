"""The triage folder, and the inbox of findings in it."""
