"""Checks that the manifest and the oracle are in place, and finds the base's own oracle."""

import codecs
import json
import stat
from pathlib import Path

from msgspec import Struct

from servo_heartbeat.records.patches import Mode
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.files import decode
from servo_heartbeat.system.git import Git

ORACLE = "oracle.sh"
MANIFEST = ".servo/install.json"
_MAX_MANIFEST_BYTES = 2**20


class Oracle(Struct, frozen=True):
    script: str
    untracked: dict[str, bytes]  # servo's uncommitted copies, which each checkout must be given


def check_in_place(target: Path) -> None:
    check_manifest(target)
    check_oracle(target)


def check_oracle(target: Path) -> None:
    if not (target / ORACLE).is_file():
        raise Refusal(Reason.ORACLE_MISSING, f"there is no {ORACLE} in {target}")
    if not (target / ORACLE).stat().st_mode & stat.S_IXUSR:
        raise Refusal(Reason.ORACLE_NOT_EXECUTABLE, f"{ORACLE} has no run bit")


def oracle_of(target: Path, commit: str) -> Oracle:
    git = Git(target)
    if git.text("ls-tree", commit, "--", ORACLE).startswith(Mode.FILE):
        raise Refusal(Reason.ORACLE_NOT_EXECUTABLE, f"{ORACLE} was committed without its run bit")
    untracked = untracked_copies(target, commit)
    script = untracked[ORACLE] if ORACLE in untracked else git.run("cat-file", "blob", f"{commit}:./{ORACLE}")
    check_runnable(script)
    return Oracle(decode(script), untracked)


def untracked_copies(target: Path, commit: str) -> dict[str, bytes]:
    tracked = Git(target).text("ls-tree", "--name-only", commit, "--", ORACLE, MANIFEST).splitlines()
    paths = (path for path in (ORACLE, MANIFEST) if path not in tracked and (target / path).is_file())
    return {path: (target / path).read_bytes() for path in paths}


def check_manifest(target: Path) -> None:
    try:
        if (target / MANIFEST).stat().st_size > _MAX_MANIFEST_BYTES:
            raise ValueError("it is over 1 MiB")
        manifest = json.loads(decode((target / MANIFEST).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        raise Refusal(Reason.MANIFEST_MISSING, f"there is no {MANIFEST} in {target}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(Reason.MANIFEST_MALFORMED, f"{MANIFEST} cannot be read as JSON: {error}") from error
    for key in ("installed_tier", "components"):
        if not isinstance(manifest, dict) or key not in manifest:
            raise Refusal(Reason.MANIFEST_MALFORMED, f"{MANIFEST} has no {key!r}")


def check_runnable(script: bytes) -> None:
    """A shell's own words for these faults point nowhere near the cause."""
    if script.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        what = f"{ORACLE} starts with a byte order mark, which hides its #! line"
        raise Refusal(Reason.ORACLE_ENV_ERROR, what, "Save it as UTF-8 without a mark, and commit.")
    if script.partition(b"\n")[0].endswith(b"\r"):
        mend = f"Save it with LF line ends, add `{ORACLE} eol=lf` to .gitattributes, and commit."
        raise Refusal(Reason.ORACLE_ENV_ERROR, f"{ORACLE} has Windows line ends (CRLF)", mend)
