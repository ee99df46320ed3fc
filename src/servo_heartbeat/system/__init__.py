"""The machine: files, the environment, git, child processes and their sandbox."""
