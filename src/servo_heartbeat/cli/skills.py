"""The `skills` command. It reads the working tree, so a skill can be tried before it is committed."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import asdict
from rich.console import Group

from servo_heartbeat.cli.console import Console
from servo_heartbeat.config.environment import read_environment
from servo_heartbeat.config.load import load_config
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.inbox.folder import SKILL_HISTORY, TriageFolder
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.render.terminal import Line
from servo_heartbeat.render.words import plural
from servo_heartbeat.skills.catalog import Catalog, approve
from servo_heartbeat.skills.eligibility import Bounds, Eligibility, listing
from servo_heartbeat.skills.locations import LOCK_FILE, SkillTree, skill_roots, working_tree
from servo_heartbeat.skills.models import Decision, ListedSkill, Route, SkillHistory, SkillListing
from servo_heartbeat.skills.router import Router, open_catalog, open_router
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.system.files import read_argument
from servo_heartbeat.workspace.sandbox import child_variables

_MAX_BATCH_BYTES = 64 * 2**20
_MAX_WARNING_CHARACTERS = 600
_MAX_DESCRIPTION_CHARACTERS = 1024  # all that the router reads
_MAX_ROWS = 5
_LABEL_WIDTH = 12
_BATCH_HINT = 'Write one object a line, such as {"id": "a", "text": "the task", "exclude": ["a-skill"]}.'
_DECISION_TITLES = {
    Decision.NO_SKILL: ("No skill fits", "bold"),
    Decision.SELECT_SKILLS: ("Skills were chosen", "bold green"),
    Decision.PINNED: ("Skills are pinned", "bold green"),
    Decision.CAPABILITY_GAP: ("A skill is needed but cannot be used", "bold yellow"),
}


class BatchTask(Topic, frozen=True, kw_only=True):
    """One line of the file that `skills route --batch` reads."""

    id: str | int | float
    text: str
    exclude: tuple[str, ...] | None = None


def skills_command(arguments: Namespace, console: Console) -> int:
    environment = read_environment(console.secrets)
    if arguments.subcommand == "approve" and _starts_with_name(arguments, environment.home):
        arguments.target, arguments.names = Path(), [str(arguments.target), *arguments.names]
    _check_arguments(arguments)
    folder = TriageFolder(arguments.target, console.secrets)
    config = load_config(folder.target, {}, environment)
    tree, caveat = working_tree(folder.target, config.skills.roots, environment.home)
    catalog = open_catalog(tree, config.skills, environment)
    eligibility = Eligibility(catalog, config.skills, child_variables(environment, config))
    try:
        match arguments.subcommand:
            case "list":
                _print_skills(listing(eligibility, catalog.skills.values()), console)
            case "approve":
                _approve_skills(arguments, eligibility, tree, console)
            case "route":
                history = folder.load(SKILL_HISTORY, dict[str, SkillHistory]) or {}
                _route_tasks(arguments, open_router(eligibility, history, environment), console)
    finally:  # Warn after a refusal too: a name may be unknown because its skill could not be read.
        for problem in catalog.problems:
            console.warn(one_line(f"{problem.path} is skipped: {problem.detail}.", _MAX_WARNING_CHARACTERS))
    if caveat and catalog.skills:
        console.info(f"heartbeat: notice: {one_line(caveat, _MAX_WARNING_CHARACTERS)}")
    return 0


def read_batch(path: Path) -> list[BatchTask]:
    """Read a file with one JSON task on each line. Blank lines are ignored."""
    try:
        lines = read_argument(path, _MAX_BATCH_BYTES).split("\n")
    except OSError as error:
        raise Refusal(
            Reason.INVALID_INPUT, f"{path} cannot be read: {error.strerror}", _BATCH_HINT
        ) from error
    numbered = enumerate(lines, start=1)
    return [_parse_task(line, f"line {number} of {path}") for number, line in numbered if line.strip()]


def _parse_task(line: str, location: str) -> BatchTask:
    try:
        return msgspec.json.decode(line, type=BatchTask)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(Reason.INVALID_INPUT, f"{location} is not a task: {error}", _BATCH_HINT) from error


def _starts_with_name(arguments: Namespace, home: Path) -> bool:
    """Return whether the first word after `approve` is a skill's name, and not the target."""
    first: Path = arguments.target
    if arguments.all or len(first.parts) != 1 or first.name in ("", ".."):
        return False
    if not (arguments.names and first.is_dir()):
        return True
    # A skill and a folder may have the same name, such as `docs`.
    is_skill = any((root.path / first).is_dir() for root in skill_roots(Path(), Path(), (), home))
    return is_skill and not (first / LOCK_FILE).parent.is_dir()


