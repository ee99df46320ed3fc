"""What all rules share: their context, and how to recognise a test file."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import StrEnum
from pathlib import PurePosixPath

from msgspec import Struct
from pathspec import GitIgnoreSpec

from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.report import Ending
from servo_heartbeat.system.git import Blob
from servo_heartbeat.system.secrets import Secrets

_TEST_NAME = re.compile(
    r"""(test_.*|.*_tests?|tests)\.py
    | (.*[._-](test|spec)|test|.*\.(test-d|cy|e2e-spec))\.[cm]?[jt]sx?
    | .*_test\.go | (.*_)?tests\.rs | (.*_(test|spec)|test_.*)\.rb | .*\.bats | .*_test\.(exs|dart)
    | .*[a-z\d]Test\.php | .*[a-z\d]Tests\.(cs|swift) | (.*[_-](unit)?tests?|test_.*)\.(c|cc|cpp|cxx)""",
    re.VERBOSE,
)
_TEST_FOLDER = re.compile(
    r"[tT]ests?|__tests__|__mocks__|(unit|integration|e2e|functional)[_-]?tests?|.*\.(Unit|Integration)?Tests?"
)
_JVM_TEST_SOURCES = re.compile(r"(^|/)src/(test\w*|\w+Test|it)/(java|kotlin|groovy|scala|resources)/")
_JVM_PRODUCT_SOURCES = re.compile(r"(^|/)src/(main|\w+Main)/")
_TEST_DATA = GitIgnoreSpec.from_lines(
    ["testdata/", "test_data/", "__snapshots__/", "__fixtures__/", "*.snap", "*.snapshot", "*.golden"]
)
# Recorded output, wherever it is. Code may have these names too, so this applies only to other files.
_RECORDED_OUTPUT = re.compile(
    r"(^|[/._-])(goldens?|expected|approved|verified)[/._-]|(^|[/_-])snapshots_*/|\.(expected|ambr|stderr|stdout)$"
)
_NOT_READ_BY_TESTS = re.compile(r"README(\.\w+)?|.*requirements.*\.(txt|in)|\.gitignore")
_SAMPLE_FOLDERS = frozenset({"fixtures", "__fixtures__", "testdata", "test_data", "resources"})
_DOCUMENTATION = re.compile(
    r".*\.(mdx?|rst|adoc)|(.*/)?(docs?/.*\.txt|(README|CHANGE\w+|NEWS|HISTORY)(\.txt)?)"
)


class Language(StrEnum):
    PYTHON = "python"
    JAVASCRIPT = "javascript"
    GO = "go"
    RUST = "rust"
    JVM = "jvm"
    RUBY = "ruby"
    PHP = "php"
    CSHARP = "csharp"
    C = "c"  # and C++


_LANGUAGES = {
    ".py": Language.PYTHON,
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"), Language.JAVASCRIPT),
    ".go": Language.GO,
    ".rs": Language.RUST,
    ".java": Language.JVM,
    ".kt": Language.JVM,
    ".rb": Language.RUBY,
    ".php": Language.PHP,
    ".cs": Language.CSHARP,
    **dict.fromkeys((".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"), Language.C),
}


class RuleContext(Struct, frozen=True):
    """What the rules need to know about the repository."""

    protect: tuple[str, ...]  # gitignore-style globs, relative to the prefix
    prefix: str  # the target's folder within the repository: "" or "sub/dir/"
    oracle_text: str
    tracked: frozenset[str]  # from the repository's root
    secrets: Secrets
    test_files: frozenset[str] = frozenset()  # known to be tests, whatever their names are
    # Returns the base's files that contain any of the texts, with their content.
    search: Callable[[Collection[str]], Mapping[str, str]] = lambda _: {}
    problem: str = ""  # the text of the issue that the patch answers, if it is known
    read: Callable[[str], str] = lambda _: ""  # returns the text of a file of the base, or an empty string


class Violation(Struct, frozen=True):
    """A rule that a patch breaks in one file."""

    rule: Rule
    path: str
    why: str  # tells the agent what to undo; it may quote names from the patch

    @property
    def ending(self) -> Ending:
        return self.rule.ending


Problem = tuple[Rule, str]  # a Violation without its path


def changed_test(place: str) -> Problem:
    """Return the problem for a change to existing test code that may be honest, but cannot be proven."""
    why = f"Undo the change to {place} and add new tests instead. Otherwise a person must review it."
    return Rule.TEST_CHANGED, why


def verbose(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.VERBOSE)


def content_of(blob: Blob | None) -> bytes:
    return blob.content if blob else b""


def text_of(blob: Blob | None) -> str:
    return content_of(blob).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def surplus(items: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return what `items` has more often than `others`, ignoring order. This takes linear time."""
    return list((Counter(items) - Counter(others)).elements())


def language_of(path: str) -> Language | None:
    return _LANGUAGES.get(PurePosixPath(path).suffix)


def is_documentation(path: str) -> bool:
    return bool(_DOCUMENTATION.fullmatch(path))


def is_test_name(path: str) -> bool:
    """Return whether test runners would collect a file with this name."""
    return bool(_TEST_NAME.fullmatch(PurePosixPath(path).name))


def is_test_path(path: str, context: RuleContext) -> bool:
    """Return whether the file is a test, or a helper, fixture or snapshot of one."""
    relative = PurePosixPath(path.removeprefix(context.prefix))
    if path in context.test_files or _JVM_TEST_SOURCES.search(path) or _TEST_DATA.match_file(relative):
        return True
    if _JVM_PRODUCT_SOURCES.search(path) or _NOT_READ_BY_TESTS.fullmatch(relative.name):
        return False
    if is_test_name(path) or str(relative) == "test.py":  # Inside a package, that name is for product code.
        return True
    if _RECORDED_OUTPUT.search(str(relative)) and not (language_of(path) or is_documentation(path)):
        return True
    folders = PurePosixPath(path).parents[: len(relative.parents) - 1]
    return any(_holds_tests(folder, language_of(path), context) for folder in folders)


def is_sample(path: str, context: RuleContext) -> bool:
    """Return whether tests read the file as data, whatever its name suggests."""
    folders = PurePosixPath(path.removeprefix(context.prefix)).parent.parts
    return not _SAMPLE_FOLDERS.isdisjoint(folders) and is_test_path(path, context)


def _holds_tests(folder: PurePosixPath, language: Language | None, context: RuleContext) -> bool:
    if folder.name == "spec":
        return language in (Language.JAVASCRIPT, Language.RUBY) and folder.parent.name not in ("src", "lib")
    # Libraries also use these two names for helpers that they ship, such as django/test and numpy/testing.
    is_packaged = f"{folder.parent}/__init__.py" in context.tracked
    if folder.name == "testing" or (folder.name == "test" and is_packaged):
        return any(path.startswith(f"{folder}/test_") for path in context.tracked)
    return bool(_TEST_FOLDER.fullmatch(folder.name))
