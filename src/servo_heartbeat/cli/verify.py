"""The command `verify`, which judges the change between two commits as a beat judges an agent's patch."""

import logging
from argparse import Namespace
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.cli.console import Console
from servo_heartbeat.config.environment import Environment, read_environment
from servo_heartbeat.config.load import CONFIG_PATH, load_config, parse_config
from servo_heartbeat.config.settings import Config
from servo_heartbeat.diagnosis.excerpt import errors_and_tail
from servo_heartbeat.errors import ExitStatus, Reason, Refusal
from servo_heartbeat.notices import Notices
from servo_heartbeat.proof.oracle import oracle_text, read_oracle, require_oracle
from servo_heartbeat.proof.rules.base import text_of
from servo_heartbeat.proof.rules.context import read_rule_context
from servo_heartbeat.proof.rules.review import Review, review_patch
from servo_heartbeat.proof.verifier import Verification, Verifier
from servo_heartbeat.render.escape import one_line
from servo_heartbeat.report import ChangedExpectation, Ending, OracleStatus, PatchWarning
from servo_heartbeat.system.git import Git, Patch
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.workspace.base import BaseRevision
from servo_heartbeat.workspace.factory import WorkspaceFactory
from servo_heartbeat.workspace.patch_store import PatchStore

log = logging.getLogger(__name__)

_CLEAN = "clean"
_MAX_LINE_LENGTH = 500
_RULES_ONLY_HINT = "Or add `--rules-only`, which only reads the change."


class _ReportedViolation(Struct, frozen=True):
    rule: str
    path: str
    ending: Ending
    text: str


class _VerifyReport(ExitStatus, kw_only=True):
    ending: str  # an Ending, or "clean" if only the rules were checked and none is broken
    explanation: str
    base: str
    head: str
    violations: list[_ReportedViolation]
    warnings: tuple[PatchWarning, ...]
    tests_added: tuple[str, ...]
    changed_expectations: tuple[ChangedExpectation, ...]


def verify_command(arguments: Namespace, console: Console) -> int:
    target: Path = arguments.target
    environment = read_environment(console.secrets)
    base, head = _find_commits(target, arguments.base, arguments.head)
    store = PatchStore(base.git_dir, base.top, base.commit)
    try:
        patch = store.patch_to(head)
        config = _read_config(target, base, store, patch, environment)
        context = read_rule_context(
            store,
            prefix=base.prefix,
            protect=config.protect,
            oracle_text=oracle_text(target, Git(target), base.commit, base.prefix),
            secrets=environment.secrets,
        )
        review = review_patch(patch, replace(context, problem=arguments.problem))
    except ToolError as error:
        hint = "Clone again without `--filter`, or remove `filter` from actions/checkout."
        raise Refusal(Reason.CHECKOUT_INCOMPLETE, f"the change cannot be read: {error}", hint) from error
    if arguments.rules_only or review.ending in (Ending.TAMPERED, Ending.REJECTED):
        outcome = "breaks the rules" if review.ending else "breaks no rule"
        ending, explanation = review.ending or _CLEAN, f"The change {outcome}. Nothing was run."
    else:
        notices = Notices()
        verification = _prove(patch, base, arguments.problem, config, environment, notices)
        console.notify(notices.items)
        ending, explanation, review = verification.ending, verification.explanation, verification.review
    report = _build_report(ending, explanation, base.commit, head, review)
    if console.as_json:
        console.print_json(report)
    else:
        _print_report(report, console)
    return 0


