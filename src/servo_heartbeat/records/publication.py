"""What one pass of `publish` did."""

from enum import StrEnum

from msgspec import Struct, field

from servo_heartbeat.records.refusals import Refusal
from servo_heartbeat.records.report import Level, Notice


class Act(StrEnum):
    PUSH = "push"
    OPEN_PULL_REQUEST = "open_pull_request"
    OPEN_ISSUE = "open_issue"
    EDIT = "edit"
    CLOSE = "close"
    REOPEN = "reopen"
    COMMENT = "comment"


class Write(Struct, frozen=True):
    """One change on GitHub. Of a push, the title is the branch and the body is the commit's message."""

    act: Act
    title: str
    body: str
    url: str | None = None


class Publication(Struct, kw_only=True):
    """The first four fields are those of a beat's report."""

    exit_code: int = 0
    reason: str | None = None
    message: str | None = None
    recovery: str | None = None
    dry_run: bool = False
    repository: str | None = None
    writes: list[Write] = field(default_factory=list)
    # By branch: where a person can open the pull request that Actions was not allowed to.
    compare_links: dict[str, str] = field(default_factory=dict)
    escalations_sent: int = 0  # messages that were read back
    notices: list[Notice] = field(default_factory=list)

    def note(self, code: str, text: str) -> None:
        self.notices.append(Notice(Level.NOTICE, code, text))

    def warn(self, code: str, text: str) -> None:
        self.notices.append(Notice(Level.WARNING, code, text))

    def refuse(self, refusal: Refusal) -> None:
        self.exit_code, self.reason = 2, refusal.reason
        self.message, self.recovery = str(refusal), refusal.recovery
