"""Reads the oracle's script to find out whether one failure could hide another.

An exit code says only that something failed. So a failed test can be excused only if nothing is checked
after the tests, and no earlier result is kept until then. Package scripts, make rules, tox's commands and
shell scripts are followed. Any other program counts as one step.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node

from servo_heartbeat.workflows.shell import make_recipes, parse_script

_MAX_DEPTH = 8  # of scripts and functions that call each other
_MAX_NODES = 50_000
_MAX_COMMAND_SHOWN = 80

_WRAPPER = re.compile(r"env|exec|time|nice|xvfb-run|cross-env|\w+=.*", re.DOTALL)
_CHECKS_NOTHING = re.compile(
    r"""( echo|printf|exit|return|true|false|:|set|shopt|cd|pushd|popd|export|unset|trap|source|\.|shift|umask
        | rm|mv|cp|mkdir|mktemp|touch|cat|tee|tail|head|ls|pwd|dirname|date|sleep|which|type|command\ -v
        | awk\ .*BEGIN.* | (.*\ )?(pip[\d.]*|npm|pnpm|yarn|uv|poetry|bundle)\ (install|ci|sync)
        | .*\ --version | \S+\ -c\ import\ \w+$ | codecov|coveralls
        | git\ (ls-files|rev-parse|describe) )(\ |$)""",
    re.VERBOSE | re.DOTALL,
)
_FILTER = re.compile(r"(grep|sed|awk|sort|uniq|cut|tr|tap-\w+)( |$)")
_COVERAGE_REPORT = re.compile(r"(.* )?coverage (report|xml|html|json|lcov|combine|erase)\b(?!.*--fail-under)")
_COVERAGE_SETTINGS = (".coveragerc", "pyproject.toml", "setup.cfg", "tox.ini")
_FILE_TEST = re.compile(r"(^|\s)-[defrsxLS]\s")
_LINTER = re.compile(
    r"""(\S+\ (-m|run|exec)\ |npx\ (--\S+\ )*|uvx\ )?
    ( ruff|flake8|pylint|mypy|pyright|black|isort|bandit|codespell|pre-commit|eslint|prettier|tsc|tsd|xo|biome
    | standard|stylelint|golangci-lint|gofmt|staticcheck|go\ vet|cargo\ (clippy|fmt)|shellcheck
    | rubocop )(\ |$)""",
    re.VERBOSE,
)
_RUNNER = re.compile(
    r"""(?i:py\.?test)\b(?![./-]) | \b(go|cargo)\ (\+\S+\ )?(test|nextest)\b | \bnode\ (.*\ )?--test\b
    | (?<![\w.-])(unittest|jest|vitest|_?mocha|ava|tape?|ctest|rspec|phpunit|gotestsum)(?![\w./-])""",
    re.VERBOSE,
)
_MAY_BE_RUNNER = re.compile(r"(\S+ (-m |run |exec )?)?(\S*(test|spec)|[tn]ox\b)", re.IGNORECASE)
_FAIL_FAST = re.compile(
    r" (--bail|--?failfast|--fail-fast|--stop-on-failure)\b|unittest.* -v?fv?\b|mocha.* -b\b"
)
_ALL_ARGUMENTS = re.compile(r"\$@|\$\{@(?::(\d))?\}")
_PACKAGE_SCRIPT = re.compile(r"(?:npm|pnpm|yarn) (?:(?:run|run-script|-s|--silent) )*([\w:.-]+)(?: |$)")
_LOOPS = ("for_statement", "c_style_for_statement", "while_statement")


class ScriptFacts(Struct, frozen=True):
    """What the script says about one check, or about the whole oracle."""

    runs_tests: bool = False
    hides_behind_tests: str | None = None  # why a failed test could hide another failure
    hides_behind_linter: str | None = None  # the same, for a check that runs no tests


class _Kind(Enum):
    RUNNER = auto()
    LINTER = auto()
    OTHER = auto()
    VARIABLE = auto()  # not a command: a variable is set or read


class _Step(Struct, frozen=True):
    kind: _Kind
    text: str


class _Scope(Struct):
    """The state of the shell that runs a script."""

    folder: str = ""
    arguments: Sequence[str] = ()
    depth: int = 0


def read_facts(script: str, read_file: Callable[[str], str], check: str | None) -> ScriptFacts:
    """Return the facts about a check, or with None about the whole script.

    `read_file` returns the text of a file in the project, or an empty string.
    """
    reader = _Reader(read_file)
    steps = list(reader.script(script, _Scope()) if check is None else reader.check(script, check))
    commands = [_quoted(step.text) for step in steps if step.kind is not _Kind.VARIABLE]
    return ScriptFacts(
        runs_tests=any(step.kind is _Kind.RUNNER for step in steps),
        hides_behind_tests=_why_tests_hide_failures(steps) if steps or check is None else None,
        hides_behind_linter=f"{commands[1]} runs after {commands[0]}" if len(commands) > 1 else None,
    )


def _why_tests_hide_failures(steps: list[_Step]) -> str | None:
    commands = [index for index, step in enumerate(steps) if step.kind is not _Kind.VARIABLE]
    unknown = [index for index in commands if steps[index].kind is _Kind.OTHER]
    runners = (
        [index for index in commands if steps[index].kind is _Kind.RUNNER]
        or [index for index in unknown if _MAY_BE_RUNNER.match(steps[index].text)]
        or unknown
    )
    if not runners:
        return "no command that runs the tests was recognised"
    runner = runners[0]
    if later := [index for index in commands if index > runner]:
        return f"{_quoted(steps[later[0]].text)} runs after the tests"
    if _FAIL_FAST.search(steps[runner].text):
        return f"{_quoted(steps[runner].text)} stops at the first failure"
    earlier = {step.text for step in steps[commands[0] : runner] if step.kind is _Kind.VARIABLE}
    if earlier & {step.text for step in steps[runner + 1 :]}:
        return f"the result of {_quoted(steps[commands[0]].text)} may be kept until after the tests"
    return None


class _Reader:
    """Lists the steps of a script in the order in which they run."""

    def __init__(self, read_file: Callable[[str], str]) -> None:
        self._read_file = read_file
        self._functions: dict[str, Node] = {}
        self._nodes_left = _MAX_NODES

    def script(self, text: str, scope: _Scope) -> Iterator[_Step]:
        root = parse_script(text)
        yield from self._walk(root, replace(scope, depth=scope.depth + 1))
        if root.has_error:
            yield _Step(_Kind.OTHER, "a line that could not be parsed")

    def check(self, text: str, name: str) -> Iterator[_Step]:
        """Yield the steps of `check NAME COMMAND...`, or of `check NAME` with a here-document."""
        pending = [parse_script(text)]
        while pending:
            node = pending.pop()
            if node.type == "function_definition":
                self._define(node)
            words = _words(node) if node.type == "command" else []
            if words[1:2] == [name] and words[0] in self._functions and words[0] != "need":
                yield from self._command(words[2:] or ["bash"], _Scope(), _here_document(node))
            pending += reversed(node.named_children)

    def _define(self, function: Node) -> None:
        self._functions[_text(function.named_children[0])] = function.named_children[-1]

    def _walk(self, root: Node, scope: _Scope) -> Iterator[_Step]:
        """Yield the steps under a node. A command comes after the commands in its arguments."""
        pending = [(root, False)]
        while pending:
            node, is_entered = pending.pop()
            self._nodes_left -= 1
            if self._nodes_left < 0 or scope.depth > _MAX_DEPTH:
                # Two steps, so that one of them counts as running after the tests.
                yield from [_Step(_Kind.OTHER, "a script that is too long to follow")] * 2
                return
            if is_entered:
                yield from self._leave(node, scope)
            elif node.type == "function_definition":
                self._define(node)
            else:
                pending += [(node, True), *((child, False) for child in reversed(node.named_children))]

    def _leave(self, node: Node, scope: _Scope) -> Iterator[_Step]:
        if node.type == "variable_name" or (node.type == "word" and _is_in_arithmetic(node)):
            yield _Step(_Kind.VARIABLE, _text(node))
        elif node.type in _LOOPS:
            yield _Step(_Kind.OTHER, "the next turn of a loop")
        elif node.type == "test_command" and _FILE_TEST.search(_text(node)):
            yield _Step(_Kind.OTHER, _text(node))
        elif node.type == "command":
            is_piped_to = node.prev_sibling is not None and node.prev_sibling.type in ("|", "|&")
            if not (is_piped_to and _FILTER.match(_text(node))):
                yield from self._command(_words(node), scope, _here_document(node))

    def _command(self, given: Sequence[str], scope: _Scope, stdin: str) -> Iterator[_Step]:
        words = _with_arguments(given, scope.arguments)
        while words and _WRAPPER.fullmatch(words[0]):
            del words[0]
        if not words:
            return
        text = " ".join([posixpath.basename(words[0]), *words[1:]])
        if words[0] == "cd" and len(words) > 1 and "$" not in words[1]:
            scope.folder = posixpath.join(scope.folder, words[1])
        elif words[0] in self._functions:
            yield from self._walk(self._functions[words[0]], _Scope(scope.folder, words[1:], scope.depth + 1))
        elif self._checks_nothing(text, scope):
            return
        elif inner := self._script_run_by(words, text, scope, stdin):
            yield from self.script(inner, replace(scope, arguments=words[1:]))
        elif _LINTER.match(text):
            yield _Step(_Kind.LINTER, text)
        else:
            yield _Step(_Kind.RUNNER if _RUNNER.search(text) else _Kind.OTHER, text)

    def _checks_nothing(self, text: str, scope: _Scope) -> bool:
        if text.startswith("test "):
            return not _FILE_TEST.search(text)
        if _COVERAGE_REPORT.match(text):
            return not any("fail_under" in self._file(name, scope) for name in _COVERAGE_SETTINGS)
        return bool(_CHECKS_NOTHING.match(text))

    def _script_run_by(self, words: list[str], text: str, scope: _Scope, stdin: str) -> str | None:
        """Return the shell code that a command runs, if it can be read."""
        program, *arguments = [posixpath.basename(words[0]), *words[1:]]
        operands = [word for word in arguments if not word.startswith("-") and word != "pipefail"]
        if program in ("sh", "bash"):
            if not operands:
                return stdin
            is_inline = any(re.fullmatch(r"-\w*c\w*", word) for word in arguments)
            return operands[0] if is_inline else self._file(operands[0], scope)
        if program in ("run-s", "run-p", "npm-run-all"):
            return "\n".join(f"npm run {name}" for name in operands)
        if call := _PACKAGE_SCRIPT.match(text):
            fail_fast = _FAIL_FAST.search(text)
            return None if fail_fast else package_script(self._file("package.json", scope), call[1])
        if program == "make" and "-C" not in arguments:
            return make_recipes(self._file("Makefile", scope), operands)
        if re.search(r"(^| )tox( |$)", text) and not re.search(r" -e ?(?!py|3|\$)\S", text):
            return tox_commands(self._file("tox.ini", scope))
        content = self._file(words[0], scope) if "/" in words[0] else ""
        return content if re.match(r"#!.*\b(ba)?sh\b", content) else None

    def _file(self, path: str, scope: _Scope) -> str:
        return self._read_file(posixpath.normpath(posixpath.join(scope.folder, path)))


def package_script(manifest: str, name: str) -> str | None:
    """Return a script of package.json, with those that run before and after it."""
    try:
        scripts = json.loads(manifest)["scripts"]
        return "\n".join([scripts.get(f"pre{name}", ""), scripts[name], scripts.get(f"post{name}", "")])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def tox_commands(settings: str) -> str | None:
    """Return the commands of tox's default environment, without those that only some environments run."""
    section = re.search(r"^\[testenv\]\n((?:(?!\[).*\n?)*)", settings, re.MULTILINE)
    commands = section and re.search(r"^commands *=(.*\n?(?:[ \t].*\n?)*)", section[1], re.MULTILINE)
    if not commands:
        return None
    unconditional = re.sub(r"(?m)^\s*([\w!,{}-]+:|-) .*", "", commands[1])
    return re.sub(r"\{[^{}]*\}", "_", unconditional).strip() or None  # `_` stands for {posargs} and so on


def _with_arguments(words: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """Return the words with `"$@"` and `"${@:2}"` replaced by a function's arguments."""
    expanded: list[str] = []
    for word in words:
        found = _ALL_ARGUMENTS.fullmatch(word)
        expanded += arguments[int(found[1] or 1) - 1 :] if found else [word]
    return expanded


def _here_document(command: Node) -> str:
    """Return the text of the here-document that a command reads, or an empty string."""
    statement = command.parent
    redirects = statement.children_by_field_name("redirect") if statement else []
    parts = (part for redirect in redirects for part in redirect.named_children)
    return "".join(_text(part) for part in parts if part.type == "heredoc_body")


def _is_in_arithmetic(node: Node) -> bool:
    return node.parent is not None and node.parent.type in ("postfix_expression", "binary_expression")


def _words(command: Node) -> list[str]:
    """Return the command's words, without their quotes."""
    parts = (_text(child) for child in command.named_children if not child.type.endswith("redirect"))
    return [part[1:-1] if part[:1] in "'\"" and part[:1] == part[-1:] else part for part in parts]


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _quoted(command: str) -> str:
    return f"`{' '.join(command.split())[:_MAX_COMMAND_SHOWN]}`"
