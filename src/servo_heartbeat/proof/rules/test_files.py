"""Finds the tests that have unusual names: by test results, the project's settings and their content."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace
from pathspec import GitIgnoreSpec

from servo_heartbeat.proof.rules.base import Language, RuleContext, language_of, text_of
from servo_heartbeat.proof.rules.lines import lines_of
from servo_heartbeat.proof.rules.manifests import read_settings
from servo_heartbeat.system.git import Patch

# The settings that say which files are tests, by the file that holds them.
_PYTEST = r"(tool[.:])?pytest\.(ini_options\.)?python_files"
_SETTINGS = {
    **dict.fromkeys(("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini"), _PYTEST),
    "package.json": r"jest\.testMatch|ava\.files|mocha\.spec",
    "Cargo.toml": r"test\.(.*\.)?path",
}
_ALTERNATIVES = re.compile(r"[?+*@]?\([^)]*\)|\{[^}]*\}")
# Such a pattern makes the runner look for tests in product code too.
_EVERY_FILE = re.compile(r"((src|lib)/)?(\*\*/)?\*(\.[\w*]+)?")

# Code that only a file of tests has. Rust is missing, because its tests are usually beside product code.
_DECLARATIONS = {
    Language.PYTHON: r"""^class\ \w+\([\w.]*TestCase\):(\n\ .*)*?\n\ +(async\ )?def\ test
        | ^(async\ )?def\ test\w*\(\).*(\n\ .*)*?\n\ +assert\b
        | ^class\ Test\w*:\n\ +def\ test
        | ^import\ pytest$(\n.*)*?\n(async\ )?def\ test_""",
    Language.JAVASCRIPT: r"""^(describe|test|it)\("",""",
    Language.GO: r"^func\ Test\w*\(\w+\ \*testing\.T\)",
    Language.JVM: r"^\ *@(Parameterized)?Test\b",
    Language.RUBY: r"^(RSpec\.)?describe\b.*\ do$ | ^\ *class\ .*<\ (Minitest::Test|\S*TestCase)$",
    Language.PHP: r"^\ *(final\ )?class\ \w+\ extends\ \S*TestCase\b",
    Language.CSHARP: r"^\ *\[(Fact|Theory|Test|TestCase|TestMethod)[](]",
    Language.C: r"^(TEST(_F|_P|_CASE)?|BOOST_AUTO_TEST_CASE)\(",
}
_NAME_SEPARATOR = re.compile(r"::| > ")


def declares_tests(path: str, text: str) -> bool:
    """Return whether the text defines tests in a way that a runner would collect."""
    language = language_of(path)
    if language is None or language not in _DECLARATIONS:
        return False
    if not re.search(r"(?i)test|fact|describe|it\(", text):  # This saves reading most files as lines.
        return False
    code = "\n".join(" " * line.indent + line.short_code for line in lines_of(text, language))
    return bool(re.search(_DECLARATIONS[language], code, re.VERBOSE | re.MULTILINE))


def with_declared_tests(context: RuleContext, patch: Patch) -> RuleContext:
    """Return a context in which each changed file that defines tests is a test.

    An existing file is judged by the base's version, so that a patch cannot turn product code into a test.
    """
    found = {
        change.path for change in patch if declares_tests(change.path, text_of(change.before or change.after))
    }
    return replace(context, test_files=context.test_files | found)


def configured_tests(tracked: Collection[str], prefix: str, read: Callable[[str], str]) -> frozenset[str]:
    """Return the files that the settings of the project's test runner call tests."""
    patterns = [
        pattern
        for name, key in _SETTINGS.items()
        if prefix + name in tracked
        for setting in read_settings(name, read(prefix + name)) or ()
        if re.fullmatch(key, setting.partition("=")[0])
        for pattern in _ALTERNATIVES.sub("*", setting.partition("=")[2]).split()
    ]
    globs = (pattern.removeprefix("<rootDir>/").removeprefix("./") for pattern in patterns)
    spec = GitIgnoreSpec.from_lines(
        glob for glob in globs if not (_EVERY_FILE.fullmatch(glob) or glob.startswith("!") or "\\" in glob)
    )
    inside = (path.removeprefix(prefix) for path in tracked if path.startswith(prefix))
    return frozenset(prefix + path for path in spec.match_files(inside)) if patterns else frozenset()


def collected_tests(names: Iterable[str], tracked: Collection[str]) -> frozenset[str]:
    """Return the files that the tests with these names come from.

    A name starts with a path or a dotted module, which is relative to an unknown folder. So that must be a
    tracked path, or the end of exactly one.
    """
    owners = {tuple(_possible_files(name)) for name in names}
    by_name: dict[str, list[str]] = {}
    for path in tracked if owners else ():
        by_name.setdefault(posixpath.basename(path), []).append(path)
    found = set()
    for files in owners:
        for file in files:
            same_name = by_name.get(posixpath.basename(file), ())
            paths = [path for path in same_name if f"/{path}".endswith(f"/{file}")]
            if file in paths or len(paths) == 1:
                found.add(file if file in paths else paths[0])
                break
    return frozenset(found)


def _possible_files(name: str) -> Iterator[str]:
    """Yield the files that may define the test, the likeliest first."""
    owner, *inner = _NAME_SEPARATOR.split(name.partition("[")[0])
    # Python's runners also report doctests and linters' results, under the name of a product module.
    is_python_test = bool(inner) and inner[-1].lower().startswith(("test", "check", "should", "it_"))
    if language := language_of(owner):
        if language is not Language.RUST and (is_python_test or language is not Language.PYTHON):
            yield owner.removeprefix("./")
    elif is_python_test and "/" not in owner:
        parts = owner.split(".")
        while parts:
            yield "/".join(parts) + ".py"
            if not parts.pop()[:1].isupper():  # Only the names of classes follow that of the module.
                break
