"""Tries the steps of a project's CI in the sandbox, to find out which of them can run here."""

import logging
import platform
import re
import time
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.proof.reports import CaseResult, read_reports, report_variables
from servo_heartbeat.proof.rules.manifests import is_lock_file
from servo_heartbeat.proof.totals import parse_summary
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.system.files import decode, read_plain_file, write_atomically
from servo_heartbeat.system.process import Finished
from servo_heartbeat.workflows.commands import Command, exports_for
from servo_heartbeat.workflows.files import Repository
from servo_heartbeat.workflows.jobs import Machine
from servo_heartbeat.workflows.plan import choose_python, plan_jobs
from servo_heartbeat.workflows.shell import may_run_tests, statements, warm_up
from servo_heartbeat.workflows.steps import Exports, JobPlan, PlannedStep, Role, read_job
from servo_heartbeat.workspace.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_PROBE_SECONDS = 120
_MAX_SECONDS_WITHOUT_TESTS = 300  # The oracle runs several times for each fix.
_MAX_EXPORT_BYTES = 2**16
_MAX_CAUSE_CHARACTERS = 160

_OTHER_VERSION = "it needs another version of its language"
_NO_PROGRAM = "it needs a program that this machine lacks"
_CHANGES_FILES = "it changes files that git tracks"
_ENTER_A_COPY = """\
# This deletes tracked files, so it runs in a copy.
copy=$(mktemp -d) && trap 'rm -rf "$copy"' EXIT && cp -a . "$copy" && cd "$copy" || exit 2"""
_PROBE = """
version='import sys, venv; print("python %d.%d" % sys.version_info[:2])'
for python in python3 python3.{15..8}; do "$python" -I -c "$version" 2>/dev/null; done
node --print '"node " + parseInt(process.versions.node)' 2>/dev/null
"""
_EXPORT = re.compile(r"^(\w[\w-]*)(?:=(.*)|<<(\S+)\n((?s:.*?))\n\3)$", re.MULTILINE)
_ERROR = re.compile(r"^\W*(error|fatal)\b|(Error|Exception)\]?:", re.IGNORECASE)
_TOX_WITH_ALL_ENVIRONMENTS = re.compile(r"\btox(?![\w.-])(?!.* -e)")
_BUILDS = re.compile(r"build|compile|generat|make|configure|download|curl|wget|install")
_OLD_STYLE_OUTPUT = re.compile(r"^::set-output name=([\w-]+)::(.*)", re.MULTILINE)

# Signs in a failed step's output that the machine is at fault, not the code.
_CAUSES = {
    _OTHER_VERSION: re.compile(
        r"""no\ interpreter\ found | InterpreterNotFound | could\ not\ find\ python\ interpreter
        | interpreter\ \S+\ not\ found | failed\ to\ find\ interpreter | requires\ a\ different\ python
        | engine\ "node"\ is\ incompatible | UNSUPPORTED_ENGINE | requires\ (go|rustc)\ (>=\ )?\d
        | node:\ bad\ option | does\ not\ satisfy\ Python | failed\ to\ download\ .*/(cpython-|pypy)\d""",
        re.VERBOSE | re.IGNORECASE,
    ),
    "it needs a host that cannot be reached from here": re.compile(
        r"""could\ not\ resolve\ (host|proxy) | name\ or\ service\ not\ known | failure\ in\ name\ resolution
        | \b(ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b | network\ is\ unreachable | no\ such\ host | dns\ error
        | unable\ to\ access\ 'https?: | could\ not\ transfer\ artifact | UnknownHostException
        | failed\ to\ (download|fetch) | tunnel\ (connection\ )?failed | max\ retries\ exceeded\ with\ url
        | blocked\ by\ heartbeat | (reading|get)\ "?https://\S+\ .*(40[34]|50[23]|dial\ tcp)""",
        re.VERBOSE | re.IGNORECASE,
    ),
    _NO_PROGRAM: re.compile(
        r""":\ (command\ )?not\ found$ | executable\ (file\ |`\S+`\ )?not\ found | no\ such\ (sub)?command:
        | is\ not\ a\ full\ path\ and\ was\ not\ found\ in\ the\ PATH | could\ not\ find\ compiler
        | cannot\ connect\ to\ the\ docker | Can't\ locate\ \S+\ in\ @INC""",
        re.VERBOSE | re.IGNORECASE | re.MULTILINE,
    ),
}


class TriedStep(Struct, frozen=True):
    """A step with what its trial showed. `step.left_out` says why it cannot run here, if so."""

    step: PlannedStep
    passed: bool = False
    ran_tests: bool = False


class TriedJob(Struct):
    """A job with the steps that have been tried so far."""

    plan: JobPlan
    steps: list[TriedStep] = field(default_factory=list)


