"""Runs in each step before the action. It installs the clock, the disk and any deliberate defect."""

import itertools
import os
import runpy
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

from servo_heartbeat.budget import backoff, ledger
from servo_heartbeat.dispatch import scheduler
from servo_heartbeat.state import artifact_service, restore, store
from servo_heartbeat.system import clock as product_clock

clock = runpy.run_path(str(Path(__file__).with_name("clock.py")))["Clock"](os.environ["SIMULATED_CLOCK"])
ticks = itertools.count()
deadline = SimpleNamespace(at=None)


def set_timer(_, seconds):
    deadline.at = clock.seconds + seconds if seconds else None


def get_timer(_):
    return (max(deadline.at - clock.seconds, 0.001) if deadline.at else 0), 0


def raise_alarm_when_due():
    while not deadline.at or clock.seconds < deadline.at:
        time.sleep(0.02)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)


def disk_statistics(path, real=os.statvfs):
    disk = real(path)
    is_full = Path(os.environ["SIMULATED_FULL_DISK"]).exists() and Path(path).is_relative_to(
        os.environ["TMPDIR"]
    )
    return os.statvfs_result((*disk[:3], 0, 0, *disk[5:])) if is_full else disk


os.statvfs = disk_statistics
product_clock.datetime = SimpleNamespace(now=lambda _: clock.now() + timedelta(microseconds=next(ticks)))
artifact_service.time = backoff.time = SimpleNamespace(sleep=clock.sleep, monotonic=lambda: clock.seconds)
signal.setitimer, signal.getitimer = set_timer, get_timer
threading.Thread(target=raise_alarm_when_due, daemon=True).start()

# Each defect must make one of the checks fail.
match os.environ.get("SIMULATED_DEFECT"):
    case "forgets_the_ledger":
        ledger.Ledger._read = lambda *_: b""
    case "never_merges":
        restore_merged = store.restore_merged
        store.restore_merged = lambda states, folder: restore_merged(states[:1], folder)
    case "ignores_other_beats":
        store._obstacle_in = lambda _: None
        store._other_beat = lambda _: None
    case "only_urgent_work":
        try_agent = scheduler.Scheduler._try_agent
        scheduler.Scheduler._try_agent = lambda self, each: each.lead.priority > 1 and try_agent(self, each)
    case "reads_every_state":
        restore._Search._add = lambda self, state: self.states.append(state)
        restore._MAX_FRUITLESS_REQUESTS = 1000
    case "keeps_every_report":
        store_restore = store.ArtifactStore.restore

        def restore_and_keep(self, folder, notices):
            inbox = store_restore(self, folder, notices)
            for name in ("report.md", "report.json", "inbox.md", "inbox.jsonl", "memory.json"):
                folder.write(f"old/{clock.seconds}-{name}", folder.read(name) or b"")
            return inbox

        store.ArtifactStore.restore = restore_and_keep
