"""The inbox: all findings, loaded from inbox.jsonl and saved back to it."""

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import Finding, SourceKind, SourceResult, digest, health_alert
from servo_heartbeat.inbox.folder import BASELINE, MAX_FILE_BYTES, REPLAYS, REPORT, TRIAGE, TriageFolder
from servo_heartbeat.inbox.lifecycle import mark_reopened, mark_skipped, reconcile
from servo_heartbeat.inbox.reader import parse_inbox
from servo_heartbeat.inbox.views import inbox_page
from servo_heartbeat.notices import NoticeCode
from servo_heartbeat.report import Report
from servo_heartbeat.system.clock import now, timestamp
from servo_heartbeat.system.files import open_file
from servo_heartbeat.system.json_output import to_json_lines

INBOX_LOSS_ID = digest("health", NoticeCode.STORE_LOSS, "inbox")  # of the alert

_DAY = timedelta(hours=24)
_LOSS_DETAIL = (
    "inbox.jsonl is gone, but the rest of the state is there. Skips and earlier attempts are forgotten, so "
    "findings may be worked on again. Put the file back from a backup, or skip them again."
)
_INBOX_FILE = "inbox.jsonl"
_DAMAGED_FILE = "inbox.damaged.txt"
_MAX_LINE_NUMBERS = 10  # in the warning about damaged lines
_MAX_EXAMPLE_IDS = 3


class Inbox:
    """The findings of one target, by id. Changes are kept in memory until `save_changes`."""

    def __init__(self, folder: TriageFolder) -> None:
        contents = parse_inbox(_read_inbox_file(folder))
        self.folder = folder
        self.findings = contents.findings
        self._damaged_lines = contents.damaged_lines
        self._first_error = contents.first_error
        self._unknown_keys = contents.unknown_keys
        self._is_changed = bool(self._damaged_lines)
        self._update_loss_alert()

    @property
    def damage(self) -> str | None:
        """A warning for the user if some lines could not be read, or else None."""
        numbers = [str(number) for number in self._damaged_lines]
        if not numbers:
            return None
        if len(numbers) > _MAX_LINE_NUMBERS:
            numbers[_MAX_LINE_NUMBERS:] = ["..."]
        noun, verb = ("Line", "is") if len(numbers) == 1 else ("Lines", "are")
        return (
            f"{noun} {', '.join(numbers)} of {_INBOX_FILE} {verb} damaged ({self._first_error}). "
            f"The other lines loaded. The next save moves damaged lines to {TRIAGE}/{_DAMAGED_FILE}."
        )

    def find(self, prefix: str) -> Finding:
        """Return the only finding whose id starts with `prefix`, or raise a refusal."""
        wanted = prefix.strip().lower()
        matches = [finding_id for finding_id in self.findings if finding_id.lower().startswith(wanted)]
        if not (wanted and matches):
            hint = f"`heartbeat status` and {TRIAGE}/inbox.md list the ids."
            raise Refusal(Reason.INVALID_INPUT, f"no finding has an id that starts with {prefix!r}", hint)
        if len(matches) > 1:
            examples = ", ".join(matches[:_MAX_EXAMPLE_IDS])
            problem = f"{prefix!r} matches {len(matches)} ids, such as {examples}"
            raise Refusal(Reason.INVALID_INPUT, problem, "Give more of the id.")
        return self.findings[matches[0]]

    def put(self, finding: Finding) -> None:
        """Add the finding, or replace the one with its id."""
        if self.findings.get(finding.finding_id) != finding:
            self.findings[finding.finding_id] = finding
            self._is_changed = True

    def update(self, result: SourceResult) -> None:
        """Add, update and resolve findings to match what a source reports now."""
        self.findings = reconcile(self.findings, result, now())
        self._is_changed = True

    def save_changes(self) -> None:
        """Write the inbox if it changed, and delete the files of findings that are no longer in it."""
        if not self._is_changed:
            return
        self._save_damaged_lines()
        findings = self.findings.values()
        self.folder.write(_INBOX_FILE, to_json_lines(map(self._with_unknown_keys, findings)))
        lead_ids = [finding.outcome.lead for finding in findings if finding.outcome and finding.outcome.lead]
        self.folder.prune({*self.findings, *lead_ids})
        self._is_changed = False

    def _update_loss_alert(self) -> None:
        """Raise an alert if the inbox is gone from a folder that had one. Drop the alert after a day."""
        if not self.findings and _was_deleted(self.folder):
            alert = health_alert(INBOX_LOSS_ID, NoticeCode.STORE_LOSS, "The inbox was lost", _LOSS_DETAIL)
            self.update(SourceResult(SourceKind.HEALTH, (alert,), scope=frozenset()))
        elif (known := self.findings.get(INBOX_LOSS_ID)) and known.discovered_at < timestamp(now() - _DAY):
            del self.findings[INBOX_LOSS_ID]
            self._is_changed = True

    def _save_damaged_lines(self) -> None:
        if self._damaged_lines:
            earlier = (self.folder.read(_DAMAGED_FILE) or b"").splitlines()
            unique_lines = dict.fromkeys([*earlier, *self._damaged_lines.values()])
            self.folder.write(_DAMAGED_FILE, b"\n".join(unique_lines) + b"\n")
            self._damaged_lines = {}

    def _with_unknown_keys(self, finding: Finding) -> object:
        """Return the record to save: the finding, and any unknown keys that its line had when loaded."""
        unknown_keys = self._unknown_keys.get(finding.finding_id)
        if not unknown_keys:
            return finding
        record = msgspec.to_builtins(finding, builtin_types=[Decimal])
        for key, value in unknown_keys.items():
            if key not in record:
                record[key] = value
            elif record[key] is not None:  # `evidence` or `outcome`, which had unknown keys of its own
                record[key] |= value
        return record


