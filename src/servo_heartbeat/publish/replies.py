"""Replies to the requests that a beat has dealt with. A marker lists them, so that each gets one reply."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.findings import Finding, FollowUp, FollowUpState
from servo_heartbeat.github.conversations import read_conversation
from servo_heartbeat.github.markers import DashboardMarker, PullMarker, ReplyMarker, replace_marker
from servo_heartbeat.github.models import Issue, PullRequest
from servo_heartbeat.github.pulls import OwnPullRequest, OwnPulls
from servo_heartbeat.github.writers import is_writer
from servo_heartbeat.publish.context import PublishContext, PublishError
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import published_text, shorten
from servo_heartbeat.render.markdown import page
from servo_heartbeat.report import AttemptRecord
from servo_heartbeat.sources.slash_commands import Answer, SlashCommand, load_answers, parse_command
from servo_heartbeat.sources.update_pulls import is_still_approved

_MAX_TEXT_LENGTH = 1500
_MAX_SUMMARY_LENGTH = 1000
_WHAT_TO_DO = "Finish it yourself, or comment `/heartbeat retry` for another follow-up, or `/heartbeat skip`."
_NOT_PUSHED = "A follow-up made a new patch, but it was not pushed."
_NO_DRAFT = "It is not proven, and this is no draft. Convert this to a draft, and the next run pushes it."


class ReplyComment(Struct, frozen=True):
    """Heartbeat's reply to one or more requests. `str` gives its Markdown."""

    marker: ReplyMarker
    paragraphs: Sequence[str]  # in Markdown

    def __str__(self) -> str:
        return page([self.marker.line(), *self.paragraphs])


def publish_replies(context: PublishContext, open_pulls: Sequence[OwnPullRequest]) -> list[OwnPullRequest]:
    """Post the replies that are due. Call it once the patches are pushed. Return what is still open."""
    still_open = {pull.number: pull for pull in open_pulls}
    for answer in load_answers(context.saved.folder):
        if answer.is_posted:
            continue
        with context.report_failure_and_continue(f"answer a command on number {answer.number}"):
            if _publish_answer(context, answer, may_close=answer.number in still_open):
                del still_open[answer.number]
    for lead, follow_up, pull in follow_ups_on(list(still_open.values()), context.saved.findings.values()):
        has_ended = follow_up.state not in (FollowUpState.WAITING, FollowUpState.STARTED)
        if has_ended and not follow_up.is_answered:
            with context.report_failure_and_continue(f"reply on pull request {pull.number}"):
                _publish_follow_up_reply(context, lead, follow_up, pull)
    return list(still_open.values())


def follow_ups_on(
    pulls: Sequence[OwnPullRequest], findings: Iterable[Finding]
) -> Iterator[tuple[Finding, FollowUp, OwnPullRequest]]:
    """Yield the follow-ups on these pull requests, each with the finding that holds it."""
    by_number = {pull.number: pull for pull in pulls}
    for finding in findings:
        if (follow_up := finding.follow_up) and follow_up.pull in by_number and not finding.is_closed:
            yield finding, follow_up, by_number[follow_up.pull]


def why_a_person_is_needed(follow_up: FollowUp, pull: OwnPullRequest) -> str | None:
    if follow_up.state is FollowUpState.HANDED_OVER:
        return follow_up.explanation
    is_unpushed = follow_up.attempted_at and follow_up.attempted_at > pull.marker.attempted_at
    return _NOT_PUSHED if is_unpushed else None


