"""A pull request's title, body and commit message."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from servo_heartbeat.config.settings import AgentKind
from servo_heartbeat.diagnosis.sentence import MAX_LENGTH, details, sentence
from servo_heartbeat.findings import Finding, SourceKind
from servo_heartbeat.github.markers import ClosingMarker, PullMarker
from servo_heartbeat.proof.rules.review import Review, describe_for_reviewer
from servo_heartbeat.publish.conventions import Conventions, styled_subject
from servo_heartbeat.publish.patches import PatchToPublish
from servo_heartbeat.publish.pull_template import Part, fill_template
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import code, link, one_line, published_text, without_references
from servo_heartbeat.render.issue_form import quote_issue
from servo_heartbeat.render.markdown import bullets, page, section
from servo_heartbeat.render.review import as_many_as_fit, as_name, expectation_blocks, warning_blocks
from servo_heartbeat.report import AttemptRecord, Ending
from servo_heartbeat.sources.registry import SOURCES
from servo_heartbeat.system.git import Author

_MAX_NAMES = 10
_MAX_BODY = 65_536  # GitHub's limit, in characters
_MAX_ALL_VIOLATIONS = 2000  # characters
_NOT_PROVEN = (
    "> [!IMPORTANT]\n"
    "> **This patch is not proven.** Heartbeat cannot show that it is right, so a person must decide. "
    "Merging it closes no issue."
)
_HOW_TO_ASK = "For a change, request it in a review, or start a comment with `/heartbeat`. "
_STOPGAP = (
    "> [!NOTE]\n"
    "> **This is a stop-gap, not the fix.** It turns the branch green until the real fix comes. "
    "Closing it declines only the stop-gap."
)


def pull_title(patch: PatchToPublish, conventions: Conventions) -> str:
    """Return the title. A draft's says that it is not proven, where that does not break the convention."""
    subject = _subject(patch, conventions)
    if not patch.is_draft:
        return subject
    return f"{subject} [not proven]" if conventions.is_conventional else f"[Not proven] {subject}"


def legacy_pull_title(finding: Finding, count: int) -> str:
    """Return the title that heartbeat wrote before markers held a digest of it. This text must not change."""
    evidence = finding.evidence
    if finding.source is SourceKind.WATCHER and count > 1:
        return without_references(f"Mend {count:,} findings of {evidence.watcher} {evidence.rule}")
    return without_references(f"Mend: {words.title(finding)}")


def commit_message(patch: PatchToPublish, conventions: Conventions, author: Author) -> str:
    """Return the message of the pull request's commit, with the finding's id as a trailer."""
    trailers = [f"Heartbeat-Finding: {without_references(patch.lead.finding_id)}"]
    if patch.is_draft:
        trailers.append(f"Heartbeat-Verdict: {Ending.UNPROVABLE}")
    if conventions.signs_off:
        trailers.append(f"Signed-off-by: {author}")
    return page([_subject(patch, conventions), "\n".join(trailers)])


def pull_body(marker: PullMarker, patch: PatchToPublish, run_url: str | None, template: str = "") -> str:
    """Return a pull request's description: the cause and the change, any warnings, the proof and the cost."""
    finding, attempt, diagnosis = patch.lead, patch.attempt, patch.lead.diagnosis
    checks = bullets(check_results(patch))
    keyword = "Related to" if marker.draft else "Closes"
    no_boxes = ", and ticks no boxes" if "[ ]" in template else ""
    how_to_ask = "" if finding.is_stopgap else _HOW_TO_ASK
    parts = {
        Part.CAUSE: list(_problem(patch)),
        Part.CHANGE: [*change_blocks(patch), *_conflicts(attempt)],
        Part.ISSUES: [f"{keyword} #{number}" for number in patch.issue_numbers],
        Part.PROOF: checks if marker.draft else [published_text(attempt.explanation, 1000), *checks],
    }
    body = page(
        [
            marker.line(),
            *([f"**{published_text(sentence(diagnosis), MAX_LENGTH)}**"] if diagnosis else []),
            *([_STOPGAP] if finding.is_stopgap else []),
            *([_NOT_PROVEN] if marker.draft else []),
            *fill_template(template, parts, proof_heading="Checks" if marker.draft else Part.PROOF),
            *section("Details", bullets(_details(finding, attempt, run_url))),
            "---",
            f"Heartbeat made this pull request automatically{no_boxes}. {how_to_ask}To decline it, "
            "close it, and heartbeat will leave this problem alone. If you commit to the branch, it stops "
            "updating it.",
        ]
    )
    if len(body) > _MAX_BODY and (template or patch.issue_body or patch.paths):
        return pull_body(marker, replace(patch, issue_body=None, paths=()), run_url)
    return body


def change_blocks(patch: PatchToPublish) -> list[str]:
    """Return what the patch changes, its warnings and, if it is not proven, what to review."""
    to_review = list(_to_review(patch.attempt, patch.review)) if patch.is_draft else []
    return [*_change(patch), *warning_blocks(patch.review.warnings), *section("What to review", to_review)]


