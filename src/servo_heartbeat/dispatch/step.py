"""Dispatch: settle what earlier beats left open, and go on to the base if anything needs it."""

from servo_heartbeat.checkout.base import NoBase
from servo_heartbeat.checkout.workshop import Workshop
from servo_heartbeat.dispatch import triage
from servo_heartbeat.dispatch.keep import retire_resolved
from servo_heartbeat.dispatch.shift import Shift
from servo_heartbeat.oracle.contract import check_in_place
from servo_heartbeat.records.lifecycle import charged


def dispatch(shift: Shift) -> None:
    inbox = shift.inbox
    check_in_place(inbox.folder.target)
    if shift.memory.only_triages:
        return
    shift.memory.charge_debts(shift.budget.ledger, shift.most_it_can_spend)
    chosen = inbox.find(shift.call.finding).finding_id if shift.call.finding else None
    _charge_killed_attempts(shift)
    if workshop := _workshop(shift):
        from servo_heartbeat.dispatch.on_the_base import work_on  # An idle beat loads no judge and no meter.

        work_on(workshop, chosen, shift)
    if not shift.call.dry_run:
        retire_resolved(inbox)


def _charge_killed_attempts(shift: Shift) -> None:
    for finding in list(shift.inbox.findings.values()):
        if (outcome := finding.outcome) and outcome.cut_short and outcome.cost_usd is None:
            cost = shift.budget.ledger.spent_on(outcome.run_id or "", outcome.lead or finding.finding_id)
            shift.inbox.put(charged(finding, outcome, cost))


def _workshop(shift: Shift) -> Workshop | None:
    """None where nothing needs a base, or there is none."""
    findings = shift.inbox.findings.values()
    if not (shift.call.base or shift.call.finding or triage.needs_verdict(findings, shift.discovery)):
        return None
    try:
        return shift.site.workshop(shift.discovery.default_branch)
    except NoBase as lack:
        mend = "Check out the default branch of a git repository, or name a commit with --base."
        shift.report.warn("no_base", f"Nothing can be attempted: {lack}. {mend}")
        return None
