"""Finds the requests on heartbeat's pull requests: red CI, and writers' reviews and `/heartbeat` comments.

The new requests on one pull request become one follow-up, which is recorded on its lead finding. Dispatch
makes the attempt, and `publish` pushes the patch and replies. Only then can the next follow-up be recorded.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.findings import Finding, FollowUp, FollowUpState, digest
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.conversations import Conversation, Remark, read_conversation
from servo_heartbeat.github.errors import GitHubError, LimitReached
from servo_heartbeat.github.pulls import Identity, OwnPullRequest, PullState
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.github.writers import authors_to_check, is_writer
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.render.words import plural
from servo_heartbeat.sources.issue_sync import load_cursor
from servo_heartbeat.sources.issues import IssuePolicy
from servo_heartbeat.sources.own_pulls import covered_findings, latest_pulls
from servo_heartbeat.sources.pull_ci import CiFailure, red_systems, red_workflows
from servo_heartbeat.sources.red_base import red_base_findings
from servo_heartbeat.sources.slash_commands import SlashCommand, parse_command, run_commands
from servo_heartbeat.sources.source import SourceContext
from servo_heartbeat.system.clock import now, timestamp

_VISITS_FILE = "visits.json"
# Times are exact only to the second and lists can lag, so a change this recent is read again.
_SETTLES_WITHIN = timedelta(minutes=1)
_OUT_OF_DATE = "A review requests changes to an earlier commit, so it started nothing."


class Requests(Struct, frozen=True):
    """What a pull request shows now."""

    conversation: Conversation
    remarks: Sequence[Remark] = ()  # by writers: commands for the agent, and reviews that request changes
    failures: Sequence[CiFailure] = ()  # on the head


class _Thread(Struct, frozen=True):
    """A place where a writer can address heartbeat."""

    number: int
    updated_at: int  # a Unix time; a comment or a review changes it
    pull: OwnPullRequest | None = None  # None for the dashboard


class _Visit(Struct, frozen=True, omit_defaults=True):
    """The last time that a beat read a thread."""

    at: str = ""
    version: str = ""
    inherited: tuple[str, ...] = ()  # the keys of failures that the default branch had too
    ignored: tuple[str, ...] = ()  # the keys of requests whose authors are no writers


def ci_request(pull: OwnPullRequest) -> str:
    """Return the key of red CI as a request. It stays when the same patch moves to a new base."""
    return f"ci-{digest(pull.marker.attempted_at)}"


def next_follow_up(
    known: FollowUp | None, pull: OwnPullRequest, requests: Requests, limit: int
) -> FollowUp | None:
    """Return what to record for an open pull request. `known` is its record so far."""
    conversation = requests.conversation
    if known is None or known.state is FollowUpState.WAITING:
        last = _from_replies(pull, conversation)
    elif conversation.answered.issuperset(known.requests) or known.is_answered:
        last = replace(known, is_answered=True)
    else:
        return known
    handled = conversation.answered | (known.handled if known else set())
    remarks = [remark for remark in requests.remarks if remark.key not in handled]
    for_ci = [ci_request(pull)] if requests.failures and ci_request(pull) not in handled else []
    if not (remarks or for_ci):
        return last
    follow_up = FollowUp(
        pull=pull.number,
        head=pull.head,
        state=FollowUpState.WAITING,
        requests=(*(remark.key for remark in remarks), *for_ci),
        earlier=tuple(sorted(handled)),
        count=max(record.count if record else 0 for record in (known, last)),
    )
    recorded = known.requests if known else ()  # Heartbeat may have moved the head while they waited.
    is_current = any(item.wants_changes_to in (None, pull.head) or item.key in recorded for item in remarks)
    is_retry = SlashCommand(is_skip=False) in map(parse_command, remarks)
    if follow_up.count >= limit and not is_retry:
        what = "A person asks for changes" if remarks else "CI is red"
        had = plural(follow_up.count, "follow-up")
        return follow_up.handed_over(f"{what}, but `publish.max_follow_ups` allows no more after {had}.")
    return follow_up if is_current or for_ci else follow_up.handed_over(_OUT_OF_DATE)


def _lead_of(pull: OwnPullRequest, findings: Mapping[str, Finding]) -> Finding | None:
    """Return the finding that holds the pull request's follow-up, or None if all of them are closed."""
    covered = [finding for finding in covered_findings(pull, findings) if not finding.is_closed]
    return min(covered, key=lambda item: (not item.follow_up, item.finding_id != pull.lead), default=None)


