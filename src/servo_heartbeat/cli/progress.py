"""The log on stderr: each step is a line, and on a terminal a spinner shows that it goes on."""

import logging
import sys

from servo_heartbeat.cli.screen import Screen, console_on
from servo_heartbeat.render.log import log_to


def show_progress(screen: Screen) -> None:
    log_to(_Progress(screen), screen.secrets)


class _Progress(logging.Handler):
    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        self._screen.tell(self.format(record))
        # Where colour is unwanted, so is moving the cursor.
        if sys.stderr and sys.stderr.isatty() and (console := console_on(sys.stderr)).color_system:
            from rich.live import Live
            from rich.spinner import Spinner

            spinner = Live(
                Spinner("dots"), console=console, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            spinner.start()
            self._screen.before_next_write = spinner.stop
