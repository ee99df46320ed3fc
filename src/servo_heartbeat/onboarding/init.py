"""`heartbeat init`: writes the files that a project needs, and runs the oracle once as a beat would."""

import json
import logging
import os
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from textwrap import indent

from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.config.action_name import DEFAULT_ACTION, ActionName, parse_action_name
from servo_heartbeat.config.environment import Environment
from servo_heartbeat.config.load import CONFIG_PATH, load_config
from servo_heartbeat.config.providers import DEFAULT_PROVIDERS, PROVIDERS
from servo_heartbeat.config.settings import Config, Limits, NetworkSettings
from servo_heartbeat.diagnosis.excerpt import errors_and_tail
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.notices import Notice, NoticeCode, NoticeLevel, Notices
from servo_heartbeat.onboarding.ci_recipe import try_ci
from servo_heartbeat.onboarding.coverage import StepCoverage, read_ci_files, read_coverage
from servo_heartbeat.onboarding.network import NetworkChoice, needed_entries, try_closed_network
from servo_heartbeat.onboarding.project import ProjectFiles, Recipe, template
from servo_heartbeat.onboarding.python import fails_check_manifest
from servo_heartbeat.onboarding.toolchains import recipe_for
from servo_heartbeat.onboarding.watchers import watchers_text
from servo_heartbeat.onboarding.workflow import (
    WORKFLOW,
    needs_composite,
    tools_missing_from_image,
    workflow_text,
)
from servo_heartbeat.proof.oracle import MANIFEST, ORACLE, Oracle, Verdict, read_oracle, require_oracle
from servo_heartbeat.proof.verifier import Verifier
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.report import OracleStatus
from servo_heartbeat.system.files import write_atomically
from servo_heartbeat.system.git import ignored_by_git
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.workflows.files import Repository
from servo_heartbeat.workflows.heartbeat import uses_docker_action
from servo_heartbeat.workflows.jobs import Machine
from servo_heartbeat.workflows.plan import plan_jobs
from servo_heartbeat.workspace.base import BaseNotFound, BaseRevision, find_base
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.isolation import try_sandbox

log = logging.getLogger(__name__)

_NO_TESTS_PLACEHOLDER = """\
# No tests were found. Replace the next line with your test command, such as: check tests ./run-tests
stop "oracle.sh has no test command yet. Fill in yours, at the comment near the end of the file\""""

_UPDATE_BOT_CONFIG = r"\.github/dependabot\.ya?ml|(\.github/)?renovate\.json5?|\.renovaterc(\.json5?)?"
_BEATS_PER_DAY = 24
_ONLY_PROVIDE_PIP = "true"  # With any `setup`, the workspace's Python has pip.


class Schedule(Struct, frozen=True):
    """The limits of the hourly workflow, and the most that it can spend in a day."""

    limits: Limits
    most_per_day_usd: Decimal
    key_secrets: list[str]  # It spends nothing without one of these. Empty if the provider needs no key.


class InitResult(Struct, kw_only=True):
    """What `init` wrote and found. Paths are relative to the target."""

    exit_code: int = 0
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    setup: str | None = None
    suggested_setup: str | None = None  # what the new oracle needs, if a config with another `setup` was kept
    oracle: OracleStatus | None = None  # None if it was not run
    checks: dict[str, OracleStatus] = field(default_factory=dict)
    tests: int = 0  # how many the oracle reported by name
    ci_steps: list[StepCoverage] = field(default_factory=list)
    output: str = ""  # the end of the oracle's output
    network: NetworkChoice | None = None  # set if the config is new
    schedule: Schedule | None = None
    action: str = str(DEFAULT_ACTION)  # the one that newly written files name
    notices: list[Notice] = field(default_factory=list)


