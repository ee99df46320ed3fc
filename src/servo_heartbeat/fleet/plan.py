"""Plans a fleet run: divides one ceiling among many repositories, as a matrix of jobs."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from math import isqrt

from msgspec.structs import replace

from servo_heartbeat.config import values
from servo_heartbeat.config.environment import Environment, GitHubAccess, Runner
from servo_heartbeat.config.settings import Limits
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.findings import digest
from servo_heartbeat.fleet.last_beats import LastBeats
from servo_heartbeat.fleet.models import MAX_MATRIX_JOBS, Backlog, FleetPlan, Matrix, MatrixEntry, PlanRequest
from servo_heartbeat.fleet.repositories import FleetClient, FleetRepository, RepositoryLookup, parse_names
from servo_heartbeat.github.access import with_token
from servo_heartbeat.github.errors import GitHubError, NotFound
from servo_heartbeat.notices import Notice, NoticeCode
from servo_heartbeat.render.words import first_few, plural
from servo_heartbeat.state.manifest import member_name
from servo_heartbeat.system.clock import now

CENT = Decimal("0.01")
# A smaller share may stop an attempt early, and that still counts as one of the finding's three attempts.
USEFUL_SHARE = Decimal("0.50")
_MAX_EVEN_FRACTION = Decimal("0.75")  # of the ceiling; the rest is divided by weight
_MIN_FUNDED = 3
_WORK_WEIGHT = 40  # for one waiting candidate
_IDLE_WEIGHT = 10  # Work may have arrived since the last beat.
# For a repository without a report. Together they weigh less than one waiting candidate.
_UNKNOWN_WEIGHT = 15
_ISSUES_WEIGHT = 5
_RED_WEIGHT = 15

_MAX_NAMES_SHOWN = 20


def make_plan(request: PlanRequest, environment: Environment) -> FleetPlan:
    """Choose the repositories that run now, and give each a share of the ceiling."""
    ceiling = _parse_ceiling("cost-ceiling", request.cost_ceiling) or Limits().cost_ceiling
    daily_ceiling = _parse_ceiling("daily-ceiling", request.daily_ceiling)
    access = with_token(environment)
    client = FleetClient(access)
    names, known = _list_repositories(request, client, environment.github.server_url)

    turn = _turn_number(environment)
    slot_count = count_slots(ceiling)
    lookup = RepositoryLookup(client, environment.runner.repository if environment.runner else None)
    members = lookup.members(rotate(names, turn, slot_count), known)
    chosen = [member for member in members.values() if member][:slot_count]
    if lookup.unreadable and not chosen:  # Fail, or a scheduled run with an expired token would stay green.
        first = lookup.unreadable[0]
        raise _invalid("no repository can get a job", f"{first.repository} is left out. {first.reason}")

    active_count = len(members) + len(lookup.left_out) - lookup.inactive_count
    daily_share = _daily_share(daily_ceiling, active_count)
    backlogs = lookup.backlogs(chosen, _open_last_beats(access, environment, request.artifact_name))
    jobs = [
        MatrixEntry(
            repository=member.full_name,
            cost_ceiling=min(share, daily_share or share),
            artifact_name=member_name(request.artifact_name, member.full_name),
            daily_ceiling=daily_share,
        )
        for member, share in zip(chosen, divide_ceiling(ceiling, backlogs, turn), strict=True)
    ]
    running = set(chosen)
    waiting = [
        member.full_name if member else name for name, member in members.items() if member not in running
    ]
    return FleetPlan(
        planned_at=now(),
        ceiling_usd=ceiling,
        daily_ceiling_usd=daily_ceiling,
        matrix=Matrix(jobs),
        backlogs={member.full_name: backlog for member, backlog in zip(chosen, backlogs, strict=True)},
        waiting=waiting,
        left_out=lookup.left_out,
        notices=list(_notices(jobs, backlogs, waiting, lookup.report_error)),
    )


def count_slots(ceiling: Decimal) -> int:
    """Return how many jobs one run can have. Each needs at least a cent."""
    return min(int(ceiling // CENT), MAX_MATRIX_JOBS)


def rotate(names: Sequence[str], turn: int, slot_count: int) -> list[str]:
    """Sort the names, and rotate them so that each turn starts where the previous turn's slots ended."""
    ordered = sorted(names, key=str.lower)
    start = turn * slot_count % len(ordered) if len(ordered) > slot_count else 0
    return ordered[start:] + ordered[:start]


