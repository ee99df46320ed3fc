"""Expands workflows into job runs, one for each matrix entry, and chooses the one that fits a machine."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.workflows.actions import commits_fixes, language_version
from servo_heartbeat.workflows.expressions import (
    Context,
    PartlyKnown,
    Unknown,
    evaluate,
    evaluate_text,
    may_hold,
    to_text,
)
from servo_heartbeat.workflows.files import Job, Repository, RunDefaults, Settings, UnreadableFile, Workflow

_MAX_MATRIX_ENTRIES = 256  # GitHub's own limit
_MAX_RUNS = 5000  # of one workflow, with those that it calls
_OTHER_SYSTEM = re.compile(r"windows|macos|\bwin\b|\bmac\b", re.IGNORECASE)
_ARM = re.compile(r"\barm|aarch", re.IGNORECASE)
_PUBLISHING_JOB = re.compile(r"(^|[\W_])(publish|deploy|release)($|[\W_])", re.IGNORECASE)
_MEASURING_JOB = re.compile(
    r"(?<![a-z])(bench(marks?)?|(ci)?fuzz(ing)?|stryker|mutation)(?![a-z])", re.IGNORECASE
)
_CHECKING_JOB = re.compile(r"test|check|lint", re.IGNORECASE)
_UNUSUAL_ENTRY = re.compile(
    r"nightly|beta|pypy|graal|experimental|lowest|oldest|msrv|valgrind|sanitiz|\b(dev|main|master|min\w*)\b",
    re.IGNORECASE,
)
_OTHER_THAN_TESTS = re.compile(r"\b(lint\w*|docs?|typ(e|es|ing)|mypy|style|format|fmt|pre-commit)\b")
_PYTHON_AXIS = re.compile(r"py(thon)?([_-]?ver(sion)?)?", re.IGNORECASE)


class Machine(Struct, frozen=True):
    """What the sandbox has. A version is empty if the language is missing."""

    python: str = ""  # such as 3.12
    node: str = ""  # such as 20
    is_arm: bool = False


class JobRun(Struct, frozen=True, kw_only=True):
    """One job with one entry of its matrix."""

    path: str  # of the workflow that GitHub starts
    job_id: str  # for a job in a reusable workflow: `caller/job`
    title: str  # as GitHub shows it
    workflow: Workflow  # the one that holds the job
    job: Job
    branch: str
    event: str
    matrix: Mapping[str, Any] | Unknown
    inputs: Mapping[str, Any]
    left_out: str = ""  # why none of its steps is taken

    @property
    def context(self) -> dict[str, Any]:
        """The values for its expressions. Secrets and the event's text are unknown."""
        github = {
            "event_name": self.event,
            "ref": f"refs/heads/{self.branch}" if self.event == "push" else "refs/pull/1/merge",
            "ref_type": "branch",
            "workspace": "${GITHUB_WORKSPACE}",
            "job": self.job_id.rpartition("/")[2],
        }
        # `runner.workspace` is the checkout's parent, where jobs make a build folder.
        runner = {"os": "Linux", "temp": "${RUNNER_TEMP}", "workspace": "${RUNNER_TEMP}", "debug": ""}
        context: dict[str, Any] = {
            "github": PartlyKnown("github", github),
            "runner": PartlyKnown("runner", runner),
            "matrix": self.matrix,
            "inputs": self.inputs,
        }
        context["env"] = variables_of(self.workflow.env, context)
        context["env"] |= variables_of(self.job.env, context)
        return context

    @property
    def source(self) -> str:
        return f"{posixpath.basename(self.path)}, job {self.title}"

    @property
    def runner(self) -> str:
        return to_text(evaluate(self.job.runs_on, self.context))

    @property
    def may_fail(self) -> bool:
        return evaluate(self.job.continue_on_error, self.context) in (True, "true")

    @property
    def publishes(self) -> bool:
        """Whether the job publishes. One such as `build-and-deploy` is a check if pull requests start it."""
        may_see_pulls = self.workflow.trigger("pull_request") or self.workflow.trigger("workflow_call")
        is_check = (may_see_pulls and "build" in self.job_id.lower()) or _CHECKING_JOB.search(self.job_id)
        return bool(self.job.environment or (_PUBLISHING_JOB.search(self.job_id) and not is_check))

    def run_defaults(self) -> RunDefaults:
        own, shared = self.job.defaults.run, self.workflow.defaults.run
        return RunDefaults(own.shell or shared.shell, own.working_directory or shared.working_directory)

    def wanted_version(self, language: str) -> str:
        """Return the version of `python` or `node` that the job sets up, or "" if it names none."""
        context = self.context
        versions = (
            language_version(language, step.uses, evaluate(step.inputs, context)) for step in self.job.steps
        )
        axes = self.matrix.items() if language == "python" and not isinstance(self.matrix, Unknown) else ()
        from_matrix = (to_text(value) for key, value in axes if _PYTHON_AXIS.fullmatch(key))
        return next(filter(None, chain(versions, from_matrix)), "")


