"""The verb that writes to GitHub."""

from argparse import Namespace

from servo_heartbeat.beat.publishing import published
from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.render.publication import publication_view


def publish(arguments: Namespace, screen: Screen) -> int:
    publication = published(arguments.target, screen.secrets, dry_run=arguments.dry_run)
    screen.notify(publication.notices)
    if screen.as_json:
        screen.document(publication)
    elif publication.writes or not publication.exit_code:
        screen.view(publication_view(publication))
    return screen.conclude(publication)
