"""`heartbeat doctor`: checks everything that a beat needs."""

import logging
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path

from msgspec import Struct, field

from servo_heartbeat.agents.agent import Agent, require_provider
from servo_heartbeat.agents.install import PROGRAMS, find_on_path, version_difference
from servo_heartbeat.agents.registry import choose_agent, why_model_is_unpriced, why_no_agent
from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.load import CONFIG_PATH, load_config
from servo_heartbeat.config.provider_choice import with_provider
from servo_heartbeat.config.providers import key_names
from servo_heartbeat.config.settings import AgentKind, Config
from servo_heartbeat.diagnosis.excerpt import errors_and_tail
from servo_heartbeat.errors import ExitStatus, Reason, Refusal
from servo_heartbeat.github.access import HOW_TO_NAME_THE_REPOSITORY, find_access
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.inbox.folder import TRIAGE, LockContended, TriageFolder
from servo_heartbeat.inbox.store import Inbox
from servo_heartbeat.notices import NoticeCode, Notices
from servo_heartbeat.onboarding.coverage import StepCoverage, describe_coverage, read_ci_files, read_coverage
from servo_heartbeat.onboarding.live_request import send_live_request, why_no_model
from servo_heartbeat.onboarding.project import ProjectFiles
from servo_heartbeat.onboarding.python import fails_check_manifest
from servo_heartbeat.proof import oracle
from servo_heartbeat.proof.comparison import format_names
from servo_heartbeat.proof.oracle import MANIFEST, ORACLE, Verdict
from servo_heartbeat.proof.reports import CaseResult
from servo_heartbeat.proof.totals import parse_summary
from servo_heartbeat.proof.verifier import Verifier
from servo_heartbeat.render.words import plural, usd
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.sources.watcher_run import BaseScanTarget, describe_failures
from servo_heartbeat.system.clock import now
from servo_heartbeat.system.files import decode
from servo_heartbeat.system.git import Git, ignored_by_git
from servo_heartbeat.watchers.cursor import WatcherCursor
from servo_heartbeat.watchers.scan_diff import ScanDiff, scan_changes
from servo_heartbeat.watchers.watcher import load_watchers
from servo_heartbeat.workflows.heartbeat import uses_docker_action
from servo_heartbeat.workflows.jobs import Machine
from servo_heartbeat.workflows.plan import plan_jobs
from servo_heartbeat.workflows.shell import without_comments
from servo_heartbeat.workspace.base import BaseNotFound, find_base
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.isolation import try_sandbox
from servo_heartbeat.workspace.missing_parts import refusal_for_red_base
from servo_heartbeat.workspace.setup_script import SetupFailed

log = logging.getLogger(__name__)

WHEN_RED = (
    f"Run the failing command of {ORACLE} yourself, as you usually would.",
    "If it fails for you too, the project is red. Fix it, or let a beat try. A beat works on that first, "
    "unless your CI on GitHub passes: then it excuses the failure.",
    f"If it passes for you, add what is missing to `setup` in {CONFIG_PATH}.",
    f"If the project does not use that check, remove its lines from {ORACLE}.",
)

_NO_TESTS = re.compile(
    r"\bno tests? (ran|files|(were )?found)|\b(collected|running) 0 (items|tests)", re.IGNORECASE
)
_MAY_RUN_TESTS = re.compile(
    r"""test(?!\ +[-!"$]) | \b(r?spec|[tn]ox|mocha|ava|tap|prove|phpunit|verify|make|just|mvn|gradle)\b
    | (^|\s)\.?/\w | \b(python[\d.]*|node|ruby|perl|php|(ba)?sh)\ +(-c\ |-e\ |[\w./"$])  # the project's own
    | \b(npm|pnpm|yarn)\ run\ (?!lint)""",
    re.VERBOSE,
)


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"  # A beat would refuse, or could prove nothing.


class CheckReport(Struct, frozen=True):
    """One check as `doctor` shows it."""

    name: str
    status: CheckStatus
    detail: str
    hint: str | None = field(default=None, name="mend")
    reason: str | None = None  # the refusal's reason, if the check failed
    output: str = ""
    steps: Sequence[StepCoverage] = ()  # of CI


class DoctorResult(ExitStatus, kw_only=True):
    """The report of every check. The refusal, if any, is that of the first check that failed."""

    checks: list[CheckReport]


