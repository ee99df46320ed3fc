"""Heartbeat's own pull requests, in a number of requests that does not grow with the repository's history."""

from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.identity import Identity
from servo_heartbeat.github.replies import PullRequest
from servo_heartbeat.records.findings import Fate, Proposal, branch_of
from servo_heartbeat.records.markers import PullMarker, marker_in


class Pulls:
    """Holds the open pull requests and the last closed. An older one is looked up by its branch."""

    def __init__(self, github: GitHub, identity: Identity) -> None:
        self._github, self._identity = github, identity
        recent, self.is_whole = github.recent_pull_requests()
        self.by_number = {pull.number: pull for pull in recent}
        if not self.is_whole:
            self.by_number |= {pull.number: pull for pull in github.open_pull_requests()}

    def proposals(self) -> list[Proposal]:
        """Oldest first."""
        pulls = (self.by_number[number] for number in sorted(self.by_number))
        return [proposal for pull in pulls if (proposal := self.proposal_in(pull))]

    def open(self) -> list[Proposal]:
        return [proposal for proposal in self.proposals() if proposal.fate is Fate.OPEN]

    def look_up(self, finding_id: str) -> list[PullRequest]:
        """Those from the finding's branch, whoever opened them."""
        branch = branch_of(finding_id)
        found = [pull for pull in self._github.pull_requests_from(branch) if pull.is_from(branch)]
        self.by_number |= {pull.number: pull for pull in found}
        return found

    def proposal_in(self, pull: PullRequest) -> Proposal | None:
        finding_id = pull.head.ref.rpartition("/")[2]
        if not (pull.is_from(branch_of(finding_id)) and self._identity.is_own(pull.user)):
            return None
        marker = marker_in(pull.body, PullMarker)
        if marker is None or marker.findings[:1] != (finding_id,):
            # A person has rewritten the body. Its author and its branch still say what it is.
            marker = PullMarker((finding_id,), attempted_at="", base="", patch="")
        return Proposal(pull.number, _fate(pull, marker), marker)


def _fate(pull: PullRequest, marker: PullMarker) -> Fate:
    if pull.state == "open":
        return Fate.OPEN
    if pull.merged_at:
        return Fate.MERGED
    return Fate.WITHDRAWN if marker.gone else Fate.DECLINED