def _find_commits(target: Path, base_name: str, head_name: str) -> tuple[BaseRevision, str]:
    """Return the base and the head. If they have diverged, the base is where the head branched off."""
    git = Git(target)
    try:
        git_dir = Path(git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
    except ToolError as error:
        hint = "Give the folder of a git repository as TARGET."
        raise Refusal(Reason.INVALID_INPUT, f"{target} is not in a git repository ({error})", hint) from error
    base, head = _resolve(git, "--base", base_name), _resolve(git, "--head", head_name)
    fork = git.text_or_none("merge-base", base, head)
    top = Path(git.text_or_none("rev-parse", "--show-toplevel") or git_dir)  # A bare repository has no top.
    commit = fork if fork and fork != head else base
    return BaseRevision(top, git_dir, git.text("rev-parse", "--show-prefix"), commit, is_explicit=True), head


def _resolve(git: Git, flag: str, name: str) -> str:
    if commit := git.commit_of(name):
        return commit
    hint = (
        "Give a branch, tag or commit that this clone has. A shallow clone may need `git fetch --unshallow`."
    )
    raise Refusal(Reason.INVALID_INPUT, f"{flag} is {name!r}, which names no commit", hint)


def _read_config(
    target: Path, base: BaseRevision, store: PatchStore, patch: Patch, environment: Environment
) -> Config:
    """Return the working tree's config, or the base's if the repository is bare or the patch edits .servo."""
    is_bare = base.top == base.git_dir
    if is_bare or any(change.path.startswith(f"{base.prefix}.servo/") for change in patch):
        [blob] = store.blobs([store.entries.get(f"{base.prefix}{CONFIG_PATH}")])
        return parse_config(text_of(blob), {}, environment)
    return load_config(target, {}, environment)


def _prove(
    patch: Patch, base: BaseRevision, problem: str, config: Config, environment: Environment, notices: Notices
) -> Verification:
    """Run the oracle without and with the patch. On a green base, a new test must show a bug."""
    target = base.top / base.prefix
    if base.top == base.git_dir:
        what = f"{base.top} is a bare repository, and running the oracle needs a checkout"
        raise Refusal(
            Reason.INVALID_INPUT, what, f"Give a clone with a checkout as TARGET. {_RULES_ONLY_HINT}"
        )
    try:
        require_oracle(target)
    except Refusal as refusal:
        raise Refusal(refusal.reason, refusal.what, f"{refusal.recovery} {_RULES_ONLY_HINT}") from refusal
    oracle = read_oracle(target, base.commit)
    with WorkspaceFactory(base, oracle.untracked, config, environment, notices) as workspaces:
        verifier = Verifier(workspaces, oracle, config, environment)
        log.info("Running the oracle on the base")
        before = verifier.run_oracle()
        if before.status is OracleStatus.BROKEN:
            raise Refusal(
                Reason.ORACLE_ENV_ERROR,
                f"the oracle could not check the base:\n{errors_and_tail(before.output)}",
            )
        if not before.is_green:
            log.info("The base is red. Running the oracle again to confirm that")
            verifier.base_runs.add(before, verifier.run_oracle())
        is_green = verifier.base_runs.assess(before).is_green
        return verifier.verify(patch, before, needs_new_tests=is_green, problem=problem)


def _build_report(ending: str, explanation: str, base: str, head: str, review: Review) -> _VerifyReport:
    return _VerifyReport(
        ending=ending,
        explanation=explanation,
        base=base,
        head=head,
        violations=[
            _ReportedViolation(item.rule, item.path, item.ending, item.why) for item in review.violations
        ],
        warnings=review.warnings,
        tests_added=review.tests_added,
        changed_expectations=review.changed_expectations,
    )


def _print_report(report: _VerifyReport, console: Console) -> None:
    sections = {
        "Violations": [f"{item.rule} in {item.path}: {item.text}" for item in report.violations],
        "Warnings": [f"{item.code} in {item.path}: {item.text}" for item in report.warnings],
        "Changed expectations": [
            f"{' '.join(filter(None, (item.path, item.test)))}: `{item.old}` is now `{item.new}`"
            for item in report.changed_expectations
        ],
        "Tests added": list(report.tests_added),
    }
    console.print_line(f"{report.base[:7]}..{report.head[:7]}: {report.ending}. {report.explanation}")
    for title, lines in sections.items():
        if lines:
            console.print_line(f"\n{title}")
        for line in lines:
            console.print_line(f"- {one_line(line, _MAX_LINE_LENGTH)}")
