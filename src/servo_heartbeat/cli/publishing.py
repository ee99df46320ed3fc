"""The verb that writes to GitHub."""

from argparse import Namespace

from servo_heartbeat.beat.publishing import published
from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.render.publication import publication_view


def publish(arguments: Namespace, screen: Screen) -> int:
    publication = published(arguments.target, screen.secrets, dry_run=arguments.dry_run)
    for notice in publication.notices:
        screen.tell(f"heartbeat: {notice.level}: {notice.text}")
    if screen.as_json:
        screen.document(publication)
    elif publication.writes or not publication.exit_code:
        screen.view(publication_view(publication))
    if publication.exit_code:
        screen.tell(f"{publication.message}\n{publication.recovery}")
    return publication.exit_code
