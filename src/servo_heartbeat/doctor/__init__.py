"""`heartbeat doctor`: checks each prerequisite of a beat, and says what to mend."""