def init_project(
    target: Path, environment: Environment, *, workflow: bool, force: bool, action: ActionName
) -> InitResult:
    """Write the oracle, the manifest, the config and, if asked, the workflow. Then try the oracle.

    A file that exists is kept unless `force` is set. An oracle that cannot be run gives a notice, not a
    refusal.
    """
    result = InitResult(action=str(action))
    notices = Notices(result.notices)
    repository = read_ci_files(target)
    # GitHub reads workflows only from the root of the repository.
    workflow_path = "../" * repository.prefix.count("/") + WORKFLOW
    paths = [ORACLE, MANIFEST, CONFIG_PATH, *([workflow_path] if workflow else [])]
    result.kept = [path for path in paths if os.path.lexists(target / path) and not force]
    result.written = [path for path in paths if path not in result.kept]
    _write_recipe(target, recipe_for(ProjectFiles(target)), result)
    config, tryout = Config(), None
    try:
        config = load_config(target, {}, environment)
        result.setup = config.setup
        result.schedule = _schedule(config) if workflow else None
        require_oracle(target)
        tryout = _Tryout(target, find_base(target, None, None, notices), environment, notices, result)
        tryout.run(repository)
    except (BaseNotFound, ToolError) as error:
        text = f"The oracle was not run: {error}. Commit the project, then try it with `heartbeat doctor`."
        notices.add(NoticeCode.NO_BASE, text)
    except Refusal as refusal:
        text = f"The oracle was not run: {refusal.what}. {refusal.recovery}"
        notices.append(Notice(NoticeLevel.WARNING, refusal.reason, text))

    script = ProjectFiles(target).text(ORACLE)
    coverage = read_coverage(repository, script)
    result.ci_steps = coverage.steps
    for problem in repository.problems:
        notices.add(NoticeCode.WORKFLOW_UNREADABLE, f"A workflow was not read: {problem}.")
    if CONFIG_PATH in result.written:
        if workflow_path in result.written:
            uses_image = not needs_composite(script, coverage)
        else:
            uses_image = uses_docker_action(repository, action.repository)
        allow = needed_entries(ProjectFiles(target), result.setup, coverage)
        if uses_image:
            result.network = NetworkChoice(allow, "the workflow uses the Docker action")
        else:
            result.network = _close_network(allow, target, environment, tryout)
        sections = result.network.config_text() + (tryout.watchers if tryout else "")
        _write(target, CONFIG_PATH, (target / CONFIG_PATH).read_text() + sections)
    if workflow_path in result.written:
        text = workflow_text(repository.prefix, script, coverage, action, closes_network=bool(config.network))
        _write(target, workflow_path, text)
        if missing := tools_missing_from_image(script):
            text = f"The image has no {' or '.join(missing)}, so the workflow uses the composite action."
            notices.add(NoticeCode.IMAGE_LACKS_TOOL, text)
    _warn_before_commit(target, paths, notices)
    return result


def _warn_before_commit(target: Path, paths: list[str], notices: Notices) -> None:
    """Say what would go wrong if the user committed these files as they are."""
    if ignored := ignored_by_git(target, paths):
        hint = "Add them with `git add --force`, or they will be missing from a fresh clone."
        notices.add(NoticeCode.GIT_IGNORES, f"Git ignores {', '.join(ignored)}. {hint}")
    if fails_check_manifest(ProjectFiles(target)):
        code = NoticeCode.NOT_IN_SDIST
        notices.add(code, f"{code.meaning} {code.recovery}")


def oracle_script(recipe: Recipe) -> str:
    """Return the text of oracle.sh."""
    paragraphs = [] if recipe.has_tests else [_NO_TESTS_PLACEHOLDER]
    paragraphs += recipe.preamble
    # The checks of one job of CI share a paragraph. Any other check has its own.
    for _, group in groupby(recipe.checks, lambda check: check.source or check.name):
        checks = list(group)
        lines = [f"# {one_line(checks[0].source)}"] if checks[0].source else []
        for check in checks:
            if check.needs:
                lines.append(f"need {check.name} {check.needs}")
            lines += [f"check {check.name} {check.command}", *check.follow_up]
        paragraphs.append("\n".join(lines))
    if recipe.comments:
        paragraphs.append("\n".join(recipe.comments))
    return template("oracle.sh").replace("# @checks@", "\n\n".join(paragraphs))


