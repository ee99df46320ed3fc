"""GitHub's API as typed records, with errors that name their mend."""
