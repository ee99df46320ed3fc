"""The oracle, `oracle.sh`: finding it, checking it, and reading its verdict."""

import codecs
import json
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from servo_heartbeat.config.load import CONFIG_PATH
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.proof.checks import CheckVerdict, read_checks
from servo_heartbeat.proof.reports import CaseResult, read_reports
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.system.files import decode, open_file, read_plain_file, read_text
from servo_heartbeat.system.git import FileMode, Git, ignored_by_git, left_out_by_git
from servo_heartbeat.system.process import Finished

ORACLE = "oracle.sh"
MANIFEST = ".servo/install.json"

_MAX_BYTES = 2**20  # of the oracle, and of the manifest
_MAX_LOG_BYTES = 64 * 2**20  # of one check
_MAX_REPORTS_NAMED = 5
_MAX_TAIL_LINES = 12
_MAX_TAIL_CHARACTERS = 1500

_HOW_TO_RAISE_THE_TIMEOUT = (
    "To allow more, raise `oracle.timeout` in .servo/heartbeat.yml, or SERVO_GATE_TIMEOUT if that is set."
)

_COMPOSITE = re.compile(r"^oracle: composite=(-?\d{1,9}(?:\.\d+)?)", re.MULTILINE)
_MISSING_TOOL = re.compile(
    r"^\S*python[\d.]*: No module named (pytest|ruff|mypy|flake8|tox|nox)$", re.MULTILINE
)
_PYTEST_STOP = re.compile(r"^(\x1b\[[\d;]*m)*!+ (stopping after|(xdist\S*)?Interrupted)", re.MULTILINE)
_STATUS_BY_EXIT_CODE = {0: OracleStatus.GREEN, 1: OracleStatus.RED}


def tail_of(output: str) -> str:
    """Return the last lines of a command's output."""
    return "\n".join(output.splitlines()[-_MAX_TAIL_LINES:])[-_MAX_TAIL_CHARACTERS:]


class Verdict(Struct, frozen=True, omit_defaults=True):
    """The result of one run of the oracle."""

    status: OracleStatus
    output: str = ""  # the start and the end of it
    composite: float | None = None  # the score, if the oracle printed one
    # By test name. Empty if the oracle wrote no test report.
    tests: dict[str, CaseResult] = field(default_factory=dict)
    # By check name. Empty if the oracle's output does not end with a block of results.
    checks: dict[str, CheckVerdict] = field(default_factory=dict)
    unreadable_reports: tuple[str, ...] = ()
    stopped_early: bool = False  # a test runner stopped before its last test
    blocked_hosts: tuple[str, ...] = ()  # those that a closed network refused
    failed_in_setup: bool = False

    @property
    def failing_tests(self) -> frozenset[str]:
        """The tests that failed, and the files or suites that could not be loaded."""
        return frozenset(name for name, result in self.tests.items() if result.is_failure)

    @property
    def test_count(self) -> int:
        return sum(result is not CaseResult.UNLOADED for result in self.tests.values())

    @property
    def is_green(self) -> bool:
        return self.status is OracleStatus.GREEN

    @property
    def output_tail(self) -> str:
        return tail_of(self.output)

    @property
    def failure_tails(self) -> str:
        """The end of each failed check's output, which later checks would push out of `output_tail`.

        It is `output_tail` unless a failed check starts with `== NAME`, as in the generated oracle.
        """
        if not self.checks:
            return self.output_tail
        names = "|".join(map(re.escape, self.checks))
        _, *parts = re.split(rf"^== ({names})$", self.output, flags=re.MULTILINE)
        tails = [
            f"== {name}\n{tail_of(text.strip())}"
            for name, text in zip(parts[::2], parts[1::2], strict=True)
            if not self.checks[name].passed
        ]
        return "\n".join(tails) or self.output_tail


class CiEvidence(Struct, frozen=True, omit_defaults=True):
    """What CI shows about the failures of a base."""

    state: str  # a digest of CI's results when this was read
    commit: str | None = None  # where CI really ran and passed
    verdict: Verdict | None = None  # the oracle's on that commit, unless it is the base
    failing_now: tuple[str, ...] = ()  # the base's failing tests and checks that CI fails on too
    obstacle: str | None = None  # why a commit that CI passed cannot be used


