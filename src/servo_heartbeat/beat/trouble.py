"""Whatever ends a pass early becomes a refusal, so the exit code is 0 or 2 and nothing else."""

import logging

from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.signals import Interrupted, ignore_signals

log = logging.getLogger(__name__)


def as_refusal(error: Exception | Interrupted) -> Refusal:
    ignore_signals()  # All that is left is to save and to report.
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Interrupted):
        return Refusal(Reason.INTERRUPTED, f"{error} ended the pass")
    log.error("Unexpected error", exc_info=error)
    return Refusal(Reason.INTERNAL_ERROR, f"{type(error).__name__}: {error}")
