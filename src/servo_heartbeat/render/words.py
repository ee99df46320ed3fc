"""The wording that all views share for findings, attempts and amounts. The caller must escape the results."""

import shlex
from decimal import Decimal

from msgspec import Struct

from servo_heartbeat.config.settings import AgentKind, Command
from servo_heartbeat.findings import MERGED, NOT_NEW, Cause, Finding, HoldReason, SourceKind, Status
from servo_heartbeat.report import AttemptRecord, ChangedExpectation, Ending, OracleStatus, Report, SkillUse

FREE_FIXER = "the free fixer"  # in place of an agent's name
UNTITLED = "(no title)"
AGENT_SUMMARY = "The agent's own summary (not verified)"
EXCUSED = "Excused and not counted (flaky, or failing in heartbeat but not in CI)"
STRAY_FILES = "Stray files, left out of the patch"
UPDATE_NOT_APPROVED = "The dependency update's present head needs a writer's label before this can change."
ON_UPDATE_BRANCH = "Apply it on the update's branch, not on the default branch."
RECENT_COMMITS = "Recent commits, for context"

ORACLE = {
    OracleStatus.GREEN: "green",
    OracleStatus.RED: "red",
    OracleStatus.BROKEN: "unable to run",
    OracleStatus.UNKNOWN: "without a verdict",
}

ENDINGS: dict[str, str] = {
    Ending.PROVEN: "Proven",
    MERGED: "Merged",
    Ending.BELOW_THRESHOLD: "Not proven",
    Ending.STALLED: "Not proven, the agent stalled",
    Ending.TIMED_OUT: "Not proven, time ran out",
    Ending.UNPROVABLE: "Not proven, a person must review it",
    Ending.DECLINED: "Declined by the agent",
    Ending.REFUSED_BY_PROVIDER: "Refused by the provider's safety filter",
    Ending.REJECTED: "Quarantined, the patch was rejected",
    Ending.TAMPERED: "Quarantined, the patch tampered with the checks",
    Ending.BUDGET_EXHAUSTED: "Stopped by the cost ceiling",
    Ending.INTERRUPTED: "Interrupted",
    Ending.ENVIRONMENT_FAULT: "Stopped by an error in the environment",
}

# For a finding that is not open, where no outcome explains its status.
_STATUS_TEXTS = {
    Status.PASSED: "Passed under servo, which kept no patch or proof",
    Status.TRIED: "Attempted, not proven",
    Status.QUARANTINED: "Quarantined",
    Status.SKIPPED: "Skipped by a person",
    Status.RESOLVED: "Its source no longer reports it",
}

# For an open finding, by its `actionable_reason`. Any other reason is shown with spaces for underscores.
_REASON_TEXTS = {
    "ci_default_branch": "CI is red on the default branch",
    "ci_non_actionable_event": "Not a push or a scheduled run",
    "ci_non_default_branch": "Not on the default branch",
    "ci_default_branch_unknown": "The default branch is not known",
    "issue_open": "Open issue",
    "issue_untrusted_author": "Its author has no write access; a maintainer can allow it with a label",
    "issue_label_missing": "It lacks the label that the config requires",
    "issue_label_unconfirmed": "No one with write access is known to have labelled it since its last edit",
    "issue_assigned": "Someone is assigned to it",
    "issue_has_pull_request": "Someone has an open pull request for it",
    "issue_tracking": "An epic or a tracking issue",
    "issue_question": "A question",
    "issue_dashboard": "A dashboard that a tool keeps",
    "oracle_red": "The oracle is red on the base",
    "flaky_test": "One commit both fails and passes this test",
    "flake_not_reproduced": "It fails too rarely here for a fix to be proven",
    "stopgap": "A revert or a pin that is not proven",
    "update_red": "CI is red on this dependency update",
    "update_not_red": "It waits for CI's result on its new head",
    "update_not_open": "It is no longer a bot's open pull request to the default branch",
    "update_has_moved": "It got a new head while it was being read",
    "update_has_other_commits": "Someone other than the bot has committed to it, so it is left to them",
    "update_changes_workflows": "It updates a workflow or an action, which the oracle cannot check",
    "update_changes_other_files": "It changes more than manifests and lock files",
    "update_too_large": "It has 100 or more commits or files",
    "update_label_unconfirmed": "No one with write access is known to have added its label",
    "update_conflicts": "It conflicts with the default branch, or is already there. Have the bot rebase it",
    "update_not_reproduced": (
        "CI is red, but the oracle is green with the update. Check that `setup` installs it, "
        "and that the oracle runs what fails"
    ),
    "update_needs_logins": "It does not install here, perhaps because `setup_env` is kept from new packages",
    "watcher_finding": "A scanner reports it",
    "fix_is_in_the_judge": "Its fix would change CI, a test or a protected file, so a person must make it",
    HoldReason.CHANGES_SKIPPED: "Its free fix cannot be separated from a finding that is skipped or ignored",
    HoldReason.CHANGES_TESTS: "Its fix would change a test, which cannot be proven, so a person must make it",
    NOT_NEW: "It was there before `only_new` was switched on",
    "no_fix_released": "No released version fixes it yet",
    "not_in_repository": "It is in a file that is not part of the repository",
    "no_longer_scanned": "The scanner now skips its file, so it cannot be shown to be gone",
    "commit_context_only": "A recent commit, for context",
    HoldReason.NOT_REPRODUCED: "CI is red, but the oracle is green: it may not check what fails",
    HoldReason.SAME_RED_BASE: "Another attempt covers the same red base",
}
_TRANSIENT_CAUSES = {
    Cause.INFRASTRUCTURE: "An outage, so nothing is spent. Re-run the failed jobs",
    Cause.FLAKY: "A flaky test, which is a finding of its own. Re-run the failed jobs",
}
_LABEL_REASON_PREFIX = "issue_label_"


