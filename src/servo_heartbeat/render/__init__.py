"""Records as text for a person. Nothing here has an effect."""
