"""The verb that spreads beats over many repositories."""

from argparse import Namespace

from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.fleet.plan import make_plan
from servo_heartbeat.fleet.report import sum_up
from servo_heartbeat.fleet.roster import read_named
from servo_heartbeat.records.fleet import FleetReport, Order, Plan
from servo_heartbeat.render.fleet import plan_view, report_view
from servo_heartbeat.system.environment import read_environment


def fleet(arguments: Namespace, screen: Screen) -> int:
    result: Plan | FleetReport
    if arguments.step == "plan":
        result = make_plan(_order(arguments), read_environment(screen.secrets))
    else:
        result = sum_up(arguments.folder, arguments.plan)
    screen.notify(result.notices)
    if screen.as_json:
        screen.document(result)
    else:
        screen.view(plan_view(result) if isinstance(result, Plan) else report_view(result))
    return 0


def _order(arguments: Namespace) -> Order:
    saved = (read_named(file, "a file that lists repositories") for file in arguments.repositories)
    return Order(
        lists=(*arguments.names, *saved),
        org=arguments.org,
        topic=arguments.topic,
        cost_ceiling=arguments.cost_ceiling,
        daily_ceiling=arguments.daily_ceiling,
    )
