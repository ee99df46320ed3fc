"""What `status` and `show` print in a terminal, and the parts that the view of a beat shares with them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import asdict, replace
from rich.console import Group

from servo_heartbeat.diagnosis.sentence import details, sentence
from servo_heartbeat.findings import Diagnosis, Finding, Outcome, SourceKind, Status
from servo_heartbeat.inbox.track_record import Totals
from servo_heartbeat.inbox.views import count_findings, group_findings, saved_patch, without_context
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import one_line, plain
from servo_heartbeat.render.terminal import Line, Verbatim
from servo_heartbeat.report import AttemptRecord

_MAX_ROWS = 20
_MAX_MINOR_ROWS = 5  # for the groups that need no action
_MAX_RULES = 10
_MAX_REASON_CHARACTERS = 400
_MAX_DETAIL_CHARACTERS = 1000
_LABEL_WIDTH = 15
_ID_WIDTH = 16
_STATUS_STYLES = {Status.PASSED: "green", Status.TRIED: "yellow", Status.QUARANTINED: "red"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": "none"}


def status_view(findings: Sequence[Finding], totals: Totals | None = None) -> Group:
    """Return the inbox's totals and groups. Recent commits are listed last, and are in no total."""
    record = [field("Track record", str(totals))] if totals else []
    if not findings:
        return Group(Line("The inbox is empty. Run `heartbeat discover` to look for findings."), *record)
    groups = group_findings(findings)
    lines = [*_total_lines(without_context(findings)), *record]
    for title, members in groups.with_titles():
        is_minor = members is groups.followers or members is groups.closed
        lines += finding_list(title, members, _MAX_MINOR_ROWS if is_minor else _MAX_ROWS)
    return Group(*lines, *_commit_list(groups.commits))


def finding_view(finding: Finding, attempt: AttemptRecord | None, diff: str | None) -> Group:
    """Return all that is known about one finding and its last attempt."""
    lines: list[Line] = []
    if diagnosis := finding.diagnosis:
        lines += [Line(sentence(diagnosis), "bold"), *diagnosis_lines(diagnosis), Line()]
    lines += _finding_lines(finding)
    if diagnosis and diagnosis.excerpt.strip():
        lines += [*heading("From the log"), Verbatim(plain(diagnosis.excerpt), "dim", "  ")]
    if attempt:
        lines += heading("Last attempt")
        lines += attempt_lines(attempt)
        lines += _verbatim_field("Branch", attempt.branch)
        lines += _verbatim_field("Base", attempt.base_commit)
        lines += _verbatim_field("Transcript", attempt.transcript)
    elif finding.outcome:
        lines += heading("Last attempt")
        lines += _outcome_lines(finding.outcome)
    # After a skip or a reopen, the status no longer shows whether the patch was quarantined.
    if finding.status in (Status.PASSED, Status.TRIED):
        lines += apply_lines(finding.status, saved_patch(finding), finding.source)
    if attempt and attempt.summary.strip():
        lines += heading(words.AGENT_SUMMARY)
        lines += [Line(text, label="  ") for text in attempt.summary.strip().splitlines()]
    if diff:
        lines += heading(f"Diff: {words.diff_size(diff)}")
        lines += diff_lines(diff)
    return Group(*lines)


def finding_list(title: str, findings: Sequence[Finding], max_rows: int) -> Iterator[Line]:
    """Yield a heading, then each finding's id and title, with its apply command or the reason it waits."""
    if findings:
        yield from heading(f"{title} ({len(findings):,})")
    for finding in findings[:max_rows]:
        label = f"  {one_line(finding.finding_id):{_ID_WIDTH}}  "
        indent = " " * len(label)
        yield Line(one_line(words.title_with_line(finding)) or words.UNTITLED, label=label)
        if finding.status is Status.PASSED and not finding.is_handed_over and (patch := saved_patch(finding)):
            yield Verbatim(words.apply_command(patch), "green", indent)
            if finding.source is SourceKind.UPDATE:
                yield Line(words.ON_UPDATE_BRANCH, "dim", indent)
        elif not finding.is_candidate:
            yield Line(one_line(words.why(finding), _MAX_REASON_CHARACTERS), "dim", indent)
    yield from _omitted_line(len(findings) - max_rows)


def diagnosis_lines(diagnosis: Diagnosis) -> Iterator[Line]:
    for label, text in details(diagnosis):
        yield field(label, one_line(text, _MAX_DETAIL_CHARACTERS))


def attempt_lines(attempt: AttemptRecord) -> Iterator[Line]:
    for warning in attempt.warnings:
        yield field("Warning", f"{warning.path}: {warning.text} ({warning.code})", "yellow")
    yield field("Verdict", words.ENDINGS[attempt.reason], _STATUS_STYLES.get(attempt.status, "none"))
    yield field("", attempt.explanation)
    if attempt.conflicts_with:
        yield field("Conflict", words.describe_conflicts(attempt), "yellow")
    for change in attempt.changed_expectations:
        yield field("Changed", f"{change.test} in {change.path}" if change.test else change.path)
        yield from diff_lines(words.expectation_diff(change), indent=_LABEL_WIDTH)
    yield field("Check", words.describe_check(attempt))
    yield from _verbatim_field("Tests added", *attempt.tests_added)
    yield from _verbatim_field("Excused", *attempt.excused)
    yield from _verbatim_field("Left out", *attempt.stray_files)
    yield from _verbatim_field("Blocked", *attempt.blocked_hosts)
    yield from _verbatim_field("To allow", attempt.allow_line)
    for skill in attempt.skills:
        yield field("Skill", words.describe_skill(skill))
    yield field("Cost", words.describe_cost(attempt))
    yield from _verbatim_field("Patch", attempt.patch)
    yield from _verbatim_field("Worktree", attempt.worktree)