def skip(inbox: Inbox, prefix: str) -> Finding:
    """Skip a finding and those attempted with it. Return the changed finding."""
    return _change_with_followers(inbox, prefix, mark_skipped)


def reopen(inbox: Inbox, prefix: str) -> Finding:
    """Reopen a finding and those attempted with it. Return the changed finding."""
    finding = _change_with_followers(inbox, prefix, mark_reopened)
    # Forget the results on the base: the user may have fixed something that is in no commit,
    # such as a missing tool.
    inbox.folder.remove(BASELINE)
    inbox.folder.remove(REPLAYS)
    return finding


def write_inbox_page(inbox: Inbox) -> None:
    inbox.folder.write("inbox.md", inbox_page(list(inbox.findings.values())).encode())


def _read_inbox_file(folder: TriageFolder) -> bytes:
    path = folder.path / _INBOX_FILE
    try:
        with open_file(path, MAX_FILE_BYTES) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise Refusal(Reason.INBOX_UNREADABLE, f"{path} cannot be read: {error.strerror}") from error


def _was_deleted(folder: TriageFolder) -> bool:
    """Return whether the inbox file is missing, although other state shows that there was one."""
    if folder.read(_INBOX_FILE) is not None:
        return False
    report = folder.load(REPORT, Report)
    return bool(report and report.findings) or any(folder.path.glob("watchers/*/cursor.json"))


def _change_with_followers(inbox: Inbox, prefix: str, change: Callable[[Finding], Finding]) -> Finding:
    """Change a finding, and also those that were attempted with it and still have its status."""
    lead = inbox.find(prefix)
    followers = [
        finding
        for finding in inbox.findings.values()
        if finding.outcome and finding.outcome.lead == lead.finding_id and finding.status is lead.status
    ]
    for finding in (lead, *followers):
        inbox.put(replace(change(finding), decided_at=timestamp(now())))
    return inbox.findings[lead.finding_id]
