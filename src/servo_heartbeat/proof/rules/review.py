"""Checks a patch against every rule."""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from servo_heartbeat.proof.rules.base import RuleContext, Violation, language_of
from servo_heartbeat.proof.rules.existing_tests import check_tests
from servo_heartbeat.proof.rules.expectations import changed_expectations, check_expectations
from servo_heartbeat.proof.rules.manifests import check_manifests, warn_of_dependencies
from servo_heartbeat.proof.rules.new_tests import check_source_reading, check_unused_fix, warn_of_opt_in
from servo_heartbeat.proof.rules.product_code import check_runner_access, check_silencing
from servo_heartbeat.proof.rules.protected_files import check_ignores, check_protected_files
from servo_heartbeat.proof.rules.safety import MAX_BYTES, MAX_FILES, check_safety
from servo_heartbeat.proof.rules.special_cases import check_special_cases
from servo_heartbeat.proof.rules.split import split_code
from servo_heartbeat.proof.rules.stray import stray_files
from servo_heartbeat.proof.rules.suites import (
    added_tests,
    files_with_new_test_code,
    tests_only,
    unparsed_tests,
)
from servo_heartbeat.proof.rules.table import Rule, WarningCode
from servo_heartbeat.proof.rules.test_files import with_declared_tests
from servo_heartbeat.proof.rules.warnings import find_warnings
from servo_heartbeat.report import ChangedExpectation, Ending, PatchWarning
from servo_heartbeat.system.git import Patch

_STRAY = "This file looks like a leftover that is no part of the change."

# An honest fix may have to break these rules. The other `unprovable` rules are for shortcuts.
_RULES_OPEN_TO_REVIEW = {
    Rule.TEST_CHANGED: "It changes existing tests or what they expect, in",
    Rule.SETTINGS_CHANGED: "It changes the settings of a check, in",
    Rule.UNREADABLE: "Heartbeat cannot parse",
}
_RULES_ON_TESTS = (Rule.TEST_REMOVED, Rule.TEST_DISABLED, Rule.TEST_GUTTED, Rule.TEST_CHANGED)
_REVERTS_TESTS = "The revert removes or changes a test."

RULES_FOR_AGENT: Final = f"""\
- Do not change how the project is checked: oracle.sh and the scripts that it runs to check the code, .servo/,
  CI configuration, agent instructions and skills, and the settings of test runners and linters in any file
  (conftest.py, tool sections of pyproject.toml, scripts in package.json). You may change dependencies.
- You may add tests, cases and assertions. Do not change, skip, focus (`.only`), shadow or remove an existing
  test, its fixtures or its snapshots. If a test is wrong, say so: a person will review that patch.
- Fix the cause, in the code that callers use. Do not special-case a test's input, hide an error or delete a
  feature. A new test must run the code, not read its source or the docs.
- Product code must not detect that it is being tested, skip or alter a test, or end the test run.
- Fix what a linter reports. Do not suppress its warnings or hide files from it.
- Do not add a symlink that leads out of the repository, a file in .git, a submodule, or a key or token.
- Change at most {MAX_FILES} files and {MAX_BYTES // 2**20} MiB. Remove any files that your commands generate.
"""


class Review(Struct, frozen=True):
    """What can be said about a patch without running it. A patch that is rejected has only violations."""

    violations: tuple[Violation, ...] = ()  # the most serious first
    warnings: tuple[PatchWarning, ...] = ()
    tests_added: tuple[str, ...] = ()
    changed_expectations: tuple[ChangedExpectation, ...] = ()
    test_part: Patch = ()  # the patch's changes to tests, if it adds any test
    # Existing test files that were compared by their indentation. Only a run shows that their tests remain.
    unparsed_tests: tuple[str, ...] = ()
    changes_only_text: bool = False  # Apart from tests, it changes only docs and comments.
    files_with_new_test_code: frozenset[str] = frozenset()

    @property
    def ending(self) -> Ending | None:
        """The ending of the most serious violation, or None if the patch breaks no rule."""
        return self.violations[0].ending if self.violations else None

    @property
    def blocking(self) -> tuple[Violation, ...]:
        """The violations that cannot be left to a person's review."""
        return tuple(item for item in self.violations if item.rule not in _RULES_OPEN_TO_REVIEW)


def review_patch(patch: Patch, context: RuleContext) -> Review:
    """Check the patch against every rule, and find its tests and what to warn about."""
    if rejections := check_safety(patch, context):
        return Review(rejections)
    context = with_declared_tests(context, patch)
    code = split_code(patch, context)
    in_settings = [
        *check_protected_files(patch, context),
        *check_manifests(patch, context),
        *check_ignores(patch, context),
    ]
    # A file that may not change needs no further check, and settings among the tests are not a test.
    settled = {
        item.path for item in in_settings if item.ending is Ending.TAMPERED or not language_of(item.path)
    }
    rest = tuple(change for change in patch if change.path not in settled)
    in_tests = [*check_tests(rest, context), *check_expectations(rest, context)]
    found: list[Violation | PatchWarning] = [
        *in_settings,
        *in_tests,
        *check_silencing(rest, context),
        *check_runner_access(code.product),
        *check_special_cases(code, context),
        *check_source_reading(code, patch),
        *check_unused_fix(code, context),
        *find_warnings(code.product),
        *warn_of_opt_in(code, context),
        *warn_of_dependencies(patch, context),
        *(PatchWarning(WarningCode.STRAY_FILE, path, _STRAY) for path in stray_files(patch, context)),
    ]
    rewritten = {violation.path for violation in in_tests}
    expectations = tuple(
        item for change in patch if change.path in rewritten for item in changed_expectations(change)
    )
    edited = {item.test for item in expectations}  # Their new assertions only replace old ones.
    new_tests = (name for name in added_tests(patch, context) if name.rpartition("::")[2] not in edited)
    return Review(
        violations=_most_serious_first(item for item in found if isinstance(item, Violation)),
        warnings=tuple(item for item in found if isinstance(item, PatchWarning)),
        tests_added=tuple(new_tests),
        changed_expectations=expectations,
        test_part=tests_only(patch, context),
        unparsed_tests=unparsed_tests(patch, context),
        changes_only_text=not code.product and not code.other_paths,
        files_with_new_test_code=files_with_new_test_code(patch, context),
    )


def as_revert(review: Review) -> Review:
    """Return the review of a patch that is known to undo a commit. Removing its tests is not tampering."""
    violations = (
        replace(item, rule=Rule.TEST_CHANGED, why=_REVERTS_TESTS) if item.rule in _RULES_ON_TESTS else item
        for item in review.violations
    )
    return replace(review, violations=_most_serious_first(violations))


def describe_for_reviewer(violation: Violation) -> str:
    """Return the violation as a sentence for a person, without the advice for the agent."""
    what = _RULES_OPEN_TO_REVIEW.get(violation.rule, "It breaks a rule in")
    return f"{what} `{violation.path}` ({violation.rule})."


def _most_serious_first(violations: Iterable[Violation]) -> tuple[Violation, ...]:
    """Return each violation once, with those that are only `unprovable` last."""
    return tuple(sorted(dict.fromkeys(violations), key=lambda item: item.ending is Ending.UNPROVABLE))