def follow_up_reply(
    follow_up: FollowUp, pull: OwnPullRequest, attempt: AttemptRecord | None, *, is_approved: bool = True
) -> ReplyComment | None:
    """Return the reply to a follow-up that has ended, or None if its patch may yet be pushed."""
    marker = ReplyMarker(follow_up.requests, follow_ups=follow_up.count)
    if follow_up.state is FollowUpState.HANDED_OVER:
        why = follow_up.explanation
    elif follow_up.attempted_at == pull.marker.attempted_at:
        return ReplyComment(marker, list(_describe_update(pull, attempt)))
    elif follow_up.head != pull.head or not pull.marker.patch:
        why = f"{_NOT_PUSHED} The pull request was changed in the meantime."
    elif not is_approved:
        why = f"{_NOT_PUSHED} {words.UPDATE_NOT_APPROVED}"
    elif attempt and attempt.needs_review and not pull.is_draft:
        why = f"{_NOT_PUSHED} {_NO_DRAFT}"
    else:
        return None  # The next run tries the push again.
    text = f"**This pull request needs a person.** {published_text(why, _MAX_TEXT_LENGTH)}"
    return ReplyComment(replace(marker, needs_person=True), [text, _WHAT_TO_DO])


def _describe_update(pull: OwnPullRequest, attempt: AttemptRecord | None) -> Iterator[str]:
    verdict = "It is still **not proven**." if pull.marker.draft else "It is proven again, like the first."
    cost = f" Cost: {published_text(words.describe_cost(attempt))}." if attempt else ""
    yield f"Heartbeat has updated the patch. {verdict} Whether it does what was asked is not checked.{cost}"
    if attempt and (summary := attempt.summary.removeprefix(f"{attempt.agent_title}\n\n").strip()):
        yield f"{words.AGENT_SUMMARY}:"
        # Its end says what is new, so a long one is cut in the middle.
        yield f"> {published_text(shorten(summary, _MAX_SUMMARY_LENGTH), _MAX_TEXT_LENGTH)}"


def _publish_answer(context: PublishContext, answer: Answer, *, may_close: bool) -> bool:
    """Post the answer if GitHub shows the command that it is for. Return whether a pull request was closed.

    The saved answer is not trusted, because project code ran in the job that saved it.
    """
    github, number = context.github, answer.number
    thread = github.pull_request(number) if answer.is_on_pull else github.issue(number)
    if not _is_own_thread(context, thread):
        raise PublishError("It is neither one of heartbeat's pull requests nor its dashboard.")
    conversation = read_conversation(github, context.identity, number, has_reviews=answer.is_on_pull)
    if answer.request in conversation.answered:
        return False  # So a pull request that a person has since reopened stays open.
    remark = next((remark for remark in conversation.remarks if remark.key == answer.request), None)
    if remark is None or remark.command is None or not is_writer(github, remark.user):
        return False  # with no notice, because its author may have deleted it
    command = parse_command(remark)
    if answer.is_on_pull and command is None:
        return False  # It asks for a follow-up, which has its own reply.
    closes = may_close and answer.closes and command == SlashCommand(is_skip=True)
    if closes:
        marker = context.identity.marker_of(thread, PullMarker)
        body = replace_marker(thread.body, replace(marker, gone=True)) if marker else thread.body or ""
        context.writer.edit(thread, body, is_open=False)
    reply = ReplyComment(ReplyMarker((answer.request,)), [published_text(answer.text, _MAX_TEXT_LENGTH)])
    context.writer.comment(thread, str(reply))
    return closes


def _is_own_thread(context: PublishContext, thread: Issue | PullRequest) -> bool:
    if isinstance(thread, Issue):
        return context.identity.marker_of(thread, DashboardMarker) is not None
    pulls = OwnPulls(context.github, context.identity, context.config.publish.branch_prefix)
    return pulls.as_own_pull(thread) is not None


def _publish_follow_up_reply(
    context: PublishContext, lead: Finding, follow_up: FollowUp, pull: OwnPullRequest
) -> None:
    github, update = context.github, pull.marker.update
    is_approved = update is None or is_still_approved(github, update, context.config.issues.label)
    if reply := follow_up_reply(follow_up, pull, context.saved.read_attempt(lead), is_approved=is_approved):
        conversation = read_conversation(github, context.identity, pull.number, has_reviews=False)
        if not conversation.answered.issuperset(follow_up.requests):
            context.writer.comment(github.pull_request(pull.number), str(reply))