class Trial:
    """Runs jobs one after another in one workspace, as the oracle will."""

    def __init__(
        self, workspace: Workspace, repository: Repository, timeout: float, *, undoes_changes: bool = True
    ) -> None:
        """With `undoes_changes`, a step that changes tracked files is undone and left out."""
        self._undoes_changes = undoes_changes
        self._workspace = workspace
        self._repository = repository
        self._timeout = timeout
        self._kept_checks: set[str] = set()  # by their text
        self._runs = 0
        self._changed = self._changed_files()
        probe = workspace.run(["bash", "-c", _PROBE], timeout=_MAX_PROBE_SECONDS).output
        self.pythons: list[str] = re.findall(r"^python (\S+)", probe, re.MULTILINE)  # the default first
        self.machine = Machine(
            python=choose_python(repository, self.pythons),
            node="".join(re.findall(r"^node (\d+)", probe, re.MULTILINE)),
            is_arm=platform.machine() in ("arm64", "aarch64"),
        )

    def use_python(self, version: str) -> list[str]:
        """Make `python` this one of `pythons`. Return the lines of `setup` that do the same."""
        if version in ("", *self.pythons[:1]):
            return []
        script = f'python{version} -m venv --clear "$VIRTUAL_ENV"'
        self._workspace.run(["bash", "-c", script], timeout=_MAX_PROBE_SECONDS)
        return [script]

    def try_all(self) -> list[TriedJob]:
        return [self.try_job(plan) for plan in plan_jobs(self._repository, self.machine)]

    def try_job(self, plan: JobPlan) -> TriedJob:
        """Try each step of a job. A check that an earlier job has is not repeated."""
        wanted = (step.command.text for step in plan.checks if step.command and not step.left_out)
        if self._kept_checks.issuperset(wanted):
            return TriedJob(plan, [TriedStep(step) for step in plan.checks if step.left_out])
        job = TriedJob(plan)
        job.plan = read_job(self._repository, plan.run, plan.name, lambda step: self._try_step(step, job))
        return job

    def _try_step(self, step: PlannedStep, job: TriedJob) -> Exports | None:
        """Run the step and add it to the job. Return its exports, or None if it is left out."""
        if step.left_out or not step.command:
            job.steps.append(TriedStep(step))
            return None
        if step.role is Role.CHECK and step.command.text in self._kept_checks:
            return Exports()
        log.info("Trying %s: %s", one_line(job.plan.run.title), one_line(step.title))
        tried, exports = self._run(step, step.command, job)
        if adapted := self._adapt(step.command, tried):
            tried, exports = self._run(replace(step, command=adapted), adapted, job)
        if step.role is Role.CHECK and not tried.step.left_out:
            self._kept_checks.add(step.command.text)
            if script := warm_up(step.command.script):
                command = replace(adapted or step.command, script=script)
                prepared, _ = self._run(replace(step, role=Role.SETUP, command=command), command, job)
                if prepared.passed:
                    job.steps.append(prepared)
        if step.prepares and tried.step.left_out.startswith(_CHANGES_FILES):
            # It may have changed the installed packages too, so the earlier installs run again.
            for earlier in (done.step for done in job.steps if done.step.role is Role.SETUP and done.passed):
                self._run(earlier, earlier.command or Command("true"), job)
        job.steps.append(tried)
        return None if tried.step.left_out else exports

    def _adapt(self, command: Command, tried: TriedStep) -> Command | None:
        """Return a form of the command that avoids the reason why it was left out, if there is one."""
        reason = tried.step.left_out
        if tried.ran_tests and reason.startswith(_CHANGES_FILES):
            return replace(command, script=f"{_ENTER_A_COPY}\n{command.script}")
        if reason.startswith(_OTHER_VERSION) and _TOX_WITH_ALL_ENVIRONMENTS.search(command.script):
            minor = self.machine.python.partition(".")[2]
            other_pythons = rf"(.*-)?(pypy|py2|(py3\.?|3\.)(?!{minor}\b)\d)"
            return replace(command, variables={**command.variables, "TOX_SKIP_ENV": other_pythons})
        return None

    def _run(self, step: PlannedStep, command: Command, job: TriedJob) -> tuple[TriedStep, Exports]:
        workspace = self._workspace
        self._runs += 1
        folder = workspace.temp / f"trial-{self._runs}"
        (folder / "reports").mkdir(parents=True)
        workspace.sandbox.make_writable(folder)
        variables = {name: str(folder / name) for name in ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH")}
        if step.role is Role.CHECK:
            variables |= report_variables(workspace, folder / "reports")
        timeout = self._timeout
        if not (step.prepares or any(map(may_run_tests, statements(command.script)))):
            timeout = min(timeout or inf, _MAX_SECONDS_WITHOUT_TESTS)
        script = "\n".join([*exports_for(command.text, {}), command.text])
        started = time.time()
        finished = workspace.run(["bash", "-e", "-c", script], variables=variables, timeout=timeout)
        write_atomically(folder / "reports/step.log", finished.output.encode())
        results = set(read_reports(folder / "reports", workspace.project, started=started).tests.values())
        totals = parse_summary(finished.output)
        has_passes = CaseResult.PASSED in results or bool(totals and totals.ran and not totals.has_failures)
        ran_tests = has_passes or CaseResult.FAILED in results
        if finished.timed_out:
            reason = f"it did not finish in {timeout:g} s"
        elif finished.code and not (has_passes and CaseResult.FAILED in results):
            reason = _why_it_cannot_run(step, finished, job)
        else:
            reason = ""
        changes = self._undo_changes(keep_edits=ran_tests) if self._undoes_changes else []
        if changes and not finished.code:
            reason = f"{_CHANGES_FILES}, such as {changes[0]}"
        step = replace(step, left_out=self._portable(reason), was_tried=True)
        tried = TriedStep(step, not (finished.code or reason), ran_tests)
        return tried, self._read_exports(folder, finished.output)

    def _changed_files(self) -> dict[str, str]:
        """Return git's status letter for each tracked file that has changed."""
        command = ["git", "diff", "--name-status", "--no-renames", "--ignore-submodules", "-z", "HEAD"]
        listed = self._workspace.run(command, timeout=_MAX_PROBE_SECONDS).output
        return {path: status for status, path in re.findall(r"([A-Z])\0([^\0]+)\0", listed)}

    def _undo_changes(self, *, keep_edits: bool) -> list[str]:
        """Restore the tracked files that a step changed, and return those that count against it.

        Lock files do not count, nor do the files that a test run edits.
        """
        changed = {
            path: status for path, status in self._changed_files().items() if path not in self._changed
        }
        counted = [
            path
            for path, status in changed.items()
            if not is_lock_file(path) and (status == "D" or not keep_edits)
        ]
        if counted:
            self._workspace.run(["git", "reset", "--quiet", "--hard"], timeout=_MAX_PROBE_SECONDS)
        self._changed = {} if counted else self._changed | changed
        return counted

    def _read_exports(self, folder: Path, output: str) -> Exports:
        def read(name: str) -> str:
            return self._portable(decode(read_plain_file(folder / name, _MAX_EXPORT_BYTES) or b""))

        def assignments(name: str) -> dict[str, str]:
            return {found[1]: found[2] or found[4] or "" for found in _EXPORT.finditer(read(name))}

        outputs = dict(_OLD_STYLE_OUTPUT.findall(self._portable(output))) | assignments("GITHUB_OUTPUT")
        paths = [path for path in read("GITHUB_PATH").splitlines() if path not in ("", "${HOME}/.local/bin")]
        return Exports(outputs, assignments("GITHUB_ENV"), paths)

    def _portable(self, text: str) -> str:
        """Return the text with variables in place of this workspace's folders, and with no secret."""
        workspace = self._workspace
        folders = {
            "PATH": workspace.variables["PATH"],
            "GITHUB_WORKSPACE": workspace.checkout,
            "VIRTUAL_ENV": workspace.folder / "venv",
            "HOME": workspace.home,
            "RUNNER_TEMP": workspace.temp,
        }
        for name, folder in folders.items():
            text = text.replace(str(folder), f"${{{name}}}")
        return workspace.secrets.redact(text)


def _why_it_cannot_run(step: PlannedStep, finished: Finished, job: TriedJob) -> str:
    """Return why a step's failure says nothing about the code, or an empty string if it is simply red."""
    lines = [line.strip() for line in finished.output.splitlines() if line.strip()]
    missing = [tried.step for tried in job.steps if tried.step.left_out and _may_be_needed(tried.step)]
    # An install that was left out would have brought the program.
    lacks_install = any(earlier.prepares and earlier.was_tried for earlier in missing)
    for cause, line in _known_causes(lines):
        if not (cause == _NO_PROGRAM and lacks_install):
            return f"{cause} ({one_line(line, _MAX_CAUSE_CHARACTERS)})"
    errors = [line for line in lines if _ERROR.search(line[:1000])]
    last_line = one_line("".join((errors or lines)[-1:]), _MAX_CAUSE_CHARACTERS)
    if finished.never_started and not lacks_install:
        return f"{_NO_PROGRAM} ({last_line})"
    if services := job.plan.run.job.services:
        return f"it fails here, where its job's services ({', '.join(services)}) are not running"
    if missing:
        first = missing[0]
        return f'it fails without the step "{first.title}", which is left out because {first.left_out}'
    return "" if step.role is Role.CHECK else f"it fails here ({last_line})"


def _known_causes(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    return ((cause, line) for cause, sign in _CAUSES.items() for line in lines if sign.search(line[:1000]))


def _may_be_needed(step: PlannedStep) -> bool:
    """Return whether later steps may depend on a step: it installs, builds or changes files."""
    script = step.command.script if step.command else ""
    return (
        step.role is not Role.CHECK
        or step.left_out.startswith(_CHANGES_FILES)
        or bool(_BUILDS.search(script))
    )
