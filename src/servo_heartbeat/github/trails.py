"""What one beat tells the next about runs: where to look, and never a result, as a re-run changes that."""

from msgspec import Struct, field

from servo_heartbeat.github.client import RunList
from servo_heartbeat.github.listing import OVERLAP
from servo_heartbeat.github.replies import Moment, Run


class Trail(Struct, frozen=True):
    """Of a workflow that has no runs on the default branch, or whose runs on other events bury them."""

    events: tuple[str, ...] = ()  # those of its newest decisive run, and of any after it
    decided_at: Moment | None = None  # when that run was created

    def leads_to(self, decisive: Run | None) -> bool:
        """False where that run is gone or decides no more, so that one of another event may."""
        return self.decided_at is None or (decisive is not None and decisive.created_at >= self.decided_at)


class Trails(Struct):
    subject: str = ""  # the repository and its default branch
    laid_at: Moment | None = None  # the newest run at the time, by GitHub's clock
    by_workflow: dict[int, Trail] = field(default_factory=dict)
    resume_at: int = 0  # the first workflow that a beat had no request left for

    def through(self, found: RunList, workflow_id: int) -> Trail | None:
        """A trail holds only beside a list that shows every run since it was laid."""
        reaches_back = self.laid_at and found.runs and found.runs[-1].created_at < self.laid_at - OVERLAP
        return self.by_workflow.get(workflow_id) if reaches_back and found.holds_newest else None
