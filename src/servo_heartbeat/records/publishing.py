"""What the config says of publishing."""

from msgspec import Struct


class PublishSettings(Struct, frozen=True):
    pull_requests: bool = True
    issues: bool = False
    dashboard: bool = True
    max_open: int = 5
    max_issues: int = 10  # filed in one beat
    public_security_issues: bool = False
    remind_after: float = 24 * 3600  # seconds
    identity: str | None = None  # the login that publishes, where the token cannot tell
