"""Chooses an attempt's skills from the base commit, writes them into the workspace, and records their use."""

import re
import tempfile
from collections import Counter
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from servo_heartbeat.diagnosis.failing_tests import failing_tests
from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.inbox.folder import SKILL_HISTORY, trace_name
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.report import AttemptRecord, OracleStatus, SkillUse
from servo_heartbeat.skills.locations import (
    LOCK_FILE,
    Root,
    SkillTree,
    extract_paths,
    related_paths,
    skill_roots,
)
from servo_heartbeat.skills.models import SkillBundle, SkillHistory
from servo_heartbeat.sources.source import AgentContext
from servo_heartbeat.system.files import remove_tree
from servo_heartbeat.system.git import Blob
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.workspace import Workspace

if TYPE_CHECKING:
    from servo_heartbeat.skills.supervisor import Supervisor


_MAX_PROBLEMS_SHOWN = 5
_MAX_WARNING_CHARACTERS = 1000
_LINE_NUMBER = re.compile(r":\d+")
_VARIES_BETWEEN_RUNS = re.compile(r"[\d/]")  # in a word: times, line numbers, addresses and temporary paths


class AttemptSkills:
    """The skills of one attempt. In a repository without skills, the router is not even imported."""

    def __init__(self, agent_context: AgentContext, base: BaseCommit, context: DispatchContext) -> None:
        self._agent_context = agent_context
        self._base = base
        self._context = context
        self._supervisor: Supervisor | None = None
        self._skills_folder: Path | None = None
        self._failures_seen = {failure_key(base.verdict, "")}

    def route(self, workspace: Workspace) -> None:
        """Choose the skills for the first round."""
        context = self._context
        settings = context.config.skills
        pins = _pins(context)
        extracted = _extract_from_base(self._base.workspaces, context)
        if extracted is None:
            return
        from servo_heartbeat.skills.catalog import Catalog
        from servo_heartbeat.skills.eligibility import Eligibility
        from servo_heartbeat.skills.router import open_router
        from servo_heartbeat.skills.supervisor import Supervisor

        catalog = Catalog(*extracted)
        for problem in catalog.problems[:_MAX_PROBLEMS_SHOWN]:
            self._warn(NoticeCode.SKILL_SKIPPED, f"{problem.path} is skipped: {problem.detail}.")
        if catalog.skills.keys() - catalog.personal or catalog.approvals:
            eligibility = Eligibility(catalog, settings, workspace.variables)
            router = open_router(eligibility, self._history(), context.environment)
            topic = self._agent_context.topic.redacted(context.environment.secrets.redact)
            self._supervisor = Supervisor(router, topic, pins)
        elif pins:
            text = f"The base commit has no skills, so these pins are ignored: {', '.join(pins)}."
            self._warn(NoticeCode.NO_SKILLS, text)

    def write_into(self, workspace: Workspace) -> SkillBundle | None:
        """Write the next round's skills into the workspace, and return them if there are any.

        Each round gets a new folder, because the agent may have left a link at any name that it knew.
        """
        if self._supervisor is None:
            return None
        workspace.folder.chmod(0o700)  # The agent may have removed the permissions.
        if self._skills_folder:
            remove_tree(self._skills_folder)
        self._skills_folder = Path(tempfile.mkdtemp(prefix="skills-", dir=workspace.folder))
        bundle = self._supervisor.next_round(self._skills_folder)
        workspace.sandbox.make_writable(self._skills_folder)
        return bundle if bundle.skills else None

    def adapt(self, verification: Verification, *, has_changed: bool) -> None:
        """React to a failed round. It made progress if it changed files and fails in a new way."""
        if self._supervisor is None:
            return
        failure = failure_key(verification.verdict, verification.explanation)
        unmet = f"{verification.verdict.output}\n{verification.explanation}" if has_changed else None
        self._supervisor.adapt(unmet, has_progressed=has_changed and failure not in self._failures_seen)
        self._failures_seen.add(failure)

    def record(self, attempt: AttemptRecord) -> AttemptRecord:
        """Save the trace and the history, and return the attempt with the skills that it used."""
        folder = self._context.inbox.folder
        supervisor = self._supervisor
        if supervisor is None:
            folder.remove(trace_name(attempt.finding_id))  # An earlier attempt may have left one.
            return attempt
        folder.save(trace_name(attempt.finding_id), supervisor.trace(attempt, self._context.run_id))
        if supervisor.used:
            folder.save(SKILL_HISTORY, supervisor.history_after(attempt, self._history()))
        for gap in filter(None, (route.gap for route in supervisor.routes)):
            self._warn(NoticeCode.CAPABILITY_GAP, " ".join([gap.reason, *gap.actions]))
        for rejection in supervisor.refused.values():
            self._warn(
                NoticeCode.SKILL_SKIPPED, f"The skill {rejection.name} was not loaded: {rejection.detail}."
            )
        uses = (SkillUse(selected.name, selected.version, selected.reason) for selected in supervisor.used)
        return replace(attempt, skills=tuple(uses))

    def _history(self) -> dict[str, SkillHistory]:
        return self._context.inbox.folder.load(SKILL_HISTORY, dict[str, SkillHistory]) or {}

    def _warn(self, code: NoticeCode, text: str) -> None:
        self._context.notices.add(code, one_line(text, _MAX_WARNING_CHARACTERS))


