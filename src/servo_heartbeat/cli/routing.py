"""The skill router on its own. It reads the working tree, so a skill can be tried before it is committed."""

from argparse import Namespace
from collections.abc import Iterable

from msgspec.structs import asdict

from servo_heartbeat.cli.screen import Screen
from servo_heartbeat.config.load import load_config
from servo_heartbeat.inbox.folder import SKILL_HISTORY, TriageFolder
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.records.routing import Listing, Record
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.skills.approval import approve, listing
from servo_heartbeat.skills.assembly import open_catalog, open_router
from servo_heartbeat.skills.batch import read_batch
from servo_heartbeat.skills.catalog import Catalog
from servo_heartbeat.skills.gate import Gate
from servo_heartbeat.skills.places import LOCK, Tree
from servo_heartbeat.skills.router import Router
from servo_heartbeat.skills.sequence import Bounds
from servo_heartbeat.skills.trees import working_tree
from servo_heartbeat.system.environment import read_environment
from servo_heartbeat.system.sandbox.variables import child_variables


def skills(arguments: Namespace, screen: Screen) -> int:
    _check(arguments)
    folder, environment = TriageFolder(arguments.target, screen.secrets), read_environment(screen.secrets)
    config = load_config(folder.target, {}, environment)
    tree, caveat = working_tree(folder.target, config.skills.roots, environment.home)
    catalog = open_catalog(tree, config.skills, environment)
    gate = Gate(catalog, config.skills, child_variables(environment, config.pass_env))
    try:
        if arguments.step == "approve":
            _approve(arguments, gate, tree, screen)
        elif arguments.step == "list":
            _show(listing(gate, catalog.skills.values()), screen)
        else:
            history = folder.load(SKILL_HISTORY, dict[str, Record]) or {}
            _route(arguments, open_router(gate, history, environment), screen)
    finally:  # A skill that could not be read may be why a name was refused.
        for problem in catalog.problems:
            screen.warn(one_line(f"{problem.path} is skipped: {problem.detail}.", 600))
    if caveat and catalog.skills:
        screen.tell(f"heartbeat: notice: {one_line(caveat, 600)}")
    return 0


def _check(arguments: Namespace) -> None:
    if arguments.step == "approve" and bool(arguments.names) == arguments.all:
        mend = "Run `heartbeat skills approve TARGET NAME...`, or `heartbeat skills approve TARGET --all`."
        raise Refusal(Reason.INVALID_INPUT, "approve takes a target and then names, or --all", mend)
    if arguments.step == "route" and (arguments.task is None) == (arguments.batch is None):
        mend = "Run `heartbeat skills route TARGET --task TEXT`."
        raise Refusal(Reason.INVALID_INPUT, "route takes either --task or --batch", mend)


def _approve(arguments: Namespace, gate: Gate, tree: Tree, screen: Screen) -> None:
    approved = approve(arguments.names or None, gate.catalog, tree)
    _show(listing(gate, approved), screen)
    if approved:
        screen.tell(f"Approved: {len(approved):,}. A beat uses them once {LOCK} is committed.")


def _show(found: Listing, screen: Screen) -> None:
    if screen.as_json:
        screen.document(found)
    else:
        from servo_heartbeat.render.routing import listing_view  # loads rich

        screen.view(listing_view(found))


def _route(arguments: Namespace, router: Router, screen: Screen) -> None:
    pins, catalog = (*arguments.skill, *router.gate.settings.pin), router.gate.catalog
    if arguments.batch:
        for task in read_batch(arguments.batch):
            bounds = Bounds(absent=_excluded(task.exclude or (), catalog, screen))
            route = router.route(screen.secrets.redact(task.text), pins, bounds)
            screen.document({"id": task.id} | asdict(route))
        return
    route = router.route(screen.secrets.redact(arguments.task), pins, Bounds())
    if screen.as_json:
        screen.document(route)
    else:
        from servo_heartbeat.render.routing import route_view  # loads rich

        screen.view(route_view(route))


def _excluded(names: Iterable[str], catalog: Catalog, screen: Screen) -> set[str]:
    found = {name: catalog.find(name) for name in names}
    if unknown := [name for name, skill in found.items() if skill is None]:
        screen.warn(one_line(f"`exclude` names no skill: {', '.join(map(repr, unknown))}"))
    return {skill.name for skill in found.values() if skill}
