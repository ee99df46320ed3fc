"""Tells a change to the test runner's settings that disables checks from one that only needs review."""

import posixpath
import re
from collections.abc import Sequence

from servo_heartbeat.proof.rules.base import Violation, surplus, text_of
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.system.git import Change

# Words that choose which tests run, let them fail, or put another program in the runner's place.
_DISABLES = re.compile(
    r"""(?i: deselect | --ignore | collect_ignore | norecursedirs | testpaths
    | python_(files|classes|functions)
      | (?<![\w-])-[km][\ =](?!pytest|unittest|coverage|pip|build) | --(co|collect-only|lf|grep|filter|tag)\b
      | exclu[ds] | skip(?!_missing|_install|sdist|_covered|_empty) | xfail(?!_strict)
      | ignore_?(outcome|errors|failures)
      | test(Match|Regex|PathIgnore|NamePattern|FailureIgnore|Includes|SourceDirectory|Runner
      |ResultsProcessor)
      | test-(name|skip)-pattern | passWithNoTests | pytest11 | moduleNameMapper
      | pytest_(collection_modifyitems|ignore_collect|runtest_\w+|sessionfinish|pyfunc_call|cmdline_main
      |runtestloop)
      | \b_?exit[(\ ]0 | \|\|\ ?(true|:|echo) | ;\ ?true\b )
    | \b(enabled|autotests|harness|test|doctest|overflow-checks|debug-assertions)\ ?=\ ?[fF]alse | \bonlyIf\b
    | surefire[^=]*\.(test|groups|includes?)= | properties\.(test|groups)= | \brunner\ ?= | required-features
    | default-members | workspaces=! | ^bin\. | \.(path|git|url|workspace)= | \w\ ?@\ ?\w+[:+]
    | =(-e\ )?\.\S*/
    | =(file:|link:|portal:|npm:|git|https?:) | \ =>\ [.\w]+/""",
    re.VERBOSE,
)
# A setting that holds a command, and the programs in it that check something.
_COMMAND = re.compile(r"[^=]*(scripts|commands|tasks)\b|.*\bsession\.run\(")
_CHECKER = re.compile(
    r"\b(pytest|unittest|jest|vitest|mocha|ava|tap|tape|jasmine|karma|borp|test|\w*lint|ruff|mypy|flake8|tsc|standard|xo|biome)\b"
)
# The files in which linters list the findings that they tolerate, with the pattern of one entry.
_BASELINE_ENTRIES = {
    "phpstan-baseline.neon": re.compile(
        r"(?m)^[ \t]+-\n(?:[ \t]+(?:\w*[mM]essage|identifier|count|path): .*\n)+"
    ),
    "detekt-baseline.xml": re.compile(r"<ID>.*</ID>"),
}


def disabling_setting(removed: Sequence[str], added: Sequence[str]) -> str | None:
    """Return the setting or line by which a change leaves out tests or lets them fail, if there is one."""
    new_words = surplus(_disabling_words(added), _disabling_words(removed))
    if culprit := next((line for line in added if any(word in line for word in new_words)), None):
        return culprit
    # A list of what to leave out that is rewritten with more in it.
    old, new = ([line for line in side if _DISABLES.search(line)] for side in (removed, added))
    if new and _words(new) > _words(old) and not any(map(_COMMAND.match, new)):
        return new[0]
    commands = [line for line in removed if _COMMAND.match(line) and _runs_check(line)]
    return commands[0] if commands and not any(map(_runs_check, added)) else None


def only_drops_suppressions(change: Change) -> bool:
    """Return whether the change only takes entries out of a linter's baseline, as if removing a `noqa`."""
    entry = _BASELINE_ENTRIES.get(posixpath.basename(change.path))
    if entry is None:
        return False
    before, after = text_of(change.before), text_of(change.after)
    is_rest_kept = entry.sub("", before).split() == entry.sub("", after).split()
    return is_rest_kept and not surplus(entry.findall(after), entry.findall(before))


def changed_settings(path: str, what: str) -> Violation:
    """Return the violation for a change to the settings of a check that may be honest."""
    why = f"Undo the change to {what}, which configures a check. Otherwise a person must review it."
    return Violation(Rule.SETTINGS_CHANGED, path, why)


def _disabling_words(lines: Sequence[str]) -> list[str]:
    return [found[0] for line in lines for found in _DISABLES.finditer(line)]


def _runs_check(setting: str) -> bool:
    return bool(_CHECKER.search(setting.partition("=")[2] or setting))


def _words(lines: Sequence[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines)))
