"""The summary of a beat for a person: its headline, and the job summary, which is also saved as report.md."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from servo_heartbeat.config.settings import Command
from servo_heartbeat.diagnosis import sentence
from servo_heartbeat.findings import Cause, Finding, SourceHealth, SourceKind, Status
from servo_heartbeat.inbox.views import FindingGroups, group_findings, saved_patch, without_context
from servo_heartbeat.notices import NoticeCode, NoticeLevel
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import code, fenced, inline, link, one_line, shorten
from servo_heartbeat.render.markdown import (
    bullets,
    findings_table,
    folded,
    notice_list,
    omitted_note,
    page,
    section,
    table,
)
from servo_heartbeat.render.review import expectation_blocks, warning_blocks
from servo_heartbeat.render.words import diff_excerpt, diff_size, first_few, plural, usd
from servo_heartbeat.report import AttemptRecord, Ending, Limit, Report
from servo_heartbeat.sources.registry import SOURCES

# GitHub drops a summary over 1 MiB. The attempts share one limit, and every other part has its own.
_MAX_BYTES_FOR_ATTEMPTS = 400_000
_MAX_ROWS = 10
_MAX_NOTICES = 20
_MAX_DIAGNOSES = 5
_MAX_TEXT_CHARACTERS = 1000
_MAX_ALLOW_LINE_CHARACTERS = 4000
_MAX_QUOTE_CHARACTERS = 8000  # of a refusal or a log
_MAX_DIFF_LINES = 300
_MAX_DIFF_CHARACTERS = 20_000
_MAX_EXPANDED_DIFF_LINES = 40
_PROVEN_ALONE = (
    "Each patch was proven alone. If one does not apply after another, a later beat makes it again."
)

_SEE_NOTICES = "See the notices for the cause and the fix."
# The notices that belong in the headline, each with its title and next step.
_NOTICE_HEADLINES = {
    NoticeCode.ONLY_TRIAGES: ("This beat only triaged", _SEE_NOTICES),
    NoticeCode.CLAIM_FAILED: ("Nothing was spent, because the budget could not be reserved", _SEE_NOTICES),
    NoticeCode.DEADLINE: ("The beat ran out of time", "Wait for the next beat, or raise `budget.deadline`."),
    NoticeCode.PROVIDER_DISRUPTED: ("The provider cut an attempt short", _SEE_NOTICES),
    NoticeCode.BASE_BEHIND: (
        "This beat changed nothing, because its commit is out of date",
        NoticeCode.BASE_BEHIND.recovery,
    ),
    NoticeCode.NO_BASE: ("There is no commit to work on", _SEE_NOTICES),
    NoticeCode.TRUST_UNCONFIRMED: ("Issues wait, because their authors could not be checked", _SEE_NOTICES),
    NoticeCode.CI_UNCONFIRMED: ("Nothing was attempted, because CI could not be read", _SEE_NOTICES),
    NoticeCode.NO_AGENT: (
        "There is no agent to work on the queue",
        "Set a model key that a built-in agent can use, or set `agent.command` in `.servo/heartbeat.yml`.",
    ),
    NoticeCode.ISSUES_WAIT: (
        "Issues wait until the base is green",
        "Get `oracle.sh` to pass on the base. Until then, no patch for an issue can be proven.",
    ),
}


class Tone(Enum):
    GOOD = auto()
    NEUTRAL = auto()
    ATTENTION = auto()
    FAILED = auto()


class HeadlineItem(Struct, frozen=True):
    """One thing that happened in a beat, and what the reader should do about it."""

    tone: Tone
    title: str
    next_step: str


class Headline(Struct, frozen=True):
    lead: HeadlineItem  # the most important news
    also: str  # the titles of the other news, as sentences


_TONE_ICONS = {Tone.GOOD: "✅ ", Tone.NEUTRAL: "", Tone.ATTENTION: "⚠️ ", Tone.FAILED: "❌ "}
_IDLE = HeadlineItem(Tone.NEUTRAL, "Nothing to do", "Nothing. No finding is ready to be worked on.")
_LOCKED = HeadlineItem(
    Tone.NEUTRAL,
    "Another beat is running, so this one did nothing",
    "Nothing. The other beat holds the lock and does the work.",
)


def headline(report: Report, groups: FindingGroups) -> Headline:
    """Return the most important news of a beat, and a short mention of the rest."""
    if report.reason == NoticeCode.LOCK_CONTENDED:
        return Headline(_LOCKED, "")
    by_importance = [
        *_news_of_results(report),
        *_news_of_queue(report, groups),
        *_news_of_earlier_beats(report, groups),
        *_news_of_unread_sources(report),
    ]
    lead, *others = by_importance or [_idle_news(groups)]
    return Headline(lead, " ".join(f"{news.title}." for news in others))


def from_earlier_beats(findings: list[Finding], report: Report) -> list[Finding]:
    """Return the findings that this beat did not attempt."""
    attempted_ids = {attempt.finding_id for attempt in report.attempts}
    return [finding for finding in findings if finding.finding_id not in attempted_ids]


def beat_summary(
    report: Report, findings: Sequence[Finding], diffs: Mapping[str, str], download: str | None
) -> str:
    """Return the job summary, in Markdown.

    `download` is the command that fetches the artifact, or None if the patches are on the reader's disk.
    """
    groups = group_findings(findings)
    proven = from_earlier_beats(groups.proven, report)
    for_a_person = from_earlier_beats(groups.for_a_person, report)
    return page(
        [
            *_headline_blocks(report, groups, sentence.leading_sentence(findings)),
            *_diagnosis_sections(findings),
            *_attempt_sections(report, findings, diffs, download),
            *section("Proven earlier, still waiting", _proven_blocks(proven, groups.followers, download)),
            *section("Needs a person", findings_table(for_a_person, _MAX_ROWS)),
            *section("Queue", _queue_blocks(report, groups.queued)),
            *section("Sources", _source_blocks(report)),
            *section("State", [inline(report.state, _MAX_TEXT_CHARACTERS)] if report.state else []),
            *section("Notices", _notice_blocks(report)),
            _footer(report, findings),
        ]
    )


# The headline


def _news_of_results(report: Report) -> Iterator[HeadlineItem]:
    statuses = [attempt.status for attempt in report.attempts]
    if report.exit_code:
        yield HeadlineItem(Tone.FAILED, "The beat could not finish", report.recovery or "")
    if proven := [attempt for attempt in report.attempts if attempt.status is Status.PASSED]:
        yield _proven_news(proven)
    if report.halted_by_budget:
        yield _ceiling_news(report)
    if quarantined := statuses.count(Status.QUARANTINED):
        title = f"{plural(quarantined, 'attempt was', 'attempts were')} quarantined"
        yield HeadlineItem(
            Tone.ATTENTION, title, "See below which rule was broken, and do not apply that patch."
        )
    if to_review := sum(attempt.needs_review for attempt in report.attempts):
        title = f"{plural(to_review, 'patch is', 'patches are')} not proven, and for you to review"
        step = (
            "The oracle is green, but that is not enough. Read why below, and apply the patch if it is right."
        )
        yield HeadlineItem(Tone.ATTENTION, title, step)
    if declined := sum(attempt.reason is Ending.DECLINED for attempt in report.attempts):
        step = "Read its reason below. To have it try again, edit the issue or use `heartbeat reopen ID`."
        yield HeadlineItem(Tone.ATTENTION, f"The agent declined {plural(declined, 'finding')}", step)
    if tried := statuses.count(Status.TRIED) - to_review - declined:
        step = "See the reason below. Finish the work yourself, or retry with `heartbeat reopen ID`."
        yield HeadlineItem(Tone.ATTENTION, f"{plural(tried, 'attempt')} ended without proof", step)
    if _is_every_source(report, SourceHealth.SKIPPED):
        yield HeadlineItem(
            Tone.ATTENTION, "No source could be read", "Fix the causes under Sources, and run again."
        )


def _proven_news(proven: Sequence[AttemptRecord]) -> HeadlineItem:
    title = f"{plural(len(proven), 'proven fix is', 'proven fixes are')} ready"
    if all(attempt.source is SourceKind.STOPGAP for attempt in proven):
        step = "Apply it to turn the branch green until the real fix comes, or fix the cause yourself."
        return HeadlineItem(Tone.GOOD, "A proven stop-gap is ready", step)
    has_conflicts = any(attempt.conflicts_with for attempt in proven)
    caution = " Of patches that conflict, apply only one for now." if has_conflicts else ""
    if warnings := sum(len(attempt.warnings) for attempt in proven):
        step = "Read the warnings and review each proven diff below, then apply it with its command."
        return HeadlineItem(Tone.ATTENTION, f"{title}, with {plural(warnings, 'warning')}", step + caution)
    return HeadlineItem(
        Tone.GOOD, title, f"Review each proven diff below, then apply it with its command.{caution}"
    )


def _ceiling_news(report: Report) -> HeadlineItem:
    if report.halted_by is Limit.DAY:
        title = f"The daily ceiling of {usd(report.daily_ceiling_usd)} halted the beat"
        step = "The other findings stay open. Wait a day, or raise `daily-ceiling`."
    else:
        scope = "per-candidate" if report.halted_by is Limit.CANDIDATE else "per-beat"
        title = f"The {scope} ceiling of {usd(report.ceiling_usd)} halted the work"
        step = "The other findings stay open. Wait for the next beat, or raise `cost-ceiling`."
    for attempt in report.attempts:
        if attempt.reason is Ending.BUDGET_EXHAUSTED and attempt.status is Status.TRIED:
            step += f" {attempt.finding_id} has had its three attempts, and needs `heartbeat reopen` too."
    return HeadlineItem(Tone.ATTENTION, title, step)


def _news_of_queue(report: Report, groups: FindingGroups) -> Iterator[HeadlineItem]:
    """Yield the reasons why queued findings were not worked on."""
    notice_codes = {notice.code for notice in report.notices}
    for notice_code, (title, step) in _NOTICE_HEADLINES.items():
        if notice_code in notice_codes:
            yield HeadlineItem(Tone.ATTENTION, title, step)
    if report.dry_run:
        if report.planned:
            step = "To start the work, run again without `dry-run`."
        elif NoticeCode.ORACLE_NOT_RUN in notice_codes:
            step = "The oracle was not run. If it is red, a real beat makes one attempt to turn it green."
        else:
            step = _IDLE.next_step
        yield HeadlineItem(
            Tone.NEUTRAL, f"Dry run: {plural(len(report.planned), 'finding')} would be attempted", step
        )
    if groups.queued and report.command is Command.DISCOVER:
        title = f"{plural(len(groups.queued), 'finding is', 'findings are')} ready to be worked on"
        step = "Review the queue. To start the work, use `heartbeat run`, or `mode: run` in a workflow."
        yield HeadlineItem(Tone.NEUTRAL, title, step)


def _news_of_earlier_beats(report: Report, groups: FindingGroups) -> Iterator[HeadlineItem]:
    if proven := from_earlier_beats(groups.proven, report):
        title = plural(len(proven), "earlier proven fix still waits", "earlier proven fixes still wait")
        yield HeadlineItem(
            Tone.GOOD, title, "Review and apply each patch, or decline it with `heartbeat skip ID`."
        )
    if stuck := from_earlier_beats(groups.for_a_person, report):
        title = f"{plural(len(stuck), 'finding needs', 'findings need')} a person"
        yield HeadlineItem(
            Tone.ATTENTION, title, "See the reasons below. `heartbeat show ID` prints the details."
        )
    for finding in groups.closed:
        is_current = finding.last_seen_at >= report.started_at and finding.actionable
        if finding.status is Status.SKIPPED and SOURCES[finding.source].fixes_red_base and is_current:
            step = f"Nothing, if that is intended. Otherwise run `heartbeat reopen {finding.finding_id}`."
            yield HeadlineItem(Tone.NEUTRAL, "The default branch is red, and its finding was skipped", step)
            break


def _news_of_unread_sources(report: Report) -> Iterator[HeadlineItem]:
    # A repository that is not on GitHub has no CI runs or issues to miss, as long as its oracle was run.
    is_local = report.base_oracle and not report.repository
    not_expected = (SourceKind.CI, SourceKind.ISSUE) if is_local else ()
    unread = [
        SOURCES[source].label
        for source, health in report.sources.items()
        if health is not SourceHealth.OK and source not in not_expected
    ]
    if unread and not _is_every_source(report, SourceHealth.SKIPPED):
        step = "See the causes under Sources. Some findings may be missing."
        yield HeadlineItem(Tone.ATTENTION, f"Not read in full: {', '.join(unread)}", step)


def _idle_news(groups: FindingGroups) -> HeadlineItem:
    if not groups.queued:
        return _IDLE
    title = f"{plural(len(groups.queued), 'finding stays', 'findings stay')} in the queue"
    return HeadlineItem(Tone.NEUTRAL, title, "Nothing. A later beat with an agent will work on the queue.")


def _is_every_source(report: Report, health: SourceHealth) -> bool:
    return set(report.sources.values()) == {health}


# The job summary


def _headline_blocks(report: Report, groups: FindingGroups, why_red: str | None) -> Iterator[str]:
    news = headline(report, groups)
    title = f"{_TONE_ICONS[news.lead.tone]}{inline(news.lead.title)}"
    if why_red and not report.exit_code:
        yield f"## {inline(why_red, sentence.MAX_LENGTH)}"
        yield f"**{title}**"
    else:
        yield f"## {title}"
    if report.message:
        yield fenced(shorten(report.message, _MAX_QUOTE_CHARACTERS))
    yield f"**Next:** {inline(news.lead.next_step, _MAX_TEXT_CHARACTERS)}"
    if news.also:
        yield f"**Also:** {inline(news.also, _MAX_TEXT_CHARACTERS)}"
    if spending := words.describe_spending(report):
        yield f"**Spent:** {spending} · {plural(report.candidates, 'candidate')}"


def _diagnosis_sections(findings: Sequence[Finding]) -> Iterator[str]:
    explained = sentence.explained(findings)[:_MAX_DIAGNOSES]
    for position, (finding, diagnosis) in enumerate(explained):
        facts = [
            f"{label}: {inline(text, _MAX_TEXT_CHARACTERS)}" for label, text in sentence.details(diagnosis)
        ]
        if url := words.url(finding):
            label = "Re-run it" if diagnosis.cause is Cause.INFRASTRUCTURE else "Run"
            facts.append(f"{label}: {link(words.title(finding), url)}")
        # The first one's sentence is already the page's heading.
        heading = inline(sentence.sentence(diagnosis), sentence.MAX_LENGTH) if position else "Diagnosis"
        yield f"### {heading}"
        yield from bullets(facts)
        if diagnosis.excerpt.strip():
            yield folded("From the log", fenced(shorten(diagnosis.excerpt, _MAX_QUOTE_CHARACTERS)))


def _attempt_sections(
    report: Report, findings: Sequence[Finding], diffs: Mapping[str, str], download: str | None
) -> Iterator[str]:
    """Yield a section for each attempt, the proven ones first, until their size limit is reached."""
    urls = {finding.finding_id: words.url(finding) for finding in findings}
    attempts = sorted(report.attempts, key=lambda attempt: attempt.status is not Status.PASSED)
    bytes_left = _MAX_BYTES_FOR_ATTEMPTS
    for index, attempt in enumerate(attempts):
        blocks = _attempt_blocks(
            attempt, urls.get(attempt.finding_id), diffs.get(attempt.finding_id), download
        )
        text = "\n\n".join(blocks)
        bytes_left -= len(text.encode())
        if bytes_left < 0:
            yield f"### {plural(len(attempts) - index, 'more attempt')}"
            yield "This page has reached its size limit. `report.json` has every attempt."
            return
        yield text


def _attempt_blocks(
    attempt: AttemptRecord, url: str | None, diff: str | None, download: str | None
) -> Iterator[str]:
    is_proven = attempt.status is Status.PASSED
    yield f"### {link(attempt.title.strip() or words.UNTITLED, url)}"
    yield from warning_blocks(attempt.warnings)
    yield f"**{words.ENDINGS[attempt.reason]}.** {inline(attempt.explanation, _MAX_TEXT_CHARACTERS)}"
    if attempt.conflicts_with:
        yield f"**Conflict.** {inline(words.describe_conflicts(attempt), _MAX_TEXT_CHARACTERS)}"
    yield from expectation_blocks(attempt.changed_expectations)
    yield from bullets(_attempt_facts(attempt, show_worktree=download is None))
    if diff:
        yield _diff_block(diff, is_proven=is_proven)
    if attempt.summary.strip():
        yield folded(words.AGENT_SUMMARY, fenced(shorten(attempt.summary, _MAX_TEXT_CHARACTERS)))
    if attempt.patch and attempt.status is not Status.QUARANTINED:
        yield "To apply it:" if is_proven else "To try the unproven patch anyway:"
        yield _apply_commands_block([attempt.patch], download)


def _attempt_facts(attempt: AttemptRecord, *, show_worktree: bool) -> Iterator[str]:
    yield f"Check: {inline(words.describe_check(attempt))}"
    lists = {
        "Tests added": attempt.tests_added,
        words.EXCUSED: attempt.excused,
        words.STRAY_FILES: attempt.stray_files,
    }
    for label, names in lists.items():
        if names:
            yield f"{label}: {first_few([code(name) for name in names], _MAX_ROWS)}"
    if attempt.blocked_hosts:
        yield f"Blocked hosts: {', '.join(map(code, attempt.blocked_hosts))}"
        yield f"To allow them: {code(attempt.allow_line or '', _MAX_ALLOW_LINE_CHARACTERS)}"
    for skill in attempt.skills:
        yield f"Skill: {inline(words.describe_skill(skill), _MAX_TEXT_CHARACTERS)}"
    yield f"Cost: {inline(words.describe_cost(attempt))}"
    if attempt.worktree and show_worktree:
        yield f"Worktree: {code(attempt.worktree)}"
    yield f"Details: {code(f'heartbeat show {attempt.finding_id}')}"


def _diff_block(diff: str, *, is_proven: bool) -> str:
    excerpt = diff_excerpt(diff, lines=_MAX_DIFF_LINES, characters=_MAX_DIFF_CHARACTERS)
    text = fenced(excerpt.text, "diff")
    if excerpt.is_cut:
        text += f"\n\nCut after {plural(excerpt.lines, 'line')}. The patch file is complete."
    is_open = is_proven and excerpt.lines <= _MAX_EXPANDED_DIFF_LINES
    return folded(f"Diff: {diff_size(diff)}", text, is_open=is_open)


def _apply_commands_block(patches: Sequence[str], download: str | None) -> str:
    commands = [download] if download else []
    commands += [one_line(words.apply_command(patch), _MAX_TEXT_CHARACTERS) for patch in patches]
    return fenced("\n".join(commands), "sh")


def _proven_blocks(
    proven: Sequence[Finding], followers: Sequence[Finding], download: str | None
) -> list[str]:
    if not proven:
        return []
    by_lead = Counter(finding.outcome.lead for finding in followers if finding.outcome)

    def describe(lead: Finding) -> str:
        others = by_lead[lead.finding_id]
        return f"With {plural(others, 'other finding')}. {words.why(lead)}" if others else words.why(lead)

    patches = [patch for finding in proven[:_MAX_ROWS] if (patch := saved_patch(finding))]
    return [
        *findings_table(proven, _MAX_ROWS, describe=describe),
        _apply_commands_block(patches, download),
        *([_PROVEN_ALONE] if len(patches) > 1 else []),
    ]


def _queue_blocks(report: Report, queued: Sequence[Finding]) -> list[str]:
    planned = set(report.planned) if report.dry_run else set()

    def describe(finding: Finding) -> str:
        reason = words.why(finding)
        return f"{reason}. Would be attempted" if finding.finding_id in planned else reason

    planned_first = sorted(queued, key=lambda finding: finding.finding_id not in planned)
    return findings_table(planned_first, _MAX_ROWS, describe=describe)


def _source_blocks(report: Report) -> list[str]:
    if _is_every_source(report, SourceHealth.OK):
        return [f"All read: {', '.join(SOURCES[source].label for source in report.sources)}."]
    rows = [
        (SOURCES[source].label, health, inline(report.source_causes.get(source, ""), _MAX_TEXT_CHARACTERS))
        for source, health in report.sources.items()
    ]
    return table(("Source", "State", "Cause"), rows)


def _notice_blocks(report: Report) -> list[str]:
    notices = sorted(report.notices, key=lambda notice: notice.level is not NoticeLevel.WARNING)
    shown = notice_list(notices[:_MAX_NOTICES], _MAX_TEXT_CHARACTERS)
    return shown + omitted_note(len(notices) - _MAX_NOTICES, "report.json")


def _footer(report: Report, findings: Sequence[Finding]) -> str:
    facts = [
        f"heartbeat {report.command}",
        inline(report.repository or ""),
        inline(words.format_time(report.started_at)),
    ]
    if total := len(without_context(findings)):
        facts.append(f"{plural(total, 'finding')} in `inbox.md`")
    return f"<sub>{' · '.join(filter(None, facts))}</sub>"