class CheckContext(Struct, frozen=True):
    """What every check is given."""

    target: Path
    config: Config  # the defaults, if the file is invalid
    environment: Environment
    is_config_valid: bool = True


class CheckResult(Struct, frozen=True):
    """What a check found. With a hint it is a warning. To fail, a check raises a beat's refusal instead."""

    detail: str
    hint: str | None = None
    output: str = ""
    steps: Sequence[StepCoverage] = ()


_NO_BASE = CheckResult("Not run, because there is no base commit.", "See the git check.")


def run_checks(target: Path, environment: Environment, *, live: bool = False) -> DoctorResult:
    """Run every check, even after one has failed."""
    context = _context(target, environment)
    # The names and their order are part of `doctor --json`. The first failure becomes the refusal, so the
    # config comes before every other check that can fail: an invalid config may be why they fail.
    checks: dict[str, Callable[[CheckContext], CheckResult]] = {
        "git": _check_git,
        "config": _check_config,
        "token": _check_token,
        "key": _check_key,
        "agent": _check_agent,
        "sandbox": _check_sandbox,
        "inbox": _check_inbox,
        "manifest": _check_manifest,
        "oracle": _check_oracle,
    }
    if context.config.watchers:
        checks["watchers"] = _check_watchers
    repository = read_ci_files(target)
    if plan_jobs(repository, Machine()) or repository.problems:
        checks["ci"] = _check_ci
    if live:
        checks["live"] = _check_live

    doctor = DoctorResult(checks=[])
    for name, check in checks.items():
        try:
            result = check(context)
        except Refusal as refusal:
            doctor.refuse(refusal)
            detail, _, output = refusal.what.partition("\n")
            report = CheckReport(name, CheckStatus.FAILED, detail, refusal.recovery, refusal.reason, output)
        else:
            status = CheckStatus.WARNING if result.hint else CheckStatus.OK
            report = CheckReport(
                name, status, result.detail, result.hint, output=result.output, steps=result.steps
            )
        doctor.checks.append(report)
    return doctor


def _check_git(context: CheckContext) -> CheckResult:
    """Check that git is installed, and that there is a base commit to work from."""
    if not Git(context.target).text_or_none("--version"):
        return CheckResult("Git is not installed, so nothing can be attempted.", "Install git.")
    notices = Notices()
    try:
        base = find_base(context.target, None, None, notices)
    except BaseNotFound as problem:
        return CheckResult(
            f"Nothing can be attempted: {problem}.", "Commit the project on its default branch."
        )
    return CheckResult(notices.items[0].text if notices.items else f"The base commit is {base.commit[:12]}.")


def _check_config(context: CheckContext) -> CheckResult:
    """Check that the config loads, and show its ceilings."""
    config = load_config(context.target, {}, context.environment)
    with_provider(context.environment, config.provider)
    limits = config.budget
    source = CONFIG_PATH if (context.target / CONFIG_PATH).exists() else "Default settings"
    return CheckResult(
        f"{source}: at most {usd(limits.cost_ceiling)} a beat and {usd(limits.daily_ceiling)} a day."
    )


def _check_token(context: CheckContext) -> CheckResult:
    """Check that the repository's CI runs and issues can be read."""
    if not (access := find_access(context.target, context.environment)):
        problem = "No GitHub repository is known, so CI runs and issues are not read."
        return CheckResult(problem, HOW_TO_NAME_THE_REPOSITORY)
    if not access.token:
        problem = (
            f"There is no token, so {access.repository} is read only if it is public, and without CI logs."
        )
        return CheckResult(problem, "Set GITHUB_TOKEN, or run `gh auth login`.")
    github = GitHub(access)
    requests: dict[str, Callable[[], object]] = {
        "CI runs": github.runs,
        "issues": lambda: github.issue_page("per_page=1"),
    }
    errors = {}
    for subject, request in requests.items():
        try:
            request()
        except GitHubError as error:
            errors[subject] = str(error)
    if errors:
        problem = f"The {' and '.join(errors)} of {access.repository} cannot be read."
        return CheckResult(problem, " ".join(dict.fromkeys(errors.values())))
    return CheckResult(f"The token can read the CI runs and issues of {access.repository}.")


