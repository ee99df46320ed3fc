"""One pull request for each proven patch. Each write leaves what the next pass can go on from."""

from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from msgspec.structs import replace

from servo_heartbeat.github.errors import ActionsMayNotPropose, Unprocessable
from servo_heartbeat.github.pulls import Pulls
from servo_heartbeat.publish.desk import Desk
from servo_heartbeat.publish.offers import Offer, offer_of, proven, why_needless
from servo_heartbeat.publish.press import Press
from servo_heartbeat.records.findings import Fate, Proposal, branch_of
from servo_heartbeat.records.markers import FarewellMarker, remarked
from servo_heartbeat.records.proposals import findings_of, is_declined
from servo_heartbeat.render.pull_request import commit_message, farewell, pull_body, pull_title


class PullRequests:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._pulls = desk, Pulls(desk.github, desk.identity)
        self.open = {proposal.lead: proposal for proposal in self._pulls.open()}
        self._unnumbered = 0  # those that a dry run would have opened

    def publish(self) -> None:
        desk = self._desk
        for proposal in list(self.open.values()):
            with desk.item(f"The closing of pull request {proposal.number}"):
                self._withdraw_if_needless(proposal)
        with TemporaryDirectory(prefix="heartbeat-publish-") as scratch:
            press = Press(desk, Path(scratch))
            for finding in proven(desk.saved.findings):
                with desk.item(f"The patch for {finding.finding_id}"):
                    self._offer(offer_of(finding, desk.saved), press)

    def _withdraw_if_needless(self, proposal: Proposal) -> None:
        desk, pull = self._desk, self._pulls.by_number[proposal.number]
        why = why_needless(proposal, desk.saved.findings)
        if not why or proposal.marker.gone:  # The latter: a person has reopened it.
            return
        comments = desk.github.issue_comments(pull.number)
        if not any(desk.identity.marker_of(comment, FarewellMarker) for comment in comments):
            desk.outbox.comment(pull, farewell(why))
        desk.outbox.amend(pull, remarked(pull.body, replace(proposal.marker, gone=True)), is_open=False)
        del self.open[proposal.lead]

    def _offer(self, offer: Offer, press: Press) -> None:
        finding_id = offer.finding.finding_id
        if proposal := self.open.get(finding_id):
            self._update(proposal, offer, press)
        elif proposal := next((it for it in self.open.values() if _has_new_lead(it, offer)), None):
            marker = replace(offer.marker, findings=(proposal.lead, *offer.marker.findings))
            self._update(proposal, replace(offer, marker=marker), press)
        elif why := self._why_not(offer):
            self._desk.publication.note(
                "not_proposed", f"No pull request was opened for {finding_id}: {why}."
            )
        else:
            self._push(offer, press)
            self._propose(offer)

    def _update(self, proposal: Proposal, offer: Offer, press: Press) -> None:
        if offer.marker != proposal.marker and offer.marker.attempted_at >= proposal.marker.attempted_at:
            self._push(offer, press)
            title, body = self._texts(offer)
            self._desk.outbox.amend(self._pulls.by_number[proposal.number], body, title=title)

    def _why_not(self, offer: Offer) -> str | None:
        finding, most = offer.finding, self._desk.config.publish.max_open
        for pull in self._pulls.look_up(finding.finding_id):
            if pull.state == "open":
                return f"pull request {pull.number} is open from its branch"
        alone = {finding.finding_id: finding}
        earlier = [proposal for proposal in self._pulls.proposals() if findings_of(proposal, alone)]
        if earlier and (why := _stands_in_the_way(earlier[-1], offer)):
            return f"pull request {earlier[-1].number} {why}"
        if len(self.open) + self._unnumbered >= most:
            return f"as many are open as `publish.max_open` allows, {most}"
        return None

    def _push(self, offer: Offer, press: Press) -> None:
        message = commit_message(offer.finding, offer.attempt.findings)
        press.push(press.commit(offer.marker.base, offer.diff, message), branch_of(offer.marker.findings[0]))

    def _propose(self, offer: Offer) -> None:
        desk, finding_id = self._desk, offer.finding.finding_id
        branch, base = branch_of(finding_id), desk.default_branch
        try:
            pull = desk.outbox.open_pull_request(*self._texts(offer), branch, base)
        except ActionsMayNotPropose as setting:
            url = f"{desk.repository_url}/compare/{quote(base)}...{branch}?expand=1"
            desk.publication.compare_links[branch] = url
            text = f"{branch} is pushed, but Actions may not open its pull request. {setting}"
            desk.publication.warn("pull_requests_not_allowed", f"{text} Or open it yourself: {url}")
            return
        except Unprocessable:  # Another pass may have been quicker.
            pull = next((it for it in self._pulls.look_up(finding_id) if it.state == "open"), None)
            if pull is None:
                raise
        if pull and (proposal := self._pulls.proposal_in(pull)):
            self.open[finding_id] = proposal
        else:
            self._unnumbered += 1

    def _texts(self, offer: Offer) -> tuple[str, str]:
        title = pull_title(offer.finding, offer.attempt.findings)
        return title, pull_body(offer.marker, offer.finding, offer.attempt, self._desk.run_url)


def _has_new_lead(proposal: Proposal, offer: Offer) -> bool:
    """A rule's patch passes to another of its findings when the first is gone. It keeps its pull request."""
    is_among = bool(findings_of(proposal, {offer.finding.finding_id: offer.finding}))
    return is_among and proposal.marker.attempted_at == offer.marker.attempted_at


def _stands_in_the_way(earlier: Proposal, offer: Offer) -> str | None:
    if earlier.fate is Fate.OPEN:
        return "stands for it"
    if is_declined(offer.finding, earlier):
        return "was closed by a person"
    if earlier.marker.attempted_at >= offer.marker.attempted_at:
        return f"had this patch, and was {earlier.fate}"
    return None
