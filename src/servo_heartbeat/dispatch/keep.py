"""Keeps a patch where a person can take it: as a file, and as a commit in a retained worktree."""

from msgspec import Struct

from servo_heartbeat.checkout.worktrees import InUse, retain, worktree_of
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.inbox.folder import TRIAGE, patch_name
from servo_heartbeat.records.findings import Finding, branch_of
from servo_heartbeat.records.patches import Patch
from servo_heartbeat.records.report import Ending
from servo_heartbeat.system.ownership import give_back
from servo_heartbeat.system.process import ToolError


class Kept(Struct, frozen=True):
    patch: str | None = None
    worktree: str | None = None
    branch: str | None = None


def keep(finding: Finding, patch: Patch, ending: Ending, bench: Bench, shift: Shift) -> Kept:
    folder, vault, finding_id = shift.inbox.folder, bench.workshop.vault, finding.finding_id
    commit = vault.commit(patch, _message(finding, ending)) if patch else bench.commit
    if patch:
        folder.write(patch_name(finding_id), vault.diff(commit))
    else:
        folder.remove(patch_name(finding_id))
    saved = f"{TRIAGE}/{patch_name(finding_id)}" if patch else None
    try:
        retain(folder.target, finding_id, vault, commit, bench.commit)
    except (InUse, ToolError, OSError) as why:
        shift.report.warn("worktree_not_kept", f"No new worktree was made for {finding_id}: {why}.")
        return Kept(saved)
    finally:
        give_back(folder.target, bench.workshop.base.git_dir)
    return Kept(saved, worktree_of(finding_id), branch_of(finding_id))


def _message(finding: Finding, ending: Ending) -> str:
    """With no foreign text: a title could close an issue or mention someone when the commit is pushed."""
    number, watcher = finding.evidence.issue_number, finding.evidence.watcher
    subject = f"Mend what the {watcher} watcher found" if watcher else "Make the oracle pass"
    subject = f"Address issue {number}" if number else subject
    return f"{subject}\n\nHeartbeat-Finding: {finding.finding_id}\nHeartbeat-Verdict: {ending}\n"
