"""One beat, and the triage that a person does by hand."""
