"""The commands `fleet plan` and `fleet report`."""

from argparse import Namespace

from servo_heartbeat.cli.console import Console
from servo_heartbeat.config.environment import read_environment
from servo_heartbeat.fleet.models import FleetPlan, FleetReport, PlanRequest
from servo_heartbeat.fleet.plan import make_plan
from servo_heartbeat.fleet.report import build_fleet_report
from servo_heartbeat.fleet.repositories import read_user_file
from servo_heartbeat.fleet.views import plan_view, report_view


def fleet_command(arguments: Namespace, console: Console) -> int:
    document: FleetPlan | FleetReport
    if arguments.subcommand == "plan":
        document = make_plan(_plan_request(arguments), read_environment(console.secrets))
    else:
        document = build_fleet_report(arguments.folder, arguments.plan)
    console.notify(document.notices)
    if console.as_json:
        console.print_json(document)
    else:
        console.print_view(plan_view(document) if isinstance(document, FleetPlan) else report_view(document))
    return 0


def _plan_request(arguments: Namespace) -> PlanRequest:
    from_files = [read_user_file(file, "a file that lists repositories") for file in arguments.repositories]
    return PlanRequest(
        lists=(*arguments.names, *from_files),
        org=arguments.org,
        topic=arguments.topic,
        cost_ceiling=arguments.cost_ceiling,
        daily_ceiling=arguments.daily_ceiling,
    )
