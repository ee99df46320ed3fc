"""`mode: publish`. It restores nothing and uploads nothing."""

from servo_heartbeat.action.inputs import Inputs
from servo_heartbeat.action.job import Job
from servo_heartbeat.beat.publishing import published
from servo_heartbeat.records.publication import Publication
from servo_heartbeat.render.publication import publication_summary


def publish(inputs: Inputs, job: Job) -> Publication:
    call = inputs.call
    if inputs.fault:
        (publication := Publication()).refuse(inputs.fault)
    else:
        publication = published(call.target, job.secrets, dry_run=call.dry_run, **inputs.variables)
    job.set_outputs(publication, {})
    job.summarize(publication_summary(publication))
    job.notify(publication.notices)
    return publication
