"""Triage by hand, and the page that a person does it from."""

from servo_heartbeat.inbox.folder import BASELINE
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.records.findings import Finding
from servo_heartbeat.records.lifecycle import reopened, skipped
from servo_heartbeat.render.inbox_page import inbox_page


def skip(inbox: Inbox, prefix: str) -> Finding:
    inbox.put(finding := skipped(inbox.find(prefix)))
    return finding


def reopen(inbox: Inbox, prefix: str) -> Finding:
    inbox.put(finding := reopened(inbox.find(prefix)))
    inbox.folder.remove(BASELINE)  # The person may have mended what no commit shows, such as a missing tool.
    return finding


def write_page(inbox: Inbox) -> None:
    inbox.folder.write("inbox.md", inbox_page(list(inbox.findings.values())).encode())
