"""`heartbeat status`. Scripts and prompts call it often, so it loads as little as it can."""

from argparse import Namespace

from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.inbox.folder import TriageFolder
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.render.status import status_document


def status(arguments: Namespace, screen: Screen) -> int:
    findings = list(open_inbox(TriageFolder(arguments.target, screen.secrets), screen).findings.values())
    if screen.as_json:
        screen.document(status_document(findings))
    else:
        from servo_heartbeat.render.groups import saved_patch
        from servo_heartbeat.render.terminal import status_view

        screen.view(status_view(findings))
        if any(map(saved_patch, findings)):
            screen.locate(arguments.target)
    return 0


def open_inbox(folder: TriageFolder, screen: Screen) -> Inbox:
    inbox = Inbox(folder)
    if inbox.damage:
        screen.warn(inbox.damage)
    return inbox
