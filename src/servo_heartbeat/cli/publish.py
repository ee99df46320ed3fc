"""The command `publish`."""

from argparse import Namespace

from servo_heartbeat.cli.console import Console
from servo_heartbeat.publish.publisher import run_publish
from servo_heartbeat.publish.views import publish_view


def publish_command(arguments: Namespace, console: Console) -> int:
    publication = run_publish(arguments.target, console.secrets, dry_run=arguments.dry_run)
    console.notify(publication.notices)
    if console.as_json:
        console.print_json(publication)
    elif publication.writes or not publication.exit_code:
        console.print_view(publish_view(publication))
    return console.finish(publication)