def check_pins(context: DispatchContext) -> None:
    """Warn of each pin that names no skill of the base. A dry run calls this, as it routes nothing."""
    pins = _pins(context)
    if pins and (extracted := _extract_from_base(context.sources.context.workspaces, context)):
        from servo_heartbeat.skills.catalog import Catalog

        catalog = Catalog(*extracted)
        for pin in filterfalse(catalog.find, pins):
            text = f"The pin {pin} names no skill of the base commit. {catalog.hint_for(pin)}"
            context.notices.add(NoticeCode.CAPABILITY_GAP, one_line(text, _MAX_WARNING_CHARACTERS))


def _pins(context: DispatchContext) -> tuple[str, ...]:
    return (*context.invocation.skills, *context.config.skills.pin)


def _extract_from_base(
    workspaces: WorkspaceFactory, context: DispatchContext
) -> tuple[SkillTree, list[Root]] | None:
    """Write the base's skills and lock into a temporary folder. Return None if nothing needs them."""
    base, patch_store = workspaces.base, workspaces.patch_store
    configured = context.config.skills.roots
    roots = list(skill_roots(base.top / base.prefix, base.top, configured, context.environment.home))
    relative = {root.path: str(root.path.relative_to(base.top)) for root in roots if root.in_project}
    wanted = [*relative.values(), base.prefix + LOCK_FILE]
    if not (_pins(context) or related_paths(wanted, patch_store.entries)):
        return None

    def read(paths: list[str]) -> list[Blob | None]:
        return patch_store.blobs([patch_store.entries[path] for path in paths])

    top = Path(workspaces.enter_context(tempfile.TemporaryDirectory(prefix="heartbeat-"))).resolve()
    extract_paths(wanted, patch_store.entries, read, top)
    moved = [replace(root, path=top / relative[root.path]) if root.in_project else root for root in roots]
    return SkillTree(top, top / base.prefix), moved


def failure_key(verdict: Verdict, explanation: str) -> tuple[float | None, frozenset[str]]:
    """Return a value that is equal for two rounds in which the same checks fail.

    It is the oracle's score with the names of the failing tests, or with the lines of its output if it names
    no test. If the oracle is not red, the proof's explanation is used instead.
    """
    if verdict.status is not OracleStatus.RED:
        return None, frozenset({_LINE_NUMBER.sub("", explanation)})
    failed = (CaseResult.FAILED, CaseResult.UNLOADED)
    reported = frozenset(name for name, result in verdict.tests.items() if result in failed)
    if names := reported or failing_tests(verdict.output):
        return verdict.composite, names
    # Equal lines are counted, so that one failure fewer of the same kind is a change.
    lines = Counter(map(_stable_words, verdict.output.splitlines()))
    return verdict.composite, frozenset(f"{count} {line}" for line, count in lines.items())


def _stable_words(line: str) -> str:
    return " ".join(word for word in line.split() if not _VARIES_BETWEEN_RUNS.search(word))
