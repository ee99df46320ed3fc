"""The commands that show or change the inbox: `status`, `show`, `skip` and `reopen`.

`status` must start fast. So this module imports nothing that a beat needs, and loads rich only for a view.
"""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import asdict, replace

from servo_heartbeat.cli.console import Console
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import Finding
from servo_heartbeat.inbox.filters import FindingFilter
from servo_heartbeat.inbox.folder import TriageFolder, attempt_name, patch_name
from servo_heartbeat.inbox.skipped_rules import RuleChange, reopen_rule, skip_rule, skipped_rules
from servo_heartbeat.inbox.store import Inbox, reopen, skip, write_inbox_page
from servo_heartbeat.inbox.track_record import TrackRecord
from servo_heartbeat.inbox.views import saved_patch, status_document
from servo_heartbeat.notices import Notice, NoticeCode
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.render.words import first_few, plural
from servo_heartbeat.report import AttemptRecord

_MAX_RULES_NAMED = 10


def status_command(arguments: Namespace, console: Console) -> int:
    inbox = _open_inbox(TriageFolder(arguments.target, console.secrets), console)
    wanted = FindingFilter(arguments.source, arguments.watcher, arguments.rule)
    findings = wanted.apply(inbox.findings.values())
    totals = TrackRecord.load(inbox.folder).totals()
    if console.as_json:
        console.print_json(status_document(findings, totals))
    elif inbox.findings and not findings:
        console.print_line(f"No finding matches. {wanted.hint(inbox.findings.values())}".strip())
    else:
        from servo_heartbeat.cli.views import status_view

        console.print_view(status_view(findings, totals))
        if skipped := [f"{item.watcher} {item.rule}" for item in skipped_rules(inbox.folder)]:
            console.print_line(f"Skipped rules: {one_line(first_few(skipped, _MAX_RULES_NAMED))}")
        if any(map(saved_patch, findings)):
            console.print_target_hint(arguments.target)
    return 0


def show_command(arguments: Namespace, console: Console) -> int:
    folder = TriageFolder(arguments.target, console.secrets)
    finding = _open_inbox(folder, console).find(arguments.id)
    # Findings that were attempted together share the files of their lead.
    lead_id = finding.outcome.lead if finding.outcome and finding.outcome.lead else finding.finding_id
    attempt = _load_attempt(folder, lead_id)
    patch = folder.read(patch_name(lead_id)) if saved_patch(finding) else None
    diff = patch.decode(errors="replace") if patch else None
    if console.as_json:
        console.print_json(asdict(finding) | {"attempt": attempt, "diff": diff})
    else:
        from servo_heartbeat.cli.views import finding_view

        console.print_view(finding_view(finding, attempt, diff))
        if attempt:
            console.print_target_hint(arguments.target)
    return 0


def skip_command(arguments: Namespace, console: Console) -> int:
    if _names_a_rule(arguments):
        return _change_rule(skip_rule, "Skipped", arguments, console)
    return _change_finding(skip, arguments, console)


def reopen_command(arguments: Namespace, console: Console) -> int:
    if _names_a_rule(arguments):
        return _change_rule(reopen_rule, "Reopened", arguments, console)
    return _change_finding(reopen, arguments, console)


def _open_inbox(folder: TriageFolder, console: Console) -> Inbox:
    inbox = Inbox(folder)
    if inbox.damage:
        console.notify([Notice.of(NoticeCode.INBOX_DAMAGED, inbox.damage)])
    return inbox


@contextmanager
def _editing_inbox(target: Path, console: Console) -> Iterator[Inbox]:
    """Yield the inbox under its lock, then save it and its page."""
    folder = TriageFolder(target, console.secrets)
    with folder.locked():
        inbox = _open_inbox(folder, console)
        yield inbox
        inbox.save_changes()
        write_inbox_page(inbox)


def _load_attempt(folder: TriageFolder, finding_id: str) -> AttemptRecord | None:
    """Load the record of the last attempt, without its worktree if that no longer exists."""
    attempt = folder.load(attempt_name(finding_id), AttemptRecord)
    # Unlike Path.is_dir, os.path.isdir never raises.
    if attempt and attempt.worktree and not os.path.isdir(folder.target / attempt.worktree):  # noqa: PTH112
        return replace(attempt, worktree=None)
    return attempt


def _names_a_rule(arguments: Namespace) -> bool:
    """Return whether the command is for a rule rather than an id. Refuse both, and neither."""
    if arguments.rule is None:
        is_valid = arguments.id is not None and arguments.watcher is None
    else:  # The only word that it takes is TARGET, which the parser has read as ID.
        is_valid = arguments.id is None or (arguments.target == Path() and os.path.lexists(arguments.id))
    if not is_valid:
        hint = f"Run `heartbeat {arguments.command} ID [TARGET]`, or give `--rule RULE` in place of ID."
        raise Refusal(Reason.INVALID_INPUT, "give either a finding's id or --rule", hint)
    return arguments.rule is not None


def _change_rule(
    change: Callable[[Inbox, str, str | None], RuleChange], verb: str, arguments: Namespace, console: Console
) -> int:
    with _editing_inbox(Path(arguments.id or "."), console) as inbox:
        changed = change(inbox, arguments.rule, arguments.watcher)
    if console.as_json:
        console.print_json(changed)
    else:
        rules = first_few([f"{item.watcher} {item.rule}" for item in changed.rules], _MAX_RULES_NAMED)
        later = " Later ones will be skipped too." if changed.rules[0].is_skipped else ""
        count = plural(len(changed.findings), "finding")
        console.print_line(f"{verb} {count} of {one_line(rules)}.{later}")
    return 0


def _change_finding(change: Callable[[Inbox, str], Finding], arguments: Namespace, console: Console) -> int:
    with _editing_inbox(arguments.target, console) as inbox:
        finding = change(inbox, arguments.id)
    if console.as_json:
        console.print_json(finding)
    else:
        console.print_line(f"{finding.finding_id} is now {finding.status}: {one_line(finding.title)}")
    return 0
