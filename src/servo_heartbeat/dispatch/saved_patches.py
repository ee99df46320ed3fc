"""Saves an attempt's patch as a file and a worktree, and finds the saved patches that conflict."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.dispatch.context import DispatchContext
from servo_heartbeat.findings import Finding, Outcome, Status, branch_name
from servo_heartbeat.inbox.folder import TRIAGE, attempt_name, patch_name
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.inbox.views import group_findings
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.proof.verifier import BaseCommit
from servo_heartbeat.report import Ending
from servo_heartbeat.system.git import Patch
from servo_heartbeat.system.process import ToolError, restore_ownership
from servo_heartbeat.workspace.patch_files import (
    patch_file_content,
    read_patch_file,
)
from servo_heartbeat.workspace.patch_store import PatchStore
from servo_heartbeat.workspace.worktrees import (
    WorktreeInUse,
    keep_worktree,
    list_worktrees,
    remove_worktree,
    worktree_path,
)


class SavedPatch(Struct, frozen=True):
    """Where a person can find a patch. Paths are relative to the target."""

    patch: str | None = None
    worktree: str | None = None
    branch: str | None = None


def save_patch(
    lead: Finding, patch: Patch, ending: Ending, base: BaseCommit, context: DispatchContext
) -> SavedPatch:
    """Write the patch file, and commit the patch on the finding's branch in a worktree."""
    folder, store, finding_id = context.inbox.folder, base.workspaces.patch_store, lead.finding_id
    commit, file = base.workspaces.base.commit, None
    if patch:
        subject = context.sources.of(lead).commit_subject(lead)
        message = f"{subject}\n\nHeartbeat-Finding: {finding_id}\nHeartbeat-Verdict: {ending}\n"
        commit = store.commit(patch, message)
        content = patch_file_content(store, commit, patch, context.environment.secrets)
        folder.write(patch_name(finding_id), content)
        file = f"{TRIAGE}/{patch_name(finding_id)}"
    else:
        folder.remove(patch_name(finding_id))
    try:
        is_complete = keep_worktree(folder.target, finding_id, store, commit, base.commit)
    except (WorktreeInUse, ToolError, OSError) as error:
        text = f"No new worktree was made for {finding_id}: {error}."
        context.notices.add(NoticeCode.WORKTREE_NOT_KEPT, text)
        return SavedPatch(file)
    finally:
        restore_ownership(folder.target, base.workspaces.base.git_dir)
    if not is_complete and not context.environment.runner:
        text = f"{worktree_path(finding_id)} lacks some files. `git sparse-checkout disable` there adds them."
        context.notices.add(NoticeCode.WORKTREE_SPARSE, text)
    return SavedPatch(file, worktree_path(finding_id), branch_name(finding_id))


def unfinished_outcome(finding: Finding) -> Outcome | None:
    """Return the outcome of the finding's last attempt, if it left a patch for the next one to continue."""
    outcome = finding.outcome
    return outcome if outcome and outcome.cut_short and outcome.patch else None


def unfinished_patch(lead: Finding, base: BaseCommit, context: DispatchContext) -> Patch:
    """Return the changes of the finding's last attempt, if it was cut short and they still apply."""
    if not (outcome := unfinished_outcome(lead)):
        return ()
    diff = context.inbox.folder.read(patch_name(outcome.lead or lead.finding_id))
    patch = read_patch_file(base.workspaces.patch_store, diff) if diff else None
    return patch if patch and base.verifier.may_keep(patch) else ()


def outcome_for(finding: Finding, outcome: Outcome, lead: Finding) -> Outcome:
    """Return the outcome as one finding stores it. All but the lead point to the lead and its files."""
    return replace(outcome, lead=None if finding.finding_id == lead.finding_id else lead.finding_id)


def remove_resolved_worktrees(inbox: Inbox) -> None:
    """Remove the worktrees of resolved findings, so that they do not pile up. Their branches stay."""
    target = inbox.folder.target
    for finding in filter(None, map(inbox.findings.get, list_worktrees(target))):
        if finding.status is Status.RESOLVED and finding.outcome and finding.outcome.base_commit:
            with suppress(WorktreeInUse, ToolError):
                remove_worktree(target, finding.finding_id, finding.outcome.base_commit)


def record_conflicts(base: BaseCommit, context: DispatchContext) -> None:
    """Note in each of this beat's proven attempts which other waiting patches conflict with it."""
    folder, attempts = context.inbox.folder, context.progress.attempts
    waiting = [finding.finding_id for finding in group_findings(list(context.inbox.findings.values())).proven]
    if len(waiting) < 2 or all(attempt.status is not Status.PASSED for attempt in attempts):
        return
    store = base.workspaces.patch_store
    patches = {lead: read_patch_file(store, folder.read(patch_name(lead)) or b"") or () for lead in waiting}
    for index, attempt in enumerate(attempts):
        own = patches.get(attempt.finding_id, ())
        others = (lead for lead in patches if lead != attempt.finding_id)
        if conflicts := tuple(lead for lead in others if _do_conflict(own, patches[lead], store)):
            attempts[index] = replace(attempt, conflicts_with=conflicts)
            folder.save(attempt_name(attempt.finding_id), attempts[index])


def _do_conflict(one: Patch, other: Patch, store: PatchStore) -> bool:
    """Return whether `git apply` refuses either patch after the other."""
    if {change.path for change in one}.isdisjoint(change.path for change in other):
        return False
    first, second = (store.diff(store.commit(patch)) for patch in (one, other))
    return store.applied(first + second) is None or store.applied(second + first) is None