def job_runs(repository: Repository, path: str, events: Sequence[str]) -> list[JobRun]:
    """Return the runs of a workflow's jobs that any of the events may start."""
    return list(islice(_runs_in(repository, (path,), repository.workflows[path], events, {}), _MAX_RUNS))


def linux_jobs(repository: Repository) -> list[list[JobRun]]:
    """Return the Linux runs of each job that pushes or pull requests start."""
    jobs: dict[tuple[str, str], list[JobRun]] = {}
    for path, workflow in repository.workflows.items():
        for run in job_runs(repository, path, workflow.events(repository.branch)):
            if is_linux(run):
                jobs.setdefault((path, run.job_id), []).append(run)
    return list(jobs.values())


def is_linux(run: JobRun) -> bool:
    return not _OTHER_SYSTEM.search(run.runner)


def choose_runs(runs: Sequence[JobRun], machine: Machine) -> list[JobRun]:
    """Return the run of a job that best fits the machine, and one for each entry such as `lint` or `docs`."""
    kinds: dict[tuple[str, ...], list[JobRun]] = {}
    for run in runs:
        kinds.setdefault(other_than_tests(run), []).append(run)
    nearest = (min(kinds[kind], key=lambda run: _distance(run, machine)) for kind in sorted(kinds))
    return [_for_machine(run, machine) for run in nearest]


def other_than_tests(run: JobRun, *, with_job_id: bool = False) -> tuple[str, ...]:
    """Return the words of a run's matrix entry that name a check other than tests."""
    text = " ".join([*_matrix_values(run.matrix), run.job_id if with_job_id else ""])
    return tuple(dict.fromkeys(found[0] for found in _OTHER_THAN_TESTS.finditer(text.lower())))


def condition_holds(condition: str | bool | None, context: Context) -> bool:
    """Return whether an `if` may hold for an ordinary change: one with no label, by no bot."""
    github = PartlyKnown("github", {**context["github"], "event": {}, "actor": "", "head_ref": ""})
    return may_hold(condition, {**context, "github": github})


def variables_of(env: Settings | str, context: Context) -> dict[str, str | Unknown]:
    """Return the values of an `env` section."""
    values = evaluate(env, context)
    if not isinstance(values, dict):
        return {}
    return {name: value if isinstance(value, Unknown) else to_text(value) for name, value in values.items()}


def _runs_in(
    repository: Repository,
    callers: tuple[str, ...],
    workflow: Workflow,
    events: Sequence[str],
    inputs: Mapping[str, Any],
) -> Iterator[JobRun]:
    """Yield the workflow's runs. `callers` holds the paths from the started workflow down to this one."""
    for job_id, job in workflow.jobs.items():
        for event in events:
            run = JobRun(
                path=callers[0],
                job_id=job_id,
                title=job_id,
                workflow=workflow,
                job=job,
                branch=repository.branch,
                event=event,
                matrix={},
                inputs=inputs,
            )
            run = replace(run, left_out=_why_left_out(run))
            if condition_holds(job.condition, run.context):
                for entry in _matrix_entries(evaluate(job.strategy.matrix, run.context)):
                    entry_run = replace(run, matrix=entry)
                    yield from _follow_call(repository, callers, replace(entry_run, title=_title(entry_run)))
                break


def _follow_call(repository: Repository, callers: tuple[str, ...], run: JobRun) -> Iterator[JobRun]:
    """Yield the run itself or, if it calls a workflow of this repository, that workflow's runs."""
    path = posixpath.normpath(run.job.uses)
    if not run.job.uses or run.left_out:
        yield run
    elif not run.job.uses.startswith("./"):
        yield replace(run, left_out=f"it calls {path.partition('@')[0]}, which is in another repository")
    elif path not in callers:
        try:
            called = repository.workflow(path)
        except UnreadableFile as error:
            yield replace(run, left_out=str(error))
            return
        trigger = called.trigger("workflow_call")
        declared = trigger.inputs if trigger else {}
        inputs = {name: settings.default if settings else None for name, settings in declared.items()}
        inputs |= evaluate(run.job.inputs, run.context)
        for inner in _runs_in(repository, (*callers, path), called, [run.event], inputs):
            yield replace(inner, job_id=f"{run.job_id}/{inner.job_id}", title=f"{run.title} / {inner.title}")