def _check_key(context: CheckContext) -> CheckResult:
    """Check that a model key is set. The provider is not called."""
    providers = context.environment.providers
    if keys := [access.key_variable for access in providers if access.key]:
        return CheckResult(f"Set: {', '.join(keys)}. Only `--live` tries a key on the provider.")
    if providers[0].provider.is_local:
        return CheckResult(f"{providers[0].provider.title} needs no key.")
    return CheckResult(
        "No model key is set.", f"For an agent that calls a model, set {key_names(providers)}."
    )


def _check_agent(context: CheckContext) -> CheckResult:
    """Check that the agent has a key, a price and a program. The program is only asked for its version."""
    settings = context.config.agent
    environment = context.environment
    if not (chosen := choose_agent(settings, environment)):
        hint = None if settings.kind is AgentKind.NONE else why_no_agent(environment)
        return CheckResult("There is no agent, so findings without a free fixer are only listed.", hint)
    if chosen.dialect is None:
        return _check_agent_command(chosen, context)
    require_provider(chosen, environment)
    if problem := why_model_is_unpriced(chosen, context.config, environment):
        raise Refusal(Reason.AGENT_UNAVAILABLE, problem, "The ceiling cannot be enforced without a price.")
    program, detail = PROGRAMS[chosen.name], f"{chosen.name} with {chosen.model}, whose price is known."
    own = find_on_path(program, environment)
    difference = version_difference(program, own, environment) if own else None
    if not own or (difference and context.config.prefer_pinned_agent):
        return CheckResult(f"{detail} Program: the pinned version, installed on first use.")
    if difference:
        return CheckResult(f"{detail} {difference}", NoticeCode.AGENT_NOT_PINNED.recovery)
    return CheckResult(f"{detail} Program: {own}.")


def _check_live(context: CheckContext) -> CheckResult:
    """Send one tiny request to the agent's model."""
    if not context.is_config_valid:  # The defaults may name another provider, and higher ceilings.
        return CheckResult("No request was sent, because the config cannot be used.", "See the config check.")
    if problem := why_no_model(context.config.agent, context.environment):
        cause, hint = problem
        return CheckResult(f"No request was sent, because {cause}.", hint)
    try:
        served = send_live_request(context.target, context.config, context.environment)
    except LockContended:
        return CheckResult("No request was sent, because a beat holds the ledger.", "Try again after it.")
    detail = f"The {served.provider} API served {served.model}. The ledger has booked {served.usd:.6f} USD."
    if served.is_assumed:
        hint = "The reply had no token counts, so each request will be booked at the most that it could cost."
        return CheckResult(detail, f"{hint} Have the server report its usage.")
    return CheckResult(detail)


def _check_sandbox(context: CheckContext) -> CheckResult:
    """Check that child processes can be isolated on this machine."""
    notices = Notices()
    if not try_sandbox(context.config, context.environment, context.target, notices):
        return CheckResult(
            notices.items[0].text, "Install bubblewrap, and use `sandbox: auto` in the config."
        )
    detail = "The agent, setup and the oracle are isolated."
    if not (network := context.config.network):
        return CheckResult(f"{detail} The network is open.")
    allowed = ", ".join(["the meter", *network.allow])
    detail = f"{detail} The network is closed, except for {allowed}."
    if uses_docker_action(read_ci_files(context.target)):
        problem = "A workflow uses the Docker action, which cannot enforce that, and refuses to run an agent."
        return CheckResult(
            f"{detail} {problem}", "Use the composite action: add /composite to its name in `uses:`."
        )
    return CheckResult(detail)