class Baseline(Struct, frozen=True):
    """The saved verdict on a base commit."""

    key: str  # changes with anything that could change the verdict
    verdict: Verdict  # of the first run
    is_flaky: bool = False  # The second run was green. Only earlier releases read this.
    run_id: str = ""  # of the beat that ran the oracle
    reruns: tuple[Verdict, ...] = ()
    ci: CiEvidence | None = None
    commit: str = ""
    reported_red: str = ""  # a digest of the reports of a red base that were known when the oracle ran


class Oracle(Struct, frozen=True):
    """The oracle of one commit."""

    script: str
    untracked: dict[str, bytes]  # the oracle and the manifest, if uncommitted; each checkout gets a copy


def require_oracle(target: Path) -> None:
    """Raise a Refusal unless the target has a valid manifest and an executable oracle."""
    check_manifest(target)
    check_oracle(target)


def check_manifest(target: Path) -> None:
    """Raise a Refusal unless the manifest is a JSON object with the required keys."""
    try:
        manifest = json.loads(read_text(target / MANIFEST, _MAX_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        what = f"there is no {MANIFEST} in {target}"
        hint = _parent_folder_hint(target) or _hidden_files_hint(target)
        raise Refusal(Reason.MANIFEST_MISSING, what, hint) from None
    except OSError as error:
        raise Refusal(Reason.MANIFEST_MALFORMED, f"{MANIFEST} cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise Refusal(Reason.MANIFEST_MALFORMED, f"{MANIFEST} cannot be read as JSON: {error}") from error
    for key in ("installed_tier", "components"):
        if not isinstance(manifest, dict) or key not in manifest:
            raise Refusal(Reason.MANIFEST_MALFORMED, f"{MANIFEST} has no {key!r}")


def check_oracle(target: Path) -> None:
    """Raise a Refusal unless the oracle in the working tree is an executable file of a readable size."""
    if not (target / ORACLE).is_file():
        raise Refusal(Reason.ORACLE_MISSING, f"there is no {ORACLE} in {target}", _hidden_files_hint(target))
    if not (target / ORACLE).stat().st_mode & stat.S_IXUSR:
        raise Refusal(Reason.ORACLE_NOT_EXECUTABLE, f"{ORACLE} is not executable")
    try:
        open_file(target / ORACLE, _MAX_BYTES).close()
    except OSError as error:
        what = f"{ORACLE} cannot be read: {error.strerror}"
        hint = "Make it a short script that starts your checks."
        raise Refusal(Reason.ORACLE_ENV_ERROR, what, hint) from error


def check_runnable(script: bytes) -> None:
    """Raise a Refusal if the script's #! line cannot work. A shell's own error would not show the cause."""
    if script.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        what = f"{ORACLE} starts with a byte order mark, which hides its #! line"
        raise Refusal(Reason.ORACLE_ENV_ERROR, what, "Save it as UTF-8 without a mark, and commit.")
    if script.partition(b"\n")[0].endswith(b"\r"):
        hint = f"Save it with LF line ends, add `{ORACLE} eol=lf` to .gitattributes, and commit."
        raise Refusal(Reason.ORACLE_ENV_ERROR, f"{ORACLE} has Windows line ends (CRLF)", hint)


def read_oracle(target: Path, commit: str) -> Oracle:
    """Return the commit's oracle, or the untracked copy if it has none. Raise a Refusal if it cannot run."""
    git = Git(target)
    if git.text("ls-tree", commit, "--", ORACLE).startswith(FileMode.FILE):
        raise Refusal(Reason.ORACLE_NOT_EXECUTABLE, f"{ORACLE} was committed without its executable bit")
    untracked = untracked_copies(target, commit)
    script = untracked[ORACLE] if ORACLE in untracked else git.run("cat-file", "blob", f"{commit}:./{ORACLE}")
    check_runnable(script)
    return Oracle(decode(script), untracked)


def untracked_copies(target: Path, commit: str) -> dict[str, bytes]:
    """Return the working tree's oracle and manifest, by path, leaving out those that the commit has."""
    tracked = Git(target).text("ls-tree", "--name-only", commit, "--", ORACLE, MANIFEST).splitlines()
    copies = {}
    for path in (ORACLE, MANIFEST):
        if path not in tracked:
            with suppress(OSError), open_file(target / path, _MAX_BYTES) as file:
                copies[path] = file.read()
    return copies


def oracle_text(target: Path, git: Git, commit: str, prefix: str) -> str:
    """Return the text of the committed oracle, or else of the untracked copy, or else an empty string.

    This is for callers that also work without an oracle. `git` is a repository that has the commit.
    """
    if committed := git.text_or_none("cat-file", "blob", f"{commit}:{prefix}{ORACLE}"):
        return committed
    try:
        return read_text(target / ORACLE, _MAX_BYTES)
    except OSError:
        return ""


def read_verdict(
    finished: Finished,
    reports: Path,
    project: Path,
    timeout: float,
    started: float | None = None,
    redact: Callable[[str], str] = str,
) -> Verdict:
    """Build the verdict from the oracle's exit code, its output and the test reports that it wrote."""
    status = _STATUS_BY_EXIT_CODE.get(finished.code, OracleStatus.BROKEN)
    output = finished.output.rstrip()
    if finished.timed_out:
        status = OracleStatus.BROKEN
        output += f"\n[The oracle was ended after {timeout:g} s. {_HOW_TO_RAISE_THE_TIMEOUT}]"
    elif status is OracleStatus.RED and _MISSING_TOOL.search(output):
        status = OracleStatus.BROKEN
        output += "\n[Python exited 1 because a tool is not installed, so this run is neither green nor red.]"
    elif status is OracleStatus.BROKEN:
        output += f"\n[The oracle exited {finished.code}. It must exit 0 (green) or 1 (red).]"
    composites = _COMPOSITE.findall(output)
    reported = read_reports(reports, project, output=finished.output, started=started)
    if unreadable := reported.unreadable:
        names = ", ".join(map(repr, unreadable[:_MAX_REPORTS_NAMED]))
        output += f"\n[Test reports that are corrupt or too large: {len(unreadable)}, such as {names}.]"

    def read_log(check: str) -> str | None:
        log = None if reports.is_symlink() else read_plain_file(reports / f"{check}.log", _MAX_LOG_BYTES)
        if log is None:
            return None
        # The checkout's folder, and the home and temp folders beside it, differ from beat to beat.
        text = redact(log.decode(errors="replace")).replace(str(project), ".")
        return text.replace(str(reports.parent.parent), "")

    checks = read_checks(finished.output, reported, read_log)
    logs = (read_log(name) or "" for name, check in checks.items() if check.runs_tests and not check.passed)
    return Verdict(
        status,
        output.lstrip("\n"),
        composite=float(composites[-1]) if composites else None,
        tests=reported.tests,
        checks=checks,
        unreadable_reports=reported.unreadable,
        stopped_early=reported.stopped_early or any(map(_PYTEST_STOP.search, (output, *logs))),
    )


def _hidden_files_hint(target: Path) -> str | None:
    """Return a hint if a sparse checkout or a .gitignore hides the files that `init` wrote."""
    if left_out := left_out_by_git(target, (ORACLE, MANIFEST, CONFIG_PATH)):
        return (
            f"This sparse checkout leaves out {', '.join(left_out)}. Add the folder with "
            "`git sparse-checkout add`, or remove `sparse-checkout` from actions/checkout."
        )
    if not (ignored := ignored_by_git(target, (ORACLE, MANIFEST, CONFIG_PATH))):
        return None
    add = f"git add --force {' '.join(ignored)}"
    return f"A .gitignore hides heartbeat's files. Run `heartbeat init`, then `{add}`, and commit."


def _parent_folder_hint(target: Path) -> str | None:
    """Point to a parent folder that has a manifest. The usual hint, `init`, would create a second one."""
    for folder in target.parents:
        if os.path.isfile(folder / MANIFEST):  # noqa: PTH113 (it returns False without permission)
            return (
                f"Give {folder}, which has one, as the target. "
                "Or run `heartbeat init` to set up this folder separately."
            )
    return None