def divide_ceiling(ceiling: Decimal, backlogs: Sequence[Backlog], turn: int) -> list[Decimal]:
    """Return a share of the ceiling for each backlog, in whole cents.

    Every repository gets a cent. The rest funds as many as can get a useful share, those with known work
    first. They get an equal minimum, and what remains is divided among them by weight.
    """
    spare = ceiling - CENT * len(backlogs)
    funded = _choose_funded(backlogs, int(spare * _MAX_EVEN_FRACTION // USEFUL_SHARE), turn)
    weights = {index: _weight(backlogs[index]) for index in funded}
    shares = [CENT] * len(backlogs)
    if funded:
        minimum = min(USEFUL_SHARE, _divide_evenly(spare * _MAX_EVEN_FRACTION, len(funded)))
        remaining_cents = int((spare - minimum * len(funded)) // CENT)
        for index, weight in weights.items():
            shares[index] += minimum + remaining_cents * weight // sum(weights.values()) * CENT
    return shares


def _choose_funded(backlogs: Sequence[Backlog], useful_shares: int, turn: int) -> list[int]:
    """Return the indexes of the repositories that get more than a cent. Those that rank alike take turns."""
    usable = [index for index, backlog in enumerate(backlogs) if not backlog.is_blocked]
    busy = [backlog for backlog in backlogs if backlog.work or backlog.last_beat is None]
    busy_count = min(len(busy), max(useful_shares, _MIN_FUNDED))
    # An idle repository is funded only once each waiting candidate of the others has a useful share.
    idle_count = max(useful_shares - sum(max(backlog.work, 1) for backlog in busy), 0)
    count = max(busy_count + idle_count, 1)

    def rank(index: int) -> tuple[int, int]:
        """Count any known work alike, so that one bug does not wait forever behind another's long queue."""
        return -min(_weight(backlogs[index]), _WORK_WEIGHT), (index - turn * count) % len(backlogs)

    return sorted(usable, key=rank)[:count]


def _parse_ceiling(name: str, text: str | None) -> Decimal | None:
    if text is None:
        return None
    try:
        amount = values.ceiling(text)
    except values.InvalidValue as hint:
        raise _invalid(f"{name} cannot be {text!r}", str(hint)) from hint
    if amount < CENT:
        raise _invalid(f"{name} is {text!r}, which is too little for one repository", f"Give {CENT} or more.")
    return amount


def _list_repositories(
    request: PlanRequest, client: FleetClient, server_url: str
) -> tuple[list[str], dict[str, FleetRepository]]:
    """Return every repository's name, and the records that a topic search gave, by lower-case name."""
    names = parse_names(request.lists, server_url)
    if not (request.org or request.topic):
        if not names:
            raise _invalid(
                "no repository is named", "List repositories as owner/name, or give `org` and `topic`."
            )
        return names, {}
    known = {
        repository.full_name.lower(): repository
        for repository in _find_by_topic(request.org or "", request.topic or "", client)
    }
    return [*known, *(name for name in names if name.lower() not in known)], known


def _find_by_topic(org: str, topic: str, client: FleetClient) -> list[FleetRepository]:
    login = org.strip(" /@").rpartition("/")[2]
    label = topic.strip(" #").lower()
    if not (re.fullmatch(r"[\w-]+", login) and re.fullmatch(r"[a-z0-9-]+", label)):
        problem = f"org is {org!r} and topic is {topic!r}"
        raise _invalid(
            problem, "Give both: the name of one organisation, and one topic that its repositories have."
        )
    try:
        return client.with_topic(login, label)
    except NotFound as error:
        hint = "Check its name. For a person's repositories, give a list."
        raise _invalid(f"there is no organisation {login}", hint) from error
    except GitHubError as error:
        raise _invalid(f"the repositories of {login} cannot be listed", str(error)) from error


def _turn_number(environment: Environment) -> int:
    """Return the workflow's run number or, outside a workflow, a hash of the hour.

    With the plain hour, a regular schedule could choose the same repositories every time.
    """
    number = environment.variables.get("GITHUB_RUN_NUMBER", "")
    return int(number) if re.fullmatch(r"[0-9]{1,18}", number) else int(digest(f"{now():%F %H}"), 16)


def _daily_share(daily: Decimal | None, count: int) -> Decimal | None:
    """Return one repository's equal share of the daily ceiling.

    `count` includes repositories that wait or cannot be read, because they may have spent earlier in the day.
    """
    if daily is None or not count:
        return None
    if not (share := _divide_evenly(daily, count)):
        problem = f"daily-ceiling is {daily}, which is under a cent for each of {count} repositories"
        raise _invalid(problem, "Raise it, or leave it out and run the fleet less often.")
    return share


def _divide_evenly(amount: Decimal, count: int) -> Decimal:
    """Divide the amount into equal parts, rounded down to a cent."""
    return int(amount // CENT) // count * CENT


def _weight(backlog: Backlog) -> int:
    """Score a backlog. Candidates count by their square root, so that a long queue cannot take everything."""
    if backlog.last_beat:
        return max(isqrt(_WORK_WEIGHT**2 * backlog.work), _IDLE_WEIGHT)
    # Open issues may all be by strangers, and red CI may have no oracle, so neither counts as known work.
    return _UNKNOWN_WEIGHT + _ISSUES_WEIGHT * (backlog.open_issues > 0) + _RED_WEIGHT * bool(backlog.is_red)


def _open_last_beats(access: GitHubAccess, environment: Environment, artifact_name: str) -> LastBeats | None:
    """Return the artifacts of the repository that runs the fleet, if it is known."""
    runner = environment.runner or Runner()
    host = runner.repository or access.repository
    return LastBeats(replace(access, repository=host), runner, artifact_name) if host else None


def _notices(
    jobs: list[MatrixEntry], backlogs: list[Backlog], waiting: list[str], report_error: GitHubError | None
) -> Iterator[Notice]:
    if report_error:
        text = f"Some shares are guesses, because the last reports could not be read. {report_error}"
        yield Notice.of(NoticeCode.REPORTS_UNREAD, text)
    if not jobs:
        text = "No repository can get a job. Check the list or the topic, and what the token can read."
        yield Notice.of(NoticeCode.EMPTY_FLEET, text)
    elif waiting:
        limit = "GitHub allows" if len(jobs) == MAX_MATRIX_JOBS else "This run has"
        text = f"{limit} only {plural(len(jobs), 'job')}. Waiting for a later run: {_list_names(waiting)}."
        yield Notice.of(NoticeCode.WAITING, text)
    could_pay = (job for job, backlog in zip(jobs, backlogs, strict=True) if not backlog.is_blocked)
    if unfunded := [job.repository for job in could_pay if job.cost_ceiling == CENT]:
        text = (
            "The ceiling cannot fund every repository. Those with no known work, or whose turn it is not, "
            "get 0.01 USD, which is too little for a paid agent. To fund all, allow 0.70 USD for each "
            "repository and for each further candidate that waits. "
            f"Not funded: {_list_names(unfunded)}."
        )
        yield Notice.of(NoticeCode.UNFUNDED, text)
    if underfunded := [job.repository for job in jobs if CENT < job.cost_ceiling < USEFUL_SHARE]:
        text = (
            f"A share under {USEFUL_SHARE} USD may stop an attempt early, and that still counts as one of "
            "the finding's three attempts. Raise the ceilings, or list fewer repositories. "
            f"Affected: {_list_names(underfunded)}."
        )
        yield Notice.of(NoticeCode.THIN_SHARES, text)


def _list_names(names: list[str]) -> str:
    return first_few(names, _MAX_NAMES_SHOWN)


def _invalid(problem: str, hint: str) -> Refusal:
    return Refusal(Reason.INVALID_INPUT, problem, hint)
