"""One beat: discover, triage, dispatch. Its frame restores before it, and reports and saves after."""

from functools import partial

from msgspec.structs import replace

from servo_heartbeat.beat.by_hand import reopen, skip
from servo_heartbeat.beat.frame import Result, framed, new_report, stop_in_time
from servo_heartbeat.budget.allowance import Budget
from servo_heartbeat.budget.ledger import Ledger
from servo_heartbeat.checkout.site import Site
from servo_heartbeat.config.load import load_config
from servo_heartbeat.discover.step import discover, survey
from servo_heartbeat.dispatch.shift import Shift
from servo_heartbeat.dispatch.step import dispatch
from servo_heartbeat.github.access import find_access
from servo_heartbeat.inbox.folder import DISCOVERY
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.memory.protocol import Memory
from servo_heartbeat.oracle.contract import untracked_copies
from servo_heartbeat.records.findings import Discovery
from servo_heartbeat.records.report import AWAITS_CLAIM, Limit, Report
from servo_heartbeat.records.settings import Call, Environment, Limits, Verb


def beat(call: Call, environment: Environment, memory: Memory) -> Result:
    """Never raises: whatever goes wrong is in the report."""
    work = partial(_beat, call, environment, memory)
    return framed(call, environment.secrets, memory, new_report(call), work)


def resume(call: Call, environment: Environment, memory: Memory, report: Report) -> Result:
    """Goes on with a beat that stopped for its claim. Its attempts and its time so far count."""
    report.notices = [notice for notice in report.notices if notice.code != AWAITS_CLAIM]
    rest = replace(call, discovers=False, skip=(), reopen=())
    return framed(rest, environment.secrets, memory, report, partial(_beat, rest, environment, memory))


def _beat(call: Call, environment: Environment, memory: Memory, inbox: Inbox, report: Report) -> None:
    folder = inbox.folder
    config = load_config(folder.target, call.overrides, environment)
    stop_in_time(config.budget.deadline, report)
    access = find_access(folder.target, environment)
    github, report.repository = (memory.client(access), access.repository) if access else (None, None)

    with Site(call, untracked_copies, config, environment, report) as site:
        if (call.discovers and call.verb is not Verb.DISPATCH) or memory.only_triages:
            discovery = discover(inbox, github, config, environment, site, report)
            folder.save(DISCOVERY, discovery)
        else:
            discovery = folder.load(DISCOVERY, Discovery) or survey(inbox, github, environment)
        for prefix in call.skip:
            skip(inbox, prefix)
        for prefix in call.reopen:
            reopen(inbox, prefix)
        if call.verb is Verb.DISCOVER:
            return

        budget = _budget(call.verb, config.budget, Ledger(folder.ledger), report)
        try:
            inbox.save_changes()
            dispatch(Shift(call, config, environment, inbox, discovery, github, budget, memory, site, report))
        finally:
            report.spent_usd, report.daily_spent_usd = budget.spent, budget.spent_today


def _budget(verb: Verb, limits: Limits, ledger: Ledger, report: Report) -> Budget:
    if ledger.damaged_lines:
        report.warn(
            "ledger_damaged", f"Damaged lines in the ledger: {ledger.damaged_lines}. See docs/budget.md."
        )
    report.ceiling_usd, report.daily_ceiling_usd = limits.cost_ceiling, limits.daily_ceiling
    scope = Limit.BEAT if verb is Verb.RUN else Limit.CANDIDATE
    return Budget(ledger, report.run_id, limits.cost_ceiling, scope, limits.daily_ceiling)