def check_results(patch: PatchToPublish) -> list[str]:
    """Return the oracle's results, one line each."""
    attempt, marker, outcome = patch.attempt, patch.marker, patch.lead.outcome
    base, before = code(marker.base[:12]), words.ORACLE[attempt.oracle_before]
    if marker.update:
        head = without_references(((outcome and outcome.start_commit) or "")[:12])
        facts = [
            f"Before: the oracle (`oracle.sh`) is green on {base}",
            f"With the update at {code(head)}: it is {before}",
        ]
    else:
        facts = [f"Before: the oracle (`oracle.sh`) is {before} on {base}"]
    applied = "the update and this patch" if marker.update else "this patch"
    facts.append(f"After: it is {words.ORACLE[attempt.oracle_after]} in a clean checkout with {applied}")
    if attempt.excused:
        facts.append(f"{words.EXCUSED}: {_name_list(attempt.excused)}")
    if attempt.tests_added:
        facts.append(f"Tests added: {_name_list(attempt.tests_added)}")
    if attempt.stray_files:
        facts.append(f"{words.STRAY_FILES}: {_name_list(attempt.stray_files)}")
    return facts


def closing_comment(reason: str) -> str:
    return page([ClosingMarker().line(), f"Heartbeat is closing this pull request. {reason}"])


def _subject(patch: PatchToPublish, conventions: Conventions) -> str:
    """Return one line on what changed: the agent's, or else the source's."""
    lead, attempt = patch.lead, patch.attempt
    subject = attempt.agent_title or SOURCES[lead.source].pull_title(lead, attempt.findings)
    changes_no_behaviour = lead.source is SourceKind.FLAKY or lead.evidence.domain == "lint"
    usual_type = "chore" if changes_no_behaviour else "fix"
    return without_references(styled_subject(one_line(subject), conventions, usual_type))


def _problem(patch: PatchToPublish) -> Iterator[str]:
    finding = patch.lead
    count = max(patch.attempt.findings, len(patch.findings))
    if not finding.is_stopgap:  # Its title names the remedy.
        yield published_text(words.title(finding))
    if patch.issue_body:
        yield from quote_issue(patch.issue_body)
    elif update := patch.marker.update:
        yield f"Replaces #{update.number}, whose CI is red. This has its changes, and a patch for them."
    elif finding.detail.strip() and not finding.is_stopgap:
        yield f"> {published_text(finding.detail, 300)}"
    named_by_diagnosis = finding.diagnosis.tests if finding.diagnosis else ()
    if set(finding.evidence.failures).difference(named_by_diagnosis):
        yield f"Failing: {_name_list(finding.evidence.failures)}"
    if finding.diagnosis:
        facts = details(finding.diagnosis)
        yield from bullets(f"{label}: {published_text(text, 1000)}" for label, text in facts)
    if count > 1:
        yield f"The patch also fixes {words.plural(count - 1, 'other finding')}."


def _change(patch: PatchToPublish) -> Iterator[str]:
    """Yield what the agent says that it did, and the files. A free fixer's output is no summary."""
    attempt = patch.attempt
    if attempt.summary.strip() and attempt.agent in tuple(AgentKind):
        yield f"{words.AGENT_SUMMARY}:"
        paragraphs = filter(str.strip, attempt.summary.strip().split("\n\n", 1))  # any title, and the rest
        yield "\n>\n".join(f"> {published_text(paragraph, 1000)}" for paragraph in paragraphs)
    if patch.paths:
        yield f"Changed: {_name_list(patch.paths)}"


def _conflicts(attempt: AttemptRecord) -> Iterator[str]:
    if attempt.conflicts_with:
        yield f"**Conflict.** {published_text(words.describe_conflicts(attempt), 1000)}"


def _to_review(attempt: AttemptRecord, review: Review) -> Iterator[str]:
    """Yield why the patch is not proven, and what it changes in the tests."""
    if attempt.reason is Ending.PROVEN:
        yield "The beat reported a proof, but the patch broke a rule when it was checked again."
    else:
        yield published_text(attempt.explanation, 1000)
    found = dict.fromkeys(map(describe_for_reviewer, review.violations))
    unmentioned = [text for text in found if text not in attempt.explanation]
    yield from bullets(as_many_as_fit(list(map(published_text, unmentioned)), _MAX_ALL_VIOLATIONS))
    yield from expectation_blocks(review.changed_expectations)


def _details(finding: Finding, attempt: AttemptRecord, run_url: str | None) -> Iterator[str]:
    yield f"Cost: {published_text(words.describe_cost(attempt))}"
    skills = [f"{skill.name} {skill.version or ''}" for skill in attempt.skills]
    yield f"Skills: {_name_list(skills) or 'none'}"
    run_id = finding.outcome and finding.outcome.run_id
    yield f"Beat id: {code(without_references(run_id or 'unknown', 64))}"
    if run_url:
        yield f"Workflow run: {link('summary and artifact', run_url)}"
    yield f"Finding id: {code(without_references(finding.finding_id, 64))}"


def _name_list(names: Sequence[str]) -> str:
    """Return the first few names as code, and a count of the rest."""
    return words.first_few(list(map(as_name, names)), _MAX_NAMES)
