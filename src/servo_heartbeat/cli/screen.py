"""Where the command writes: results on stdout; progress, warnings and refusals on stderr."""

import logging
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from servo_heartbeat.records.encoding import to_json
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.render.escape import plain

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.live import Live


class Screen(logging.Handler):
    """Also the log's handler: each step is a line, and on a terminal a spinner shows that it goes on."""

    def __init__(self, secrets: Secrets, *, as_json: bool) -> None:
        super().__init__()
        self.secrets, self.as_json = secrets, as_json
        self._spinner: Live | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(self.format(record))
        if sys.stderr and sys.stderr.isatty():
            self._spinner = _spinner()

    def tell(self, text: str) -> None:
        self._write(sys.stderr, plain(text) + "\n")

    def document(self, record: object) -> None:
        self._write(sys.stdout, to_json(record).decode() + "\n", encoding="utf-8")

    def view(self, view: "RenderableType") -> None:
        console = _console(sys.stdout)
        with console.capture() as captured:
            console.print(view, soft_wrap=True)
        self._write(sys.stdout, captured.get())

    def line(self, text: str) -> None:
        self._write(sys.stdout, plain(text) + "\n")

    def _write(self, stream: TextIO | None, text: str, encoding: str | None = None) -> None:
        if stream is None:  # It was closed before the start.
            return
        with suppress(OSError):  # The reader has left, as `head` does, or the terminal is gone.
            if self._spinner:
                self._spinner.stop()
                self._spinner = None
            stream.buffer.write(self.secrets.redact(text).encode(encoding or stream.encoding, "replace"))
            stream.buffer.flush()


def _spinner() -> "Live":
    from rich.live import Live
    from rich.spinner import Spinner

    console = _console(sys.stderr)
    live = Live(
        Spinner("dots"), console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    if console.color_system:  # Where colour is unwanted, so is moving the cursor.
        live.start()
    return live


def _console(stream: TextIO) -> "Console":
    from rich.console import Console  # `status --json` must not wait for it.

    console = Console(file=stream, highlight=False)
    # For rich, NO_COLOR leaves bold and dim on.
    return Console(file=stream, highlight=False, color_system=None) if console.no_color else console
