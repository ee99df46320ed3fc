"""Decides which patch belongs in which pull request, and which pull request is no longer needed."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from servo_heartbeat.findings import MERGED, Finding, Status
from servo_heartbeat.github.markers import PullMarker
from servo_heartbeat.github.pulls import OwnPullRequest, PullState
from servo_heartbeat.publish.patches import PatchToPublish
from servo_heartbeat.report import Ending
from servo_heartbeat.sources.own_pulls import PROPOSED, covered_findings, is_declined, latest_pulls

NOT_YET_OPENED = sys.maxsize  # the number of a pull request that a dry run would open; it sorts as the newest


def why_obsolete(own_pull: OwnPullRequest, findings: Mapping[str, Finding]) -> str | None:
    """Return why the pull request is no longer needed, or None if it may still be.

    Results that lack its findings, or that are older than its patch, prove nothing.
    """
    covered = covered_findings(own_pull, findings)
    outcomes = [
        finding.outcome
        for finding in covered
        if finding.outcome and (finding.outcome.dispatched_at or "") >= own_pull.marker.attempted_at
    ]
    if any(outcome.reason == MERGED for outcome in outcomes):
        return "The default branch already has this change."
    if outcomes and all(finding.status is Status.RESOLVED for finding in covered):
        return "The problem that it was meant to fix is gone."
    return None


def patch_for_pull(
    own_pull: OwnPullRequest, patches: Iterable[PatchToPublish], findings: Mapping[str, Finding]
) -> PatchToPublish | None:
    """Return the saved patch that belongs in an open pull request.

    A group of findings keeps its pull request even when another finding becomes its lead.
    """
    related = [patch for patch in patches if covered_findings(own_pull, patch.findings)]
    for patch in related:
        if patch.lead.finding_id == own_pull.lead:
            return patch
    if any(map(_is_patch_only_on_github, covered_findings(own_pull, findings))):
        return None
    return min(related, key=lambda patch: patch.marker.attempted_at, default=None)


def with_shared_findings(
    patch: PatchToPublish, own_pull: OwnPullRequest, findings: Mapping[str, Finding]
) -> PatchToPublish:
    """Return a followed-up patch with the findings that shared the pull request's earlier patch.

    Their own copies of that patch are what a reviewer or CI objected to, so those get no pull request.
    """
    follow_up = patch.lead.follow_up
    if not (follow_up and follow_up.count):
        return patch
    if patch.marker.attempted_at not in (follow_up.attempted_at, own_pull.marker.attempted_at):
        return patch  # A new attempt starts from nothing.
    shared = {
        finding.finding_id: finding
        for finding in covered_findings(own_pull, findings)
        if finding.finding_id not in patch.findings
        and finding.status in (Status.PASSED, patch.lead.status)
        and finding.outcome
        and (finding.outcome.dispatched_at or "") <= patch.marker.attempted_at
    }
    return patch.also_for(shared, own_pull.marker.failures) if shared else patch


def is_same_attempt(saved: PullMarker, published: PullMarker) -> bool:
    """Return whether a pull request is up to date with the saved patch. Older markers name no failures."""
    return saved == replace(published, title=None, draft=False, failures=published.failures or saved.failures)


def conflict_with_earlier_pulls(patch: PatchToPublish, own_pulls: Sequence[OwnPullRequest]) -> str | None:
    """Return why an earlier pull request rules out a new one for this patch, or None if none does."""
    for finding, earlier in latest_pulls(patch.findings, own_pulls):
        if earlier.state is PullState.OPEN:
            return f"{_name(earlier)} already covers it"
        if is_declined(finding, earlier):
            return f"pull request {earlier.number} was closed by a person"
        if earlier.state is PullState.WITHDRAWN and earlier.marker.update != patch.marker.update:
            continue  # The same patch also repairs a later head of the dependency update.
        if earlier.marker.attempted_at >= patch.marker.attempted_at:
            return f"pull request {earlier.number} had this patch, and was {earlier.state.replace('_', ' ')}"
    for other in own_pulls:
        is_twin = other.marker.patch == patch.marker.patch and not covered_findings(other, patch.findings)
        if is_twin and other.state in (PullState.OPEN, PullState.DECLINED):
            return f"{_name(other)} has the same patch, and is {other.state}"
    return None


def _name(own_pull: OwnPullRequest) -> str:
    if own_pull.number == NOT_YET_OPENED:
        return "another pull request of this run"
    return f"pull request {own_pull.number}"


def _is_patch_only_on_github(finding: Finding) -> bool:
    """Return whether the saved patch was lost with the state, so that the pull request has the only copy."""
    outcome = finding.outcome
    if outcome is None:
        return False
    if finding.status is Status.TRIED:
        return outcome.reason == Ending.UNPROVABLE and outcome.run_id is None  # a draft
    return finding.status is Status.PASSED and outcome.reason == PROPOSED