def _check_inbox(context: CheckContext) -> CheckResult:
    """Check that the inbox can be read, and that its folder can be written or created."""
    folder = TriageFolder(context.target, context.environment.secrets)
    existing = next(path for path in (folder.path, *folder.path.parents) if os.path.lexists(path))
    nearest = Path(os.path.realpath(existing))
    if not (nearest.is_relative_to(folder.target) and nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise Refusal(Reason.TRIAGE_DIR_UNWRITABLE, f"{TRIAGE} cannot be written")
    opened = Inbox(folder)
    if opened.damage:
        return CheckResult(opened.damage, "No action is needed. The next beat repairs the inbox.")
    count = sum(not finding.is_context for finding in opened.findings.values())
    return CheckResult(f"The inbox holds {plural(count, 'finding')}.")


def _check_manifest(context: CheckContext) -> CheckResult:
    oracle.check_manifest(context.target)
    present = (path for path in (ORACLE, MANIFEST, CONFIG_PATH) if (context.target / path).exists())
    if ignored := ignored_by_git(context.target, present):
        problem = f"A .gitignore hides {', '.join(ignored)}, which a fresh clone will lack."
        return CheckResult(problem, f"Run `git add --force {' '.join(ignored)}`, and commit.")
    if fails_check_manifest(ProjectFiles(context.target)):
        return CheckResult(NoticeCode.NOT_IN_SDIST.meaning, NoticeCode.NOT_IN_SDIST.recovery)
    return CheckResult(f"{MANIFEST} is valid.")


def _check_oracle(context: CheckContext) -> CheckResult:
    """Run the oracle in a clean checkout of the base commit, as a beat would."""
    target = context.target
    oracle.check_oracle(target)
    working_copy = (target / ORACLE).read_bytes()
    notices = Notices()
    try:
        base = find_base(target, None, None, notices)
    except BaseNotFound:
        oracle.check_runnable(working_copy)
        return _NO_BASE
    committed = oracle.read_oracle(target, base.commit)
    log.info("Running the oracle in a clean checkout of %s", base.commit[:7])
    with WorkspaceFactory(
        base, committed.untracked, context.config, context.environment, notices
    ) as workspaces:
        verdict = Verifier(workspaces, committed, context.config, context.environment).run_oracle()
        is_red = verdict.status is OracleStatus.RED
        if is_red and (refusal := refusal_for_red_base(workspaces.missing_parts, verdict.output)):
            raise refusal
        results = [_describe_verdict(verdict)]
        if verdict.status is not OracleStatus.BROKEN:
            workspaces.check_space()
            if workspaces.network:
                results += _try_setup_again(workspaces)
    hints: dict[str, str] = {
        NoticeCode.NOT_FETCHED: "Fetch what is missing.",
        NoticeCode.HOSTS_BLOCKED: "Allow each host that the project needs and that you trust.",
    }
    results += (
        CheckResult(notice.text, hints[notice.code]) for notice in notices.items if notice.code in hints
    )
    if warning := _compare_working_copy(working_copy, committed):
        results.append(warning)
    detail = " ".join(result.detail for result in results)
    hint = " ".join(result.hint for result in results if result.hint) or None
    if verdict.status is OracleStatus.BROKEN:
        raise Refusal(Reason.ORACLE_ENV_ERROR, f"{detail}\n{errors_and_tail(verdict.output)}", hint)
    if verdict.is_green and _ran_no_test(verdict, committed.script):
        raise Refusal(
            Reason.ORACLE_RUNS_NO_TEST, f"the oracle is green, but it ran no test.\n{verdict.output_tail}"
        )
    return CheckResult(detail, hint, verdict.failure_tails)


def _check_ci(context: CheckContext) -> CheckResult:
    """Compare the oracle with the project's CI, without running either."""
    repository = read_ci_files(context.target)
    coverage = read_coverage(repository, ProjectFiles(context.target).text(ORACLE))
    details = [
        describe_coverage(coverage.steps),
        *(f"Not read: {problem}." for problem in repository.problems),
    ]
    hints = ["Correct the workflow."] if repository.problems else []
    if coverage.new_digest:
        details.append(f"The workflows have changed since {ORACLE} was written.")
        hints.append(
            f"Run `heartbeat init --force`, or update it and set its digest to {coverage.new_digest}."
        )
    return CheckResult(" ".join(details), " ".join(hints) or None, steps=coverage.steps)


def _check_watchers(context: CheckContext) -> CheckResult:
    """Run each watcher once on the base commit, without saving its findings."""
    configured = load_watchers(context.config.watchers)
    try:
        base = find_base(context.target, None, None, Notices())
    except BaseNotFound:
        return _NO_BASE
    extra_files = oracle.untracked_copies(context.target, base.commit)
    log.info("Running the watchers")
    with WorkspaceFactory(base, extra_files, context.config, context.environment, Notices()) as workspaces:
        scan_target = BaseScanTarget(lambda: workspaces)
        scans = {
            name: scan_changes(watcher, WatcherCursor(), {}, scan_target, "", now())
            for name, watcher in configured.items()
        }
    detail = " ".join(f"{name}: {_describe_scan(scan)}" for name, scan in scans.items())
    if any(scan.failures for scan in scans.values()):
        return CheckResult(detail, "Install the scanner with `setup`, or fix what it cannot read.")
    if not all(scan.files_scanned for scan in scans.values()):
        return CheckResult(
            detail, "A watcher scanned no files. Check its `paths` and the scanner's settings."
        )
    return CheckResult(detail)


def _context(target: Path, environment: Environment) -> CheckContext:
    try:
        config = load_config(target, {}, environment)
        return CheckContext(target, config, with_provider(environment, config.provider))
    except Refusal:  # `_check_config` reports the error.
        return CheckContext(target, Config(), environment, is_config_valid=False)


def _check_agent_command(agent: Agent, context: CheckContext) -> CheckResult:
    argv = context.config.agent.command
    search_path = context.environment.variables.get("PATH")
    if not (shutil.which(argv[0], path=search_path) or shutil.which(context.target / argv[0])):
        return CheckResult(
            f"`{argv[0]}` is not found.", "Install it (`setup` can do that), or correct `agent.command`."
        )
    if problem := why_model_is_unpriced(agent, context.config, context.environment):
        return CheckResult("The meter will refuse the command's requests.", f"Cause: {problem}.")
    return CheckResult(f"The agent is the command `{shlex.join(argv)}`.")


def _describe_verdict(verdict: Verdict) -> CheckResult:
    if verdict.status is OracleStatus.BROKEN:
        hint = f"Fix {ORACLE}, or install what it needs with `setup` in {CONFIG_PATH}."
        return CheckResult("the oracle could not run its checks on the base commit.", hint)
    if verdict.tests:
        tests = plural(verdict.test_count, "test")
    else:
        tests = "no test names, so only its exit code and its test totals are checked"
    if verdict.is_green:
        return CheckResult(f"The oracle is green, and reports {tests}.")
    failing = {
        "checks": [name for name, check in verdict.checks.items() if not check.passed],
        "tests": list(verdict.failing_tests),
    }
    details = [f" Failing {kind}: {format_names(names)}." for kind, names in failing.items() if names]
    return CheckResult(f"The oracle is red, and reports {tests}.{''.join(details)}", " ".join(WHEN_RED))


def _try_setup_again(workspaces: WorkspaceFactory) -> Iterator[CheckResult]:
    """Yield a warning if `setup` fails with the network closed, as it is for a patch."""
    log.info("Checking that setup also works with the network closed")
    try:
        with workspaces.open() as workspace:
            workspaces.set_up(workspace)
    except SetupFailed as error:
        problem = f"No patch to a manifest can be proven: run again with the network closed, {error}."
        yield CheckResult(
            problem, "Make `setup` skip what is already done, or list its hosts in `network.allow`."
        )


def _ran_no_test(verdict: Verdict, script: str) -> bool:
    """Return whether a green run surely had no test. A program that is not known here may have run some."""
    if verdict.tests:
        return CaseResult.PASSED not in verdict.tests.values()
    if totals := parse_summary(verdict.output):
        return not totals.ran
    return bool(_NO_TESTS.search(verdict.output)) or not _MAY_RUN_TESTS.search(without_comments(script))


def _compare_working_copy(working_copy: bytes, committed: oracle.Oracle) -> CheckResult | None:
    """Return a warning if the user's oracle.sh differs from the one that a beat would run."""
    if ORACLE in committed.untracked:
        return CheckResult(f"{ORACLE} is not committed, so a fresh clone lacks it.", f"Commit {ORACLE}.")
    if decode(working_copy) != committed.script:
        return CheckResult(f"Your uncommitted changes to {ORACLE} were not run.", f"Commit {ORACLE}.")
    if b"\r\n" in working_copy:
        problem = "Your copy has Windows line endings (CRLF), so you cannot run it by hand."
        return CheckResult(problem, f"Add `{ORACLE} eol=lf` to .gitattributes, and check it out again.")
    return None


def _describe_scan(scan: ScanDiff) -> str:
    if scan.failures:
        return describe_failures(scan.failures)
    unselected = f" `select` and `ignore` leave out {scan.unselected:,}." if scan.unselected else ""
    return f"{plural(len(scan.seen), 'finding')} in {plural(scan.files_scanned, 'file')}.{unselected}"