def apply_lines(status: Status, patch: str | None, source: SourceKind) -> Iterator[Line]:
    """Yield the command that applies the patch, unless it was quarantined."""
    if patch and status is not Status.QUARANTINED:
        label = "Apply" if status is Status.PASSED else "Try anyway"
        yield from _verbatim_field(label, words.apply_command(patch))
        if source is SourceKind.UPDATE:
            yield field("", words.ON_UPDATE_BRANCH)


def diff_lines(diff: str, indent: int = 2) -> Iterator[Line]:
    for text in plain(diff).rstrip("\n").split("\n"):
        style = "dim" if text.startswith(("+++ ", "--- ")) else _DIFF_STYLES.get(text[:1], "dim")
        yield Verbatim(text, style, " " * indent)


def heading(text: str) -> list[Line]:
    return [Line(), Line(one_line(text) or words.UNTITLED, "bold")]


def field(label: str, text: str, style: str = "none") -> Line:
    return Line(text, style, _pad_label(label))


def _total_lines(findings: Sequence[Finding]) -> Iterator[Line]:
    if not findings:
        yield Line("No findings", "bold")
        return
    counts = count_findings(findings)
    total = words.plural(len(findings), "finding")
    yield Line(f"{total}, {counts.open_actionable:,} open and actionable", "bold")
    yield field("By status", _format_counts(counts.by_status))
    yield field("By source", _format_counts(counts.by_source))
    current = (finding.evidence.rule for finding in findings if finding.status is not Status.RESOLVED)
    if len(by_rule := Counter(filter(None, current))) > 1:
        rules = [f"{one_line(rule)} {count:,}" for rule, count in by_rule.most_common()]
        yield field("By rule", words.first_few(rules, _MAX_RULES))


def _format_counts(counts: Mapping[Status, int] | Mapping[SourceKind, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _commit_list(commits: Sequence[Finding]) -> Iterator[Line]:
    if commits:
        yield from heading(f"{words.RECENT_COMMITS} ({len(commits):,})")
    for commit in commits[:_MAX_MINOR_ROWS]:
        label = f"  {one_line(words.short_sha(commit))}  "
        yield Line(one_line(commit.title) or words.UNTITLED, label=label)
    yield from _omitted_line(len(commits) - _MAX_MINOR_ROWS)


def _omitted_line(count: int) -> Iterator[Line]:
    if count > 0:
        yield Line(f"… and {count:,} more, in .servo/triage/inbox.jsonl", "dim", "  ")


def _finding_lines(finding: Finding) -> Iterator[Line]:
    yield Line(words.title(finding), "bold")
    yield field("Id", finding.finding_id)
    if finding.is_context:  # A commit is never worked on, so its status and attempts mean nothing.
        yield field("Why", words.why(finding))
        yield from _verbatim_field("Commit", finding.evidence.commit_sha)
        return
    yield field("Status", finding.status, _STATUS_STYLES.get(finding.status, "none"))
    yield field("Why", words.why(finding))
    if not finding.is_closed:
        yield field("Actionable", f"{'yes' if finding.actionable else 'no'} ({finding.actionable_reason})")
    yield field("Source", f"{finding.source}, priority {finding.priority}")
    yield field("First seen", words.format_time(finding.discovered_at))
    yield field("Last seen", words.format_time(finding.last_seen_at))
    left = "" if finding.is_closed else f", {max(finding.attempts_left, 0)} left"
    yield field("Attempts", f"{finding.attempts} made{left}")
    if finding.detail:
        yield field("Detail", finding.detail)
    evidence = replace(finding.evidence, trust_basis=None)  # That digest means nothing to a reader.
    for name, value in asdict(evidence).items():
        label = "Link" if name.endswith("url") else name.replace("_", " ").capitalize()
        values = value if isinstance(value, tuple) else (value,)
        yield from _verbatim_field(label, *values)


def _outcome_lines(outcome: Outcome) -> Iterator[Line]:
    """Yield what the inbox itself knows about an attempt whose own record is missing."""
    yield from _verbatim_field("Oracle", outcome.oracle_status)
    if outcome.cost_usd is not None:
        yield field("Cost", words.usd(outcome.cost_usd))
    if outcome.dispatched_at:
        yield field("When", words.format_time(outcome.dispatched_at))
    yield from _verbatim_field("Base", outcome.base_commit)
    yield from _verbatim_field("Patch", outcome.patch)


def _verbatim_field(label: str, *values: object) -> Iterator[Line]:
    """Yield a field with one value a line, never wrapped. Yield nothing if there is no value."""
    if texts := [str(value) for value in values if value is not None]:
        yield Verbatim("\n".join(texts), label=_pad_label(label))


def _pad_label(label: str) -> str:
    return f"  {label} ".ljust(_LABEL_WIDTH)
