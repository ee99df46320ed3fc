"""A checkout with its own `.git`, no remote, and nothing of the target's but the base and its history."""

from pathlib import Path

from servo_heartbeat.records.patches import Mode
from servo_heartbeat.system.git import Git, nul_separated
from servo_heartbeat.system.process import ToolError

_HISTORY = 50  # enough for an agent to find the commit that broke things


def clone(source: Path, commit: str, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    git, origin = Git(destination), Git(source)
    hashes = origin.text("rev-parse", "--show-object-format")
    git.run("init", "--quiet", "--template=", "--initial-branch=main", f"--object-format={hashes}")
    fetch = ("-c", "fetch.unpackLimit=1", "fetch", "--quiet", "--no-write-fetch-head", "--update-head-ok")
    try:
        git.run(*fetch, f"--depth={_HISTORY}", source, f"{commit}:refs/heads/main")
    except ToolError:  # A partial clone has the files of the commit that is checked out, and no older ones.
        git.run(*fetch, "--depth=1", source, f"{commit}:refs/heads/main")
    git.run("reset", "--quiet", "--hard")
    _fill_submodules(source, git)


def _fill_submodules(source: Path, git: Git) -> None:
    """From the target's own copies. One that the target has not fetched stays empty, as it is there."""
    for entry in nul_separated(git.run("ls-files", "--stage", "-z")):
        facts, _, path = entry.partition("\t")
        mode, commit, _ = facts.split()
        if (
            mode == Mode.SUBMODULE
            and (source / path / ".git").exists()
            and Git(source / path).commit_of(commit)
        ):
            clone(source / path, commit, git.folder / path)
