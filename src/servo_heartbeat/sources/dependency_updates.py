"""Red pull requests of Dependabot and Renovate as a source. A repair starts from the base with the update."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.diagnosis.outages import find_outage
from servo_heartbeat.findings import Finding, SourceKind, SourceResult, Status, digest
from servo_heartbeat.github.access import NOT_ON_GITHUB
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.inbox.folder import BASELINE
from servo_heartbeat.inbox.lifecycle import put_on_hold
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.comparison import newly_blocked
from servo_heartbeat.proof.excuses import apply_excuses, why_red
from servo_heartbeat.proof.formatters import Script, formatter_commands
from servo_heartbeat.proof.oracle import ORACLE, Baseline
from servo_heartbeat.proof.rules.updates import describe_versions, updated_packages
from servo_heartbeat.proof.updates import broken_by_update, lock_scripts, verify_repair
from servo_heartbeat.proof.verifier import BaseCommit, Verification
from servo_heartbeat.render import words
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.sources.ci_logs import failure_blocks
from servo_heartbeat.sources.source import (
    AgentContext,
    Candidate,
    ContextBlock,
    FreeFix,
    NoAgent,
    Source,
    SourceContext,
)
from servo_heartbeat.sources.update_list import read_updates
from servo_heartbeat.sources.update_pulls import (
    Update,
    UpdateReason,
    fetch_changes,
    read_update,
    why_not_repaired,
)
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.process import ToolError

_MAX_VERSION_LINES = 200
_MAX_NOTES_CHARACTERS = 30_000
_DOES_NOT_INSTALL = """\
The project cannot be installed with the update, so this checkout is only partly set up. The output in the
evidence is that of the script below, which is run again before your patch is checked:"""


class _BreakingUpdate(Struct, frozen=True):
    """An update that is shown to break the base."""

    update: Update
    changes: Patch  # on the base
    start: BaseCommit


class _Held(Exception):
    """The update waits until its head or the setup changes."""

    def __init__(self, reason: UpdateReason) -> None:
        self.reason = reason


class _Postponed(Exception):
    """The update cannot be tried in this beat. The message says why."""


class DependencyUpdateSource(Source):
    """An open update is a finding from when its CI is red until the checks that failed have passed."""

    kind = SourceKind.UPDATE
    label = "Updates"
    task = """\