class Excerpt(Struct, frozen=True):
    """The start of a diff."""

    text: str
    lines: int
    is_cut: bool


def plural(count: int, singular: str, plural_form: str | None = None) -> str:
    """Return the count with its noun, such as `1 file` or `2 files`."""
    noun = singular if count == 1 else plural_form or f"{singular}s"
    return f"{count:,} {noun}"


def first_few(items: list[str], limit: int) -> str:
    """Return at most `limit` items with commas between them, and how many more there are."""
    rest = len(items) - limit
    return ", ".join(items[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def usd(amount: Decimal) -> str:
    """Format an amount in cents, or with four decimal places if it is less than a cent."""
    dollars = float(amount)
    places = 4 if 0 < dollars < 0.01 else 2
    return f"{dollars:.{places}f} USD"


def format_time(timestamp: str) -> str:
    """Format one of heartbeat's timestamps to the minute. Return any other text unchanged."""
    return f"{timestamp[:10]} {timestamp[11:16]} UTC" if timestamp.endswith("+00:00") else timestamp


def title(finding: Finding) -> str:
    return finding.title.strip() or UNTITLED


def title_with_line(finding: Finding) -> str:
    """Return the title for a row. A stored title names only the file, so that it lasts when lines move."""
    path, line = finding.evidence.path, finding.evidence.line
    text = title(finding)
    return f"{text[:-1]}:{line})" if line and text.endswith(f"({path})") else text


def url(finding: Finding) -> str | None:
    return finding.evidence.url or finding.evidence.run_url


def short_sha(commit: Finding) -> str:
    """Return the abbreviated SHA of a recent commit, or the finding's id if the record has no SHA."""
    sha = commit.evidence.commit_sha
    return sha[:7] if sha else commit.finding_id


def why(finding: Finding) -> str:
    """Explain why a finding has its status."""
    if finding.status is Status.OPEN:
        return _why_open(finding)
    if finding.is_handed_over and finding.follow_up:
        return f"Pull request {finding.follow_up.pull} needs a person. {finding.follow_up.explanation}"
    if finding.is_declined:
        return f"A person closed pull request {finding.declined_in}"
    if finding.status is Status.RESOLVED and finding.source is SourceKind.ISSUE:
        return "The issue is no longer open"
    outcome = finding.outcome
    if outcome is None or outcome.reason is None or finding.status in (Status.SKIPPED, Status.RESOLVED):
        return _STATUS_TEXTS[finding.status]
    return f"{ENDINGS.get(outcome.reason, outcome.reason)}. {outcome.explanation or ''}".rstrip()


def describe_spending(report: Report) -> str | None:
    """Describe the spending against both ceilings. Return None for a beat that had no budget."""
    if report.command is Command.DISCOVER or not report.ceiling_usd:
        return None
    spent, ceiling = usd(report.spent_usd), usd(report.ceiling_usd)
    this_beat = f"{spent} of {ceiling}"
    if report.command is not Command.RUN:
        this_beat = f"{spent}, at most {ceiling} a candidate"
    this_beat += _describe_assumed(report.spent_usd, report.assumed_usd)
    last_day = f"{usd(report.daily_spent_usd)} of {usd(report.daily_ceiling_usd)}"
    last_day += _describe_assumed(report.daily_spent_usd, report.daily_assumed_usd)
    return f"{this_beat} · last 24 hours: {last_day}"


def _describe_assumed(spent: Decimal, assumed: Decimal) -> str:
    return f" ({usd(spent - assumed)} billed, {usd(assumed)} assumed)" if assumed else ""


def describe_check(attempt: AttemptRecord) -> str:
    """Describe the oracle's results before and after an attempt."""
    before, after = ORACLE[attempt.oracle_before], ORACLE[attempt.oracle_after]
    verdicts = f"oracle {before} on `{attempt.base_commit[:7]}` → {after} after the attempt"
    if attempt.excused:
        verdicts += f", apart from {plural(len(attempt.excused), 'excused failure')}"
    if attempt.source is SourceKind.ISSUE and attempt.reason is Ending.PROVEN:
        return f"{verdicts}; the new tests fail without the rest of the patch"
    if attempt.findings > 1:
        return f"{verdicts}; one patch for {attempt.findings:,} findings"
    return verdicts


def expectation_diff(change: ChangedExpectation) -> str:
    """Return the old and the new lines of an expectation, as in a diff."""
    sides = (("-", change.old), ("+", change.new))
    return "\n".join(f"{sign} {line}" for sign, text in sides for line in text.splitlines())


def describe_skill(skill: SkillUse) -> str:
    name = f"{skill.name} {skill.version}" if skill.version else skill.name
    return f"{name}, because {skill.why}"


def describe_cost(attempt: AttemptRecord) -> str:
    """Describe what an attempt cost, such as `0.42 USD, 2 rounds; agent: claude`."""
    if attempt.agent == FREE_FIXER:
        return "nothing; a free fixer ran, and no agent"
    if attempt.agent == AgentKind.NONE:
        return "nothing; no agent ran"
    return f"{usd(attempt.cost_usd)}, {plural(attempt.rounds, 'round')}; agent: {attempt.agent}"


def describe_conflicts(attempt: AttemptRecord) -> str:
    """Say which other patches cannot be applied together with this one, and what to do."""
    patches = "patch" if len(attempt.conflicts_with) == 1 else "patches"
    return (
        f"It cannot be applied together with the {patches} for {first_few(list(attempt.conflicts_with), 5)}. "
        "Merge one, and a later beat makes the other again."
    )


def apply_command(patch: str) -> str:
    """Return the shell command that applies a patch file. Its path cannot be taken for an option."""
    return shlex.join(["git", "apply", f"./{patch}" if patch.startswith("-") else patch])


def diff_excerpt(diff: str, *, lines: int, characters: int) -> Excerpt:
    """Return as much of the diff's start as fits in both limits."""
    full_text = diff.rstrip("\n")
    kept_lines = full_text[:characters].split("\n")[:lines]
    text = "\n".join(kept_lines)
    return Excerpt(text, len(kept_lines), is_cut=len(text) < len(full_text))


def diff_size(diff: str) -> str:
    """Describe the size of a diff, such as `2 files, +10 -3`."""
    files = added = removed = 0
    in_hunk = False
    for saved_line in diff.split("\n"):
        line = saved_line.removeprefix("# ")  # The text diff of a file with a secret is saved as a comment.
        if line.startswith("diff --git "):
            files += 1
            in_hunk = False
        elif not in_hunk:
            in_hunk = line.startswith("@@")
        elif line.startswith("+"):
            added += 1
        elif line.startswith("-"):
            removed += 1
    return f"{plural(files, 'file')}, +{added:,} -{removed:,}"


def _why_open(finding: Finding) -> str:
    reason = finding.actionable_reason
    if finding.source is SourceKind.HEALTH and finding.detail:
        return finding.detail
    if reason == HoldReason.NOT_REPRODUCED:
        if finding.diagnosis and finding.diagnosis.cause in _TRANSIENT_CAUSES:
            return _TRANSIENT_CAUSES[finding.diagnosis.cause]
        if finding.hold_detail:
            return f"CI is red, but the oracle is green. {finding.hold_detail}"
    return describe_reason(reason)


def describe_reason(reason: str) -> str:
    """Return the text for an `actionable_reason`."""
    if reason in _REASON_TEXTS:
        return _REASON_TEXTS[reason]
    if reason.startswith(_LABEL_REASON_PREFIX):
        return f"Labelled “{reason.removeprefix(_LABEL_REASON_PREFIX)}”"
    return reason.replace("_", " ").capitalize()