def _why_left_out(run: JobRun) -> str:
    if run.publishes:
        return "its job publishes or deploys"
    if any(commits_fixes(step.uses) for step in run.job.steps):
        return "its job rewrites files and pushes them"
    if any("codeql-action/init" in step.uses for step in run.job.steps):
        return "its job is a CodeQL scan"
    if _MEASURING_JOB.search(f"{posixpath.basename(run.path)} {run.job_id}"):
        return "its job is a benchmark, a fuzzer or a mutation test, whose result varies"
    return ""


def _matrix_entries(matrix: Any) -> Sequence[dict[str, Any] | Unknown]:
    """Return the combinations of a matrix, after `exclude` and `include`, by GitHub's rules."""
    if not isinstance(matrix, dict):
        return [Unknown("matrix")]
    axes = {
        key: values if isinstance(values, list) else [values]
        for key, values in matrix.items()
        if key not in ("include", "exclude")
    }
    combinations = islice(product(*axes.values()), _MAX_RUNS) if axes else ()
    entries = [dict(zip(axes, values, strict=True)) for values in combinations]
    excluded = _mappings(matrix.get("exclude"))
    entries = [entry for entry in entries if not any(_contains(entry, part) for part in excluded)]
    added = []
    for extra in _mappings(matrix.get("include")):
        shared = {key: value for key, value in extra.items() if key in axes}
        extended = [entry for entry in entries if _contains(entry, shared)]
        for entry in extended:
            entry.update({key: value for key, value in extra.items() if key not in axes})
        if not extended:
            added.append(extra)
    if entries or added:
        return [*entries, *added][:_MAX_MATRIX_ENTRIES]
    return [Unknown("matrix") if matrix else {}]


def _mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _contains(entry: Any, part: Any) -> bool:
    if isinstance(entry, dict) and isinstance(part, dict):
        return all(key in entry and _contains(entry[key], value) for key, value in part.items())
    return bool(entry == part)


def _title(run: JobRun) -> str:
    """Return the job's name on GitHub, which adds the matrix values to a name without expressions."""
    template = to_text(run.job.name) or run.job_id
    name = evaluate_text(template, run.context)
    if "${{" in template or not run.matrix or isinstance(run.matrix, Unknown):
        return name if isinstance(name, str) else run.job_id
    return f"{name} ({', '.join(_matrix_values(run.matrix))})"


def _matrix_values(value: Any) -> list[str]:
    """Return the values of a matrix entry as text, nested ones too."""
    if isinstance(value, Mapping):
        return [text for item in value.values() for text in _matrix_values(item)]
    return [] if isinstance(value, Unknown) or value in ("", None) else [to_text(value)]


def _distance(run: JobRun, machine: Machine) -> tuple[int, ...]:
    """Return how far a run is from the machine and from an ordinary test run. Earlier items weigh more."""
    return (
        bool(_ARM.search(run.runner)) != machine.is_arm,
        run.may_fail,
        run.wanted_version("python") != machine.python,
        run.wanted_version("node").partition(".")[0] != machine.node,
        len(_UNUSUAL_ENTRY.findall(" ".join(_matrix_values(run.matrix)))),
    )


def _for_machine(chosen: JobRun, machine: Machine) -> JobRun:
    """Return the run with the machine's Python in place of the one in its matrix entry."""
    if isinstance(chosen.matrix, Unknown) or not machine.python:
        return chosen
    wanted = chosen.wanted_version("python")
    matrix = {key: _with_python(key, value, wanted, machine.python) for key, value in chosen.matrix.items()}
    return replace(chosen, matrix=matrix)


def _with_python(key: str, value: Any, wanted: str, available: str) -> Any:
    """Replace a Python version in a matrix value, also in a form such as `py312`."""
    if isinstance(value, Unknown):
        return available if _PYTHON_AXIS.fullmatch(key) else value
    if not isinstance(value, str) or not re.fullmatch(r"3\.\d+", wanted):
        return value
    if value == wanted:
        return available
    value = value.replace(f"py{wanted}", f"py{available}")
    return value.replace(f"py{wanted}".replace(".", ""), f"py{available}".replace(".", ""))
