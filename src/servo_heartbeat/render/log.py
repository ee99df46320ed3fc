"""Log lines for a terminal or a runner: redacted, and with no foreign text that either would act on."""

import logging

from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.render.escape import one_line, plain


class LogFormat(logging.Formatter):
    def __init__(self, secrets: Secrets) -> None:
        super().__init__()
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        text = self._secrets.redact(super().format(record))
        return plain(text) if record.exc_info else one_line(text)


def log_to(handler: logging.Handler, secrets: Secrets) -> None:
    handler.setFormatter(LogFormat(secrets))
    logger = logging.getLogger("servo_heartbeat")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False
