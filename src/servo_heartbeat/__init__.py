"""An unattended maintainer for a repository. Start reading at `beat`."""