def _check_arguments(arguments: Namespace) -> None:
    """Refuse unless exactly one of the subcommand's two alternatives is given."""
    if arguments.subcommand == "approve" and bool(arguments.names) == arguments.all:
        hint = "Run `heartbeat skills approve NAME...`, or `heartbeat skills approve --all`."
        raise Refusal(Reason.INVALID_INPUT, "approve takes either names or --all", hint)
    if arguments.subcommand == "route" and (arguments.task is None) == (arguments.batch is None):
        hint = "Run `heartbeat skills route TARGET --task TEXT`."
        raise Refusal(Reason.INVALID_INPUT, "route takes either --task or --batch", hint)


def _approve_skills(
    arguments: Namespace, eligibility: Eligibility, tree: SkillTree, console: Console
) -> None:
    approved = approve(arguments.names or None, eligibility.catalog, tree)
    _print_skills(listing(eligibility, approved), console)
    if approved:
        console.info(
            f"Approved {plural(len(approved), 'skill')}. Commit {LOCK_FILE} to make this apply to beats."
        )


def _print_skills(found: SkillListing, console: Console) -> None:
    if console.as_json:
        console.print_json(found)
    else:
        console.print_view(Group(*_listing_lines(found)))


def _route_tasks(arguments: Namespace, router: Router, console: Console) -> None:
    pins = (*arguments.skill, *router.eligibility.settings.pin)
    if arguments.batch:
        for task in read_batch(arguments.batch):
            excluded = _find_excluded(task.exclude or (), router.eligibility.catalog, console)
            route = router.route(task.redacted(console.secrets.redact), pins, Bounds(absent=excluded))
            console.print_json({"id": task.id} | asdict(route))
        return
    route = router.route(Topic(console.secrets.redact(arguments.task)), pins, Bounds())
    if console.as_json:
        console.print_json(route)
    else:
        console.print_view(Group(*_route_lines(route)))


def _find_excluded(names: Iterable[str], catalog: Catalog, console: Console) -> set[str]:
    """Return the catalog's names for these skills, and warn about any that it does not have."""
    found = {name: catalog.find(name) for name in names}
    if unknown := [name for name, skill in found.items() if skill is None]:
        console.warn(one_line(f"`exclude` names no skill: {', '.join(map(repr, unknown))}"))
    return {skill.name for skill in found.values() if skill}


def _listing_lines(found: SkillListing) -> Iterator[Line]:
    if not found.skills:
        yield Line("No skill was found. A skill is a folder with a SKILL.md, such as .claude/skills/NAME.")
        return
    for skill in found.skills:
        yield from _skill_lines(skill)
    eligible = sum(skill.eligible for skill in found.skills)
    yield Line()
    yield Line(f"{plural(len(found.skills), 'skill')}, {eligible:,} eligible.", "bold")


def _skill_lines(skill: ListedSkill) -> Iterator[Line]:
    title = " ".join(filter(None, [skill.name, skill.version, f"({skill.path})"]))
    label, style = ("eligible", "green") if skill.eligible else ("ineligible", "yellow")
    yield _field(label, title, style)
    yield _field("", one_line(skill.description, _MAX_DESCRIPTION_CHARACTERS), "dim")
    if skill.scopes:
        yield _field("", f"Scopes: {', '.join(skill.scopes)}.")
    if rejection := skill.rejection:
        yield _field("", f"Because {rejection.detail}. {rejection.hint or ''}")


def _route_lines(route: Route) -> Iterator[Line]:
    title, style = _DECISION_TITLES[route.decision]
    yield Line(f"{title} ({route.decision}, {route.confidence} confidence).", style)
    for skill in route.selected:
        yield _field(f"Skill {skill.order}", f"{skill.name}: {skill.reason}")
    if route.gap:
        yield _field("Gap", route.gap.reason)
        for action in route.gap.actions:
            yield _field("To fix", action)
    if route.candidates:
        yield Line()
        yield Line(f"Ranked by {route.method}. A skill needs a score of {route.threshold:.2f}.", "dim")
        for candidate in route.candidates[:_MAX_ROWS]:
            yield _field(f"  {candidate.fit:.2f}", candidate.name)
    rejections = [entry for entry in route.rejections if entry.name not in route.missing_capabilities]
    for rejection in rejections[:_MAX_ROWS]:
        yield _field("Rejected", f"{rejection.name}: {rejection.detail}")


def _field(label: str, text: str, style: str = "none") -> Line:
    return Line(text, style, label.ljust(_LABEL_WIDTH))
