"""`mode: publish`. It restores nothing and uploads nothing."""

from actions_toolkit import core

from servo_heartbeat.action.inputs import Inputs
from servo_heartbeat.beat.publishing import published
from servo_heartbeat.records.publication import Publication
from servo_heartbeat.records.report import Level
from servo_heartbeat.records.secrets import Secrets
from servo_heartbeat.records.settings import Runner
from servo_heartbeat.render.escape import plain
from servo_heartbeat.render.publication import publication_summary


def publish(inputs: Inputs, runner: Runner, secrets: Secrets) -> int:
    if inputs.fault:
        (publication := Publication()).refuse(inputs.fault)
    else:
        publication = published(inputs.call.target, secrets, dry_run=inputs.call.dry_run, **inputs.variables)
    core.set_output("exit-code", publication.exit_code)
    core.set_output("reason", publication.reason)
    if runner.summary_file:
        with runner.summary_file.open("a", encoding="utf-8") as file:
            file.write(secrets.redact(publication_summary(publication)))
    for notice in publication.notices:
        (core.warning if notice.level is Level.WARNING else core.notice)(plain(secrets.redact(notice.text)))
    if publication.exit_code:
        core.error(plain(secrets.redact(f"{publication.message}\n{publication.recovery}")))
    return publication.exit_code if inputs.fail_on_refusal else 0