class _Tryout(Struct):
    """Runs what `init` wrote in clean checkouts, and improves it with what that shows."""

    target: Path
    base: BaseRevision
    environment: Environment
    notices: Notices
    result: InitResult
    last_run: tuple[Oracle, Verdict] | None = None
    watchers: str = ""  # that section of a newly written config

    def run(self, repository: Repository) -> None:
        """Run the oracle. If it is new and the project has CI, first rewrite it from CI's steps."""
        if ORACLE not in self.result.written or not plan_jobs(repository, Machine()):
            self._run_oracle()
            return
        detected = recipe_for(ProjectFiles(self.target))
        config = load_config(self.target, {}, self.environment)
        config = replace(config, setup=_ONLY_PROVIDE_PIP, network=None)  # CI's installs become `setup`.
        with (
            WorkspaceFactory(self.base, {}, config, self.environment, Notices()) as workspaces,
            workspaces.open() as workspace,
        ):
            tried = try_ci(workspace, repository, config.oracle.timeout)
        recipe = tried.recipe(detected)
        _write_recipe(self.target, recipe, self.result)
        verdict = self._run_oracle()
        if CONFIG_PATH in self.result.kept:
            self._suggest_setup(recipe)
            return
        while reduced := tried.without_conflicts(verdict):
            tried = reduced
            _write_recipe(self.target, tried.recipe(detected), self.result)
            verdict = self._run_oracle()

    def _run_oracle(self) -> Verdict:
        """Run the oracle as a beat would, and record the result. Choose watchers for a new config."""
        target, result = self.target, self.result
        config = load_config(target, {}, self.environment)
        if ORACLE in result.written:  # Run the new oracle, even if the base commit has another.
            new_files = {path: (target / path).read_bytes() for path in (ORACLE, MANIFEST)}
            oracle = Oracle(os.fsdecode(new_files[ORACLE]), new_files)
        else:
            oracle = read_oracle(target, self.base.commit)
        log.info("Running the oracle in a clean checkout of %s", self.base.commit[:7])
        with WorkspaceFactory(
            self.base, oracle.untracked, config, self.environment, self.notices
        ) as workspaces:
            verdict = Verifier(workspaces, oracle, config, self.environment).run_oracle()
            may_add_watchers = CONFIG_PATH in result.written and verdict.status is not OracleStatus.BROKEN
            self.watchers = watchers_text(ProjectFiles(target), workspaces) if may_add_watchers else ""
        self.last_run = oracle, verdict
        result.setup = config.setup
        result.oracle = verdict.status
        is_broken = verdict.status is OracleStatus.BROKEN
        result.output = errors_and_tail(verdict.output) if is_broken else verdict.failure_tails
        result.tests = verdict.test_count
        result.checks = {
            name: OracleStatus.GREEN if check.passed else OracleStatus.RED
            for name, check in verdict.checks.items()
        }
        return verdict

    def _suggest_setup(self, recipe: Recipe) -> None:
        if recipe.setup and (script := "\n".join(recipe.setup)) != (self.result.setup or "").strip():
            self.result.suggested_setup = script


def _close_network(
    allow: tuple[str, ...], target: Path, environment: Environment, tryout: _Tryout | None
) -> NetworkChoice:
    """Close the network if this machine can enforce that, and if the oracle does no worse then."""
    try:
        try_sandbox(Config(network=NetworkSettings(allow)), environment, target, Notices())
        if not (tryout and tryout.last_run):
            return NetworkChoice(allow)
        oracle, verdict = tryout.last_run
        config = load_config(target, {}, environment)
        return try_closed_network(allow, verdict, oracle, tryout.base, config, environment)
    except (Refusal, ToolError) as error:
        log.debug("The network cannot be closed: %s", error)
        return NetworkChoice(allow, "it cannot be closed on this machine")


def _schedule(config: Config) -> Schedule:
    limits = config.budget
    providers = [PROVIDERS[config.provider.name]] if config.provider else DEFAULT_PROVIDERS
    return Schedule(
        limits,
        most_per_day_usd=min(limits.daily_ceiling, _BEATS_PER_DAY * limits.cost_ceiling),
        key_secrets=[provider.input_variable for provider in providers if not provider.is_local],
    )


def _write_recipe(target: Path, recipe: Recipe, result: InitResult) -> None:
    """Write the oracle, the manifest and the config, except those that are kept."""
    manifest = {"installed_tier": "tier-0", "components": [check.name for check in recipe.checks]}
    setup = indent("\n".join(recipe.setup), "  ")
    action = parse_action_name(result.action)
    config = template("config.yml").replace("@schema@", action.schema_url).replace("@docs@", action.docs_url)
    if ProjectFiles(target).find(_UPDATE_BOT_CONFIG):
        config = config.replace("# dependency_updates:", "dependency_updates:")
    files = {
        ORACLE: oracle_script(recipe),
        MANIFEST: json.dumps(manifest, indent=2) + "\n",
        CONFIG_PATH: config.replace("# @setup@", f"setup: |\n{setup}" if setup else "# setup: make deps"),
    }
    for path, text in files.items():
        if path in result.written:
            _write(target, path, text)


def _write(target: Path, path: str, text: str) -> None:
    file = Path(os.path.normpath(target / path))
    if Path(os.path.realpath(file.parent)) != file.parent:
        problem = f"the folder of {path} is a symbolic link"
        raise Refusal(Reason.INVALID_INPUT, problem, "Replace the link with a real folder.")
    try:
        write_atomically(file, os.fsencode(text))
        if path == ORACLE:
            file.chmod(0o755)
    except OSError as error:
        problem = f"{path} cannot be written: {error.strerror}"
        hint = "Check the path and its permissions, and run `heartbeat init` again."
        raise Refusal(Reason.INVALID_INPUT, problem, hint) from error
