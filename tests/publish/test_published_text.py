"""Foreign text stays inert on GitHub, both as Markdown and in the commit message that it may become."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from servo_heartbeat.findings import Cause, Diagnosis, Evidence, FollowUp, FollowUpState, Status, digest
from servo_heartbeat.github.markers import (
    EscalationKind,
    EscalationMarker,
    Marker,
    PullMarker,
    TicketMarker,
    read_marker,
)
from servo_heartbeat.github.pulls import OwnPullRequest, PullState
from servo_heartbeat.proof.rules.base import Violation
from servo_heartbeat.proof.rules.review import Review
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.publish.conditions import Condition
from servo_heartbeat.publish.context import SavedResults
from servo_heartbeat.publish.conventions import Conventions
from servo_heartbeat.publish.dashboard import dashboard_body
from servo_heartbeat.publish.escalation import escalation_body, escalation_title
from servo_heartbeat.publish.patches import PatchToPublish
from servo_heartbeat.publish.pull_text import commit_message, pull_body, pull_title
from servo_heartbeat.publish.replies import follow_up_reply
from servo_heartbeat.publish.trackers import ticket_body, ticket_title
from servo_heartbeat.render.escape import without_references
from servo_heartbeat.report import ChangedExpectation, Ending, PatchWarning, SkillUse
from servo_heartbeat.system.git import AUTHOR
from tests.render.samples import HOSTILE, STAMP, Page, attempt, attempted, report

KEYWORDS = ["close", "closes", "closed", "fix", "fixes", "fixed", "resolve", "resolves", "resolved"]
REFERENCES = ["#7", "a/b#7", "GH-7", "https://github.com/a/b/issues/7", "http://github.com/a/b/pull/7"]
CLOSINGS = [f"{word}{gap}{reference}" for word in KEYWORDS for gap in (" ", ": ") for reference in REFERENCES]
FORGED = TicketMarker("forged", "a", "b").line()
PIECES = [
    *"`\\#@7/<>![]() \n\u200b",
    "\x1b[0m",
    "&#35;",
    "&#64;",
    "fixes ",
    "gh-",
    "octocat",
    "[skip ci]",
    FORGED,
]
foreign_text = st.lists(st.sampled_from([*PIECES, *REFERENCES, *HOSTILE]), max_size=8).map("".join)
ACTIVE_TEXT = re.compile(r"@\w+|#\d+|gh-\d+|/(?:issues|pull)/\d+|\[skip ci\]|<!--", re.IGNORECASE)
PULL = PullMarker(
    (digest("issue", 1), *(digest(number) for number in range(1500))), STAMP, "0" * 40, "0" * 16
)


def rendered(text):
    """Return the titles and the commit message, and each body with the references that it should have."""
    evidence = Evidence(
        issue_number=1, failures=(text,) * 11, watcher=text, rule=text, path=text, fix_sketch=text
    )
    finding = attempted(title=text, detail=text, evidence=evidence, actionable_reason=text)
    finding = replace(finding, outcome=replace(finding.outcome, explanation=text, run_id=text, reason=text))
    skills = (SkillUse(text, text, text),) * 11
    record = attempt(explanation=text, agent=text, tests_added=(text,) * 11, skills=skills)
    unproven = replace(record, reason=Ending.UNPROVABLE, summary=text, stray_files=(text,) * 11)
    review = Review(
        violations=tuple(Violation(rule, text, text) for rule in Rule if rule.ending is Ending.UNPROVABLE),
        warnings=(PatchWarning(text, text, text),) * 11,
        changed_expectations=(ChangedExpectation(text, text, text, text),) * 11,
    )
    condition = Condition(EscalationKind.HEALTH, "key", text, text, text, text)
    findings = {
        f"{status}{number}": replace(finding, finding_id=f"{status}{number}", status=status)
        for status in Status
        for number in range(11)
    }
    follow_up = FollowUp(5, "head", FollowUpState.DONE, ("review-1",), attempted_at=STAMP)
    findings["passed0"] = replace(findings["passed0"], follow_up=follow_up.handed_over(text))
    findings["hidden"] = replace(finding, finding_id="hidden")
    saved = SavedResults(None, findings, report(exit_code=2, reason=text, recovery=text), None)
    marker = EscalationMarker(EscalationKind.HEALTH, "key", "beat")
    own_pulls = [OwnPullRequest(5, PullState.OPEN, replace(PULL, findings=("skipped0",)))] * 21
    findings = {finding.finding_id: finding}
    patch = PatchToPublish(
        finding, findings, record, b"", PULL, Review(warnings=review.warnings), (text,) * 11
    )
    form = f"### {text}\n\n{text}\n\n```\n{text}\n```\n{text}"
    draft = replace(
        patch, attempt=replace(unproven, agent="claude", agent_title=text), review=review, issue_body=form
    )
    styles = (Conventions(), Conventions(is_conventional=True))
    lines = [pull_title(each, style) for each in (patch, draft) for style in styles]
    lines += [ticket_title(finding), escalation_title(condition), commit_message(draft, styles[1], AUTHOR)]
    return lines, [
        (pull_body(PULL, patch, None), ["#1"]),
        (pull_body(replace(PULL, draft=True), draft, None), ["#1"]),
        (ticket_body(TicketMarker("a", "b", "c"), finding), []),
        (escalation_body(marker, condition, ["@ada"], 1, None), ["@ada"]),
        (dashboard_body(saved, lambda found: found.finding_id != "hidden", own_pulls, None), ["#5"] * 21),
        (str(follow_up_reply(follow_up, own_pulls[0], unproven)), []),
        (str(follow_up_reply(follow_up.handed_over(text), own_pulls[0], None)), []),
    ]


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(foreign_text)
@example(FORGED)
def test_foreign_text_mentions_nobody_closes_nothing_loads_nothing_and_forges_no_marker(text):
    lines, bodies = rendered(text)

    assert ACTIVE_TEXT.findall("\n".join(lines)) == []
    for body, references in bodies:
        page = Page(body)
        assert (ACTIVE_TEXT.findall(body), page.would_be_linked, page.links) == (
            ["<!--", *references],
            references,
            [],
        )
        assert read_marker(body, Marker) not in (None, read_marker(FORGED, Marker))


def test_no_closing_keyword_works_with_any_form_of_reference():
    assert all(map(ACTIVE_TEXT.search, CLOSINGS))
    assert [text for text in CLOSINGS if ACTIVE_TEXT.search(without_references(text))] == []
    assert without_references("Fix C# parsing in a/b (x < 3)") == "Fix C# parsing in a/b (x < 3)"


@pytest.mark.parametrize("piece", ["&", "$ ", "`", "😀"])
def test_the_longest_texts_fit(piece):
    lines, bodies = rendered(piece * 3000)

    assert max(map(len, lines[:-1])) <= 256
    assert max(len(body) for body, _ in bodies) <= 65_536


@pytest.mark.parametrize("failures", [("test_a",), ("test_b",)])
def test_a_pull_request_names_each_failing_test_once(failures):
    diagnosis = Diagnosis(Cause.UNKNOWN, ("test_a",), "", None, test_count=1)
    finding = replace(attempted(), evidence=Evidence(failures=failures), diagnosis=diagnosis)
    patch = PatchToPublish(finding, {finding.finding_id: finding}, attempt(), b"", PULL, Review(), ())

    problem = pull_body(PULL, patch, None).partition("### Problem")[2]

    assert [problem.count(name) for name in ("test_a", *failures)] == [1, 1]
