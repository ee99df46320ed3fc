"""The verbs that get a project ready for its first beat."""

from argparse import Namespace
from pathlib import Path

from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.doctor.step import check_up
from servo_heartbeat.inbox.folder import TriageFolder
from servo_heartbeat.render.errands import doctor_view, init_view
from servo_heartbeat.scaffold.step import scaffold
from servo_heartbeat.system.environment import read_environment


def init(arguments: Namespace, screen: Screen) -> int:
    target, environment = _target(arguments, screen), read_environment(screen.secrets)
    result = scaffold(target, environment, workflow=arguments.workflow, force=arguments.force)
    screen.notify(result.notices)
    if screen.as_json:
        screen.document(result)
    else:
        screen.view(init_view(result))
        screen.locate(arguments.target)
    return 0


def doctor(arguments: Namespace, screen: Screen) -> int:
    checkup = check_up(_target(arguments, screen), read_environment(screen.secrets))
    if screen.as_json:
        screen.document(checkup)
    else:
        screen.view(doctor_view(checkup))
    return screen.conclude(checkup)


def _target(arguments: Namespace, screen: Screen) -> Path:
    return TriageFolder(arguments.target, screen.secrets).target