This checkout has a dependency update from a bot. The project's check, ./oracle.sh, passes without the update
and fails with it. Adapt the project to the new versions.
Your patch is accepted only if ./oracle.sh passes in a clean checkout that has the update and the patch, and
every test that runs without the update still runs.
Undoing or weakening the update is no repair. Do not lower, pin, override, replace or remove the updated
packages, and do not copy them into the project. You may update other packages that they conflict with.
If you change a manifest, refresh its lock file with the project's package manager."""

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context)
        self._workspaces = ExitStack()  # of the last update that was tried, so that the disk holds only one
        self._tried_id = ""  # the finding of that update
        self._tried: _BreakingUpdate | None = None  # None if it cannot be repaired

    def read(self) -> Iterator[SourceResult]:
        """Yield nothing if the feature is off and no update has the label. That takes no request."""
        if result := read_updates(self.context):
            yield result

    def starting_point(self, candidate: Candidate, base: BaseCommit) -> BaseCommit | None:
        broken = self._broken(candidate.lead)
        return broken.start if broken else None

    def free_fix(
        self, candidate: Candidate, planned: Sequence[Candidate], base: BaseCommit
    ) -> FreeFix | None:
        """Refresh the lock files that may be stale, and run the formatters unless a test fails."""
        lead = candidate.lead
        basis = digest(lead.evidence.trust_basis)
        if lead.unfixed_on == basis or not (broken := self._broken(lead)):
            return None
        if commands := self._fix_commands(broken):
            return FreeFix(candidate, commands, {lead.finding_id: basis})
        # Without this, each beat that has no agent would install the update again.
        self.context.inbox.put(replace(lead, unfixed_on=basis))
        return None

    def agent_context(self, candidate: Candidate) -> AgentContext | NoAgent:
        """Return the versions, CI's failure and the release notes. The oracle's output is added to them."""
        lead, github = candidate.lead, self.context.github
        if not (github and (broken := self._broken(lead))):
            is_held = not self.context.inbox.findings[lead.finding_id].actionable
            return NoAgent.DENIED if is_held else NoAgent.POSTPONED
        pull, start = broken.update.pull, broken.start
        versions = [pull.title, *describe_versions(broken.changes)[:_MAX_VERSION_LINES]]
        blocks = [
            ContextBlock("The update", "\n".join(versions)),
            *failure_blocks(github, lead.evidence),
            ContextBlock("The release notes, from the update's pull request", _as_text(pull.body or "")),
        ]
        packages = updated_packages(broken.changes)
        topic = Topic(start.verdict.output_tail, "dependency upgrade", tools=packages, is_log=True)
        advice = ""
        if start.workspaces.has_failed_setup:
            advice = f"{_DOES_NOT_INSTALL}\n\n{self.context.config.setup}"
        return AgentContext(candidate, blocks, topic, advice)

    def verify(self, candidate: Candidate, patch: Patch, base: BaseCommit) -> Verification:
        broken = self._broken(candidate.lead)
        assert broken  # Dispatch has asked for the starting point.
        return verify_repair(broken.changes, patch, broken.start)

    @classmethod
    def commit_subject(cls, lead: Finding) -> str:
        return f"Adapt to the dependency update of pull request {lead.evidence.issue_number}"

    @classmethod
    def pull_title(cls, lead: Finding, count: int) -> str:
        return f"{words.title(lead)}, and adapt to it"

    def _broken(self, finding: Finding) -> _BreakingUpdate | None:
        """Return the update if it breaks the base. Otherwise say why it is not repaired, once."""
        context, finding = self.context, self.context.inbox.findings[finding.finding_id]
        if not finding.actionable:
            return None
        if self._tried_id != finding.finding_id:
            self._tried_id, self._tried = finding.finding_id, None
            self._workspaces.close()
            try:
                self._tried = self._try_update(finding)
            except _Held as held:
                context.inbox.put(put_on_hold(finding, held.reason))
                why = words.why(replace(finding, status=Status.OPEN, actionable_reason=held.reason))
                self._note(finding, f"{why}.")
            except (_Postponed, GitHubError, ToolError) as error:
                self._note(finding, f"{error} A later beat tries again.")
        return self._tried

    def _try_update(self, finding: Finding) -> _BreakingUpdate:
        """Confirm the pull request as it is now, put its changes on the base, and run the oracle there."""
        context = self.context
        base, github = context.checked_base, context.github
        if github is None:
            raise _Postponed(NOT_ON_GITHUB)
        update = read_update(github, github.pull_request(finding.evidence.issue_number or 0))
        if update.pull.head.sha != finding.evidence.start_commit:
            raise _Postponed("It has a new head.")
        if reason := why_not_repaired(github, update, context.config):
            raise _Held(reason)
        if (own_changes := fetch_changes(update, context.history.fetch_with_parents)) is None:
            raise _Held(UpdateReason.CHANGES_OTHER_FILES)
        if not (changes := base.workspaces.patch_store.merged(own_changes)):
            raise _Held(UpdateReason.CONFLICTS)
        context.push(self._workspaces)  # It is closed before the base's workspaces, which it lives within.
        workspaces = self._workspaces.enter_context(
            base.workspaces.with_patch(changes, "Update dependencies\n")
        )
        if not (start := broken_by_update(base, workspaces)):
            raise _Held(UpdateReason.NOT_REPRODUCED)
        self._rule_out_other_causes(start)
        return _BreakingUpdate(update, changes, start)

    def _rule_out_other_causes(self, start: BaseCommit) -> None:
        """Raise unless the update is to blame. Otherwise any patch would seem to repair it."""
        verdict = start.verdict
        if start.workspaces.has_failed_setup and self.context.config.setup_env:
            raise _Held(UpdateReason.NEEDS_LOGINS)
        if blocked := newly_blocked(self.context.checked_base.verdict, verdict):
            raise _Postponed(f"It fails here, maybe only because the network is closed. {blocked}")
        if outage := find_outage(verdict.output, (), names_tests=bool(verdict.failing_tests)):
            raise _Postponed(f"It fails here in an outage: {outage.line}.")
        if not self._is_base_still_green:
            raise _Postponed("The base has turned red too.")

    @cached_property
    def _is_base_still_green(self) -> bool:
        """A verdict from an earlier beat is checked, because a release or the date can break a commit."""
        base, folder = self.context.checked_base, self.context.inbox.folder
        saved = folder.load(BASELINE, Baseline)
        is_fresh = saved is not None and saved.run_id == self.context.run_id
        if is_fresh or not why_red(base.verifier.run_oracle(), base.assessment.excuses):
            return True
        folder.remove(BASELINE)
        return False

    def _fix_commands(self, broken: _BreakingUpdate) -> list[tuple[str, ...]]:
        start, setup = broken.start, self.context.config.setup
        workspaces, changed = start.workspaces, [change.path for change in broken.changes]
        scripts = lock_scripts(changed, workspaces.patch_store.entries, workspaces.base.prefix)
        has_failing_test = apply_excuses(start.assessment.verdict, start.assessment.excuses).failing_tests
        # A lock file that the bot has changed too is suspected only if nothing else explains the failure.
        stale = [script for lock, script in scripts.items() if lock not in changed or not has_failing_test]
        commands: list[tuple[str, ...]] = [("bash", "-c", script) for script in stale]
        if not has_failing_test:
            installing = [Script(setup, is_check=False)] if setup and stale else []
            commands += formatter_commands([*installing, Script(f"./{ORACLE}")], start.read_project_file)
        return commands

    def _note(self, finding: Finding, why: str) -> None:
        text = f"The update in pull request {finding.evidence.issue_number} was not attempted. {why}"
        self.context.notices.add(NoticeCode.UPDATE_NOT_ATTEMPTED, text)


def _as_text(body: str) -> str:
    """Return the start of a pull request's body without its HTML tags, which are most of Dependabot's."""
    from bs4 import BeautifulSoup  # It is slow to load.

    return BeautifulSoup(f"<div>{body}</div>", "html.parser").get_text()[:_MAX_NOTES_CHARACTERS]