def read_requests(context: SourceContext, github: GitHub) -> None:
    """Carry out new commands, and record follow-ups. Call it once the pull requests' states are applied."""
    _drop_closed_follow_ups(context)
    RequestReader(context, github.limited(QuotaShare.PULLS)).visit_all()


class RequestReader:
    """Reads the pull requests and the dashboard, with no more requests than an idle beat can spare."""

    def __init__(self, context: SourceContext, github: GitHub) -> None:
        self._context, self._inbox, self._github = context, context.inbox, github
        self._identity = Identity(github, context.config.publish.identity)
        self._visits = self._inbox.folder.load(_VISITS_FILE, dict[int, _Visit]) or {}
        self._is_idle = True  # until a writer's request is found
        self._unfinished: set[int] = set()  # the threads with authors that are left for the next beat

    def visit_all(self) -> None:
        """Read the threads that changed, then poll CI on the others. Those left out go first next time."""
        threads = self._threads()
        due = [thread for thread in threads if self._has_changed(thread) or self._awaits_ci(thread.pull)]
        due.sort(key=lambda thread: (not self._has_changed(thread), self._last_visit(thread.number).at))
        for thread in due:
            if thread is not due[0] and not self._may_spend_request():
                break
            try:
                self._visit(thread)
            except GitHubError as error:
                text = f"The comments, reviews or CI of number {thread.number} cannot be read. {error}"
                self._context.notices.add(NoticeCode.REQUESTS_UNREAD, text)
                self._note(thread.number, at=timestamp(now()))
                if isinstance(error, LimitReached):
                    break
        if self._visits:
            self._inbox.save_changes()  # first, so that a kill loses no request
            kept = {thread.number: self._last_visit(thread.number) for thread in threads}
            self._inbox.folder.save(_VISITS_FILE, kept)

    def refresh(self, pull: OwnPullRequest, failures: Sequence[CiFailure] | None = None) -> Requests:
        """Read the conversation of an open pull request, and CI unless it is given. Update the record."""
        lead = _lead_of(pull, self._inbox.findings)
        if lead and lead.awaits_follow_up:
            self._is_idle = False
        conversation, remarks = self._read(pull.number, pull)
        if failures is None:
            failures = self._own_failures(pull)
        requests = Requests(conversation, remarks, failures)
        if lead := _lead_of(pull, self._inbox.findings):
            limit = self._context.config.publish.max_follow_ups
            self._inbox.put(replace(lead, follow_up=next_follow_up(lead.follow_up, pull, requests, limit)))
        return requests

    def _visit(self, thread: _Thread) -> None:
        pull = thread.pull
        if pull is None or pull.state is not PullState.OPEN:
            self._read(thread.number, pull)
        else:
            failures = self._own_failures(pull) if self._awaits_ci(pull) else []
            if failures or self._has_changed(thread):
                self.refresh(pull, failures)
        is_settled = abs(now().timestamp() - thread.updated_at) > _SETTLES_WITHIN.total_seconds()
        version = self._version(thread) if is_settled and thread.number not in self._unfinished else ""
        self._note(thread.number, at=timestamp(now()), version=version)

    def _read(self, number: int, pull: OwnPullRequest | None) -> tuple[Conversation, list[Remark]]:
        """Read a thread and carry out its commands. Also return the remarks that ask for a follow-up."""
        is_open = pull is not None and pull.state is PullState.OPEN
        conversation = read_conversation(self._github, self._identity, number, has_reviews=is_open)
        answered = conversation.answered
        asking = [
            remark
            for remark in conversation.remarks
            if remark.key not in answered and (remark.command, remark.wants_changes_to) != (None, None)
        ]
        remarks = self._by_writers(number, asking)
        return conversation, run_commands(self._inbox, number, pull, remarks, answered)

    def _by_writers(self, number: int, remarks: Sequence[Remark]) -> list[Remark]:
        """Return the writers' remarks. One author is always checked, and the next beat goes on from there."""
        ignored = set(self._last_visit(number).ignored) & {remark.key for remark in remarks}
        writers = set()
        authors = authors_to_check([remark for remark in remarks if remark.key not in ignored])
        for index, author in enumerate(authors):
            if index and not self._may_spend_request():
                break
            if is_writer(self._github, author):
                writers.add(author)
                self._is_idle = False
            else:
                ignored |= {remark.key for remark in remarks if remark.user == author}
                self._note(number, ignored=tuple(sorted(ignored)))
        left = [remark for remark in remarks if remark.key not in ignored]
        if any(remark.user not in writers for remark in left):
            self._unfinished.add(number)
        return [remark for remark in left if remark.user in writers]

    def _own_failures(self, pull: OwnPullRequest) -> list[CiFailure]:
        """Return what is red on the head, except for what was handled or came from a red default branch."""
        findings = self._inbox.findings
        lead = _lead_of(pull, findings)
        failures = red_workflows(self._github, pull.head)
        if self._may_spend_request() or (lead and lead.awaits_follow_up):
            failures += red_systems(self._github, pull.head)
        fixed = {finding.evidence.workflow for finding in covered_findings(pull, findings)}
        red_on_base = {item.evidence.workflow for item in red_base_findings(findings.values())} - fixed
        # The head stays red for a while after the default branch is fixed, so this must be remembered.
        inherited = {failure.key for failure in failures if failure.evidence.workflow in red_on_base}
        inherited |= {failure.key for failure in failures} & set(self._last_visit(pull.number).inherited)
        self._note(pull.number, inherited=tuple(sorted(inherited)))
        handled = lead.follow_up.handled if lead and lead.follow_up else set()
        return [failure for failure in failures if failure.key not in inherited | handled]

    def _threads(self) -> list[_Thread]:
        """Return the dashboard, the open pull requests, and the closed ones whose findings still exist."""
        context, findings = self._context, self._inbox.findings
        own_pulls = context.discovery.own_pulls if context.config.publish.pull_requests else ()
        pulls = {pull.number: pull for pull in own_pulls if pull.state is PullState.OPEN}
        for finding, pull in latest_pulls(findings, own_pulls):
            if pull.state is not PullState.MERGED and not finding.resolved_at:
                pulls[pull.number] = pull
        threads = [
            _Thread(pull.number, int(pull.updated_at.timestamp()), pull)
            for pull in pulls.values()
            if pull.updated_at
        ]
        cursor = load_cursor(self._inbox, IssuePolicy.of(context).digest_at(self._github.access))
        if context.config.publish.dashboard and cursor.dashboard in cursor.open:
            threads.append(_Thread(cursor.dashboard, cursor.open[cursor.dashboard]))
        return threads

    def _has_changed(self, thread: _Thread) -> bool:
        return self._version(thread) != self._last_visit(thread.number).version

    def _version(self, thread: _Thread) -> str:
        """Return what must change for a thread to be read again. A new lead lacks the old one's record."""
        lead = thread.pull and _lead_of(thread.pull, self._inbox.findings)
        return digest(thread.updated_at, lead and lead.finding_id)

    def _awaits_ci(self, pull: OwnPullRequest | None) -> bool:
        """Return whether red CI would be a new request. A result of CI does not change `updated_at`."""
        lead = _lead_of(pull, self._inbox.findings) if pull and pull.state is PullState.OPEN else None
        if pull is None or lead is None:
            return False
        return lead.follow_up is None or ci_request(pull) not in lead.follow_up.handled

    def _may_spend_request(self) -> bool:
        return not self._is_idle or self._github.has_spare_request()

    def _last_visit(self, number: int) -> _Visit:
        return self._visits.get(number, _Visit())

    def _note(self, number: int, **facts: object) -> None:
        self._visits[number] = replace(self._last_visit(number), **facts)


def _from_replies(pull: OwnPullRequest, conversation: Conversation) -> FollowUp | None:
    """Rebuild the last follow-up from heartbeat's replies, which outlast a loss of the state."""
    for reply in reversed(conversation.replies):
        if reply.follow_ups is not None:
            done = FollowUp(
                pull=pull.number,
                head=pull.head,
                state=FollowUpState.DONE,
                earlier=tuple(sorted(conversation.answered)),
                count=reply.follow_ups,
                is_answered=True,
            )
            return done.handed_over("Heartbeat's last reply there says why.") if reply.needs_person else done
    return None


def _drop_closed_follow_ups(context: SourceContext) -> None:
    open_pulls = {pull.number for pull in context.discovery.own_pulls if pull.state is PullState.OPEN}
    for finding in list(context.inbox.findings.values()):
        if finding.follow_up and (finding.is_closed or finding.follow_up.pull not in open_pulls):
            context.inbox.put(replace(finding, follow_up=None))
