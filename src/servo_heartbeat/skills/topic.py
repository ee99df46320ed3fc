"""What skills are chosen for."""

from collections.abc import Callable

from msgspec import Struct


class Topic(Struct, frozen=True):
    """A finding's own text and facts, without the words that heartbeat adds to every task."""

    text: str = ""  # its own words: an issue, a scanner's message, or the errors of a log
    domain: str = ""  # the kind of problem: a watcher's domain, or the diagnosed cause
    rule: str = ""  # a scanner's id for its check
    files: tuple[str, ...] = ()  # paths, or names of tests
    tools: tuple[str, ...] = ()  # the scanner, or the packages whose release is to blame
    is_log: bool = False  # whether `text` is a program's output, in which only the errors say much

    def redacted(self, redact: Callable[[str], str]) -> "Topic":
        """Return it without secrets. Redacting the trace is too late, as that may hold only a part of one."""
        files, tools = tuple(map(redact, self.files)), tuple(map(redact, self.tools))
        return Topic(redact(self.text), redact(self.domain), redact(self.rule), files, tools, self.is_log)
