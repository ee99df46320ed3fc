"""Reads the script of a CI step, and says what each of its statements is for."""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

from servo_heartbeat.workflows.tools import COREPACK_ENABLE

_WRAPPER = re.compile(
    r"(?:(?:sudo|env|time|exec|timeout \S+)(?: -\S+| \w+=\S*)* )*(?:python[\d.]* (?:-\w )*-\w*m )?"
)
_SHELL_STATE = re.compile(r"(cd|pushd|popd|set|shopt|source|\.|unset|ulimit|eval)( |$)")
_INFORMATION = re.compile(
    r"""(echo|printf|ls|cat|env|printenv|which|whoami|pwd|uname|true|sleep|date|df|du|nproc|tree|tr|cut|tee
      |head|tail|sort|sha\d+sum(?!.*\ --?c)|jq(?!.*\ --?e)|awk|sed(?!\ -i)|command\ -v)(\ .*)?
    | \S+\ (--?version|version|--info)(\ --verbose|\ --version)? | uvx\ \S+\ --version.*
    | (python[\d.]*|pip[\d.]*|uv|poetry|node|npm|pnpm|yarn|bun|deno|ruby|gem|bundle|php|composer|perl
      |g?cc|g\+\+|clang\S*|mvnw?|gradlew?|rustc|cargo)\ -[vV]+  # For a test runner, this means verbose.
    | (uv\ )?pip[\d.]*\ (list|freeze|show|cache|debug).* | (npm|pnpm|yarn)\ (ls|list|why|info|config\ get).*
    | (pnpm\ store|yarn\ cache|go\ env|uv\ (tree|cache|python)|poetry\ (show|env\ info)|rustup\ show).*
    | git\ (log|show|branch|rev-parse|describe|fetch).* | python[\d.]*\ -c\ .?import\ \w+;\ ?print\(.*
    | (codecov|coveralls|bash\ <\(curl.*codecov).* | corepack\ --?v.*""",
    re.VERBOSE | re.DOTALL,
)
_SYSTEM = re.compile(
    r"(apt|apt-get|add-apt-repository|snap|systemctl|service|locale-gen|update-locale|rustup)( |$)"
)
_INSTALL = re.compile(
    r"""( (uv\ )?pip[\d.]*\ (-\S+\ )*(install|uninstall|sync|config) | pip-sync
    | pipx\ (install|inject|ensurepath)
    | uv\ (sync|venv|tool\ (install|update-shell)) | venv | virtualenv | ensurepip
    | (poetry|pdm|pipenv|flit|hatch|rye|pixi)\ (install|sync|config|env|self|use|venv)
    | python[\d.]*\ setup\.py\ (develop|install) | .*\ (--notest|--install-only)
    | (pre-commit|prek)\ install\S*
    | (npm|pnpm|bun)\ (-\S+\ )*(ci|i|install|clean-install|add|config|set|uninstall|rm|rebuild|link)
    | yarn(\ -\S+)*($|\ (install|add|set|config)) | corepack\ (enable|prepare|install|use)
    | go\ (mod\ download|install|get) | cargo\ (fetch|b?install) | bundle\ (install|config) | gem\ install
    | composer\ (install|update|require) | dotnet\ (tool\ )?restore | cpanm | .*playwright\ install
    | git\ config | (make|just)\ (install\S*|deps|init|setup|bootstrap|develop|venv)
      (?!.*\ (test|check|lint))
    | (install|bootstrap|setup)([_-]\w+)?(\.sh)?$
    )(\ |$)""",
    re.VERBOSE,
)
_BUILT_PACKAGE = re.compile(r"dist/|\.(whl|tgz|tar\.gz)\b")
_CHECK_PROGRAM = re.compile(
    r"""(?<![\w./-])(pytest|unittest|tox|nox|pre-commit|prek|ruff|mypy|pyright|flake8|pylint|black|coverage|jest
    |vitest|mocha|eslint|prettier|tsc|ctest|rspec|phpunit|clippy|tests?|lint|check|verify|build)(?![\w./-])""",
    re.VERBOSE,
)
_PACKAGE_SCRIPT_CALL = re.compile(r"\b(?:npm|pnpm|yarn|bun) (?:run(?:-script)? )?(?:-\S+ )*([\w:.-]+)")
_PACKAGE_SCRIPT_NAME = re.compile(r"\b(?:npm|pnpm|yarn|bun) (?:run |exec )?(\w[\w:.-]*)")
_TEST_WORD = re.compile(
    r"(?!^test\ -)test|\b(r?spec|tox|nox|mocha|jest|ava|tap|prove|phpunit|verify|make\ check)\b"
)
_TEST_RUNNER = re.compile(r"(pytest|unittest|tox|nox|ctest|\S+ (run )?(test|check))( |$)")
_REWRITES = re.compile(
    r""".*(\ --(fix|write)\b|[:-]fix\b|fmt\ .*-w\b)
    | (?!.*\ --(check|diff))(.*\ )?(ruff\ format|cargo\ fmt|go\ fmt|black|isort)(\ |$)""",
    re.VERBOSE,
)
_SHOWS_REWRITES = re.compile(r"git (--no-pager )?(diff|status)")

_PUBLISHING_COMMAND = re.compile(
    r"""\b( git\ (-\S+\ \S+\ )*(push|commit) | twine\ upload
    | (npm|pnpm|yarn|bun|cargo|poetry|uv|flit|hatch|pdm|lerna|changeset|jsr|deno|vsce)\ (-\S+\ )*publish
    | (mvnw?|gradlew?)\ (\S+\ )*(deploy\b|release:|publish(?!\w*ToMavenLocal)) | goreleaser\ release
    | gh-deploy | gh-pages\ - | ghp-import | aws\ s3\ (cp|sync)
    | (docker|podman|gem|nuget|helm)\ (push|login) | gh\ (release|pr|issue|api|workflow) | semantic-release
    | curl\ .*(-X\ ?(POST|PUT|PATCH|DELETE)|\ -[dFT]\ |--(data|form|upload-file)) )
    | \ --(publish|push)(\s|$)""",
    re.VERBOSE,
)
_REMOTE_PROGRAM = re.compile(
    r"(gh|aws|gcloud|gsutil|az|kubectl|ssh|scp|rsync|vercel|netlify|wrangler|flyctl) "
)
_PUBLISHING_WORD = re.compile(
    r"(^|[:_.-])(publish|deploy|(release|upload|push)($|[:_.-]))|[a-z](Publish|Deploy|Upload|Push)(?![a-z])"
)
_NOT_A_GOAL = re.compile(
    r" (--(profile|preset|config\w*|buildtype|hook-stage|features|group|extra)|-[ck]) \S+"
)
_TEST_PATH = re.compile(r"(^|[/_.-])(tests?|spec)([/_.-]|$)")

# A runner lets a step write anywhere and download interpreters. In the sandbox, tools go in the workspace.
_ADAPTATIONS = (
    (r"\bnpm (install-ci-test|cit)\b", "npm ci && npm test"),
    (r"\bnpm (install-test|it)\b", "npm install && npm test"),
    (r"\b(?:sudo )?(npm (?:i|install)\b(?=[^\n&;|]* (?:-\w?g\w?|--global)\b))", r"\1 --prefix ~/.local"),
    (r"\bcorepack enable\b", COREPACK_ENABLE),
    (r"(\bpip[\d.]* install\b[^\n&;|]*?) --(?:user|system)(?![\w-])", r"\1"),
    (r"\bsudo (?:-H )?(?=(?:python[\d.]* -m )?pip)", ""),
    (r" --python-preference[ =]only-managed| --managed-python\b", ""),
    (r"(\buv (?:tool install|build)\b[^\n&;|]*?) (?:--python|-p)[ =]\S+", r"\1"),  # Any Python will do.
    (r" --skip-pkg-install\b", ""),  # With it, tox would test the copy that `setup` made of the base.
)
_WARM_UPS = (
    (re.compile(r"((?:.* )?tox(?: run| r)?(?: (?!-- )\S+)*?)(?: --(?: .*)?)?"), r"\1 --notest"),
    (re.compile(r"((?:.* )?(?:pre-commit|prek)) run\b.*"), r"\1 install-hooks"),
    (re.compile(r"(uv run(?: \S+)*?) (?:pytest|python|coverage|mypy|pyright|ruff|ty)(?: .*)?"), r"\1 true"),
)


class Purpose(Enum):
    """What a statement is for. If its commands differ in this, the one that is lowest in this list wins."""

    INFORMATION = auto()  # It only prints, or uploads coverage.
    SHELL_STATE = auto()  # It changes the folder or a variable for the statements after it.
    INSTALL = auto()
    WORK = auto()  # anything else: it builds or checks
    SYSTEM = auto()  # It changes the machine.


class Statement(Struct, frozen=True):
    """One line of a script, or one part of a line that is joined with `&&`."""

    text: str
    purpose: Purpose
    commands: tuple[str, ...]  # each as `program arguments`, without quotes and without wrappers such as sudo
    is_simple: bool  # whether it is one command that needs no shell around it


def is_supported(interpreter: str) -> bool:
    """Return whether a step with this `shell` can be written for bash."""
    return bool(re.fullmatch(r"|(\S*/)?(bash|sh|python3?)( .*)?", interpreter))


def has_pipefail(interpreter: str) -> bool:
    return interpreter == "bash" or "pipefail" in interpreter


def to_bash(script: str, interpreter: str) -> str:
    """Return a step's script for bash, with the changes that it needs to run in the sandbox."""
    if interpreter.startswith("python"):
        return f"python - <<'END_OF_PYTHON'\n{script.rstrip()}\nEND_OF_PYTHON"
    for pattern, replacement in _ADAPTATIONS:
        script = re.sub(pattern, replacement, script)
    return script if re.search(r"\bwait\b", script) else _with_silent_background_commands(script)


def without_comments(script: str) -> str:
    return re.sub(r"(?m)(^|[ \t])#.*", "", script)


def mentions(text: str, word: str) -> bool:
    """Return whether the text has the word, and not only as part of a longer name such as `word-cli`."""
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))


def called_package_scripts(script: str) -> list[str]:
    """Return the names of the scripts of package.json that a script may run."""
    return _PACKAGE_SCRIPT_CALL.findall(script)


def writes_for_later_steps(script: str) -> bool:
    return bool(re.search(r"GITHUB_(ENV|OUTPUT|PATH)\b|::set-output ", script))


def statements(script: str) -> list[Statement]:
    """Split a script at its lines and at `&&`, except after a condition such as `[ -f x ]`."""
    root = parse_script(script)
    if root.has_error or any(child.type == "&" for child in root.children):  # It cannot be taken apart.
        return [_statement(root)]
    nodes = [node for node in reversed(root.named_children) if node.type != "comment"]
    found = []
    while nodes:
        node = nodes.pop()
        if node.type == "list" and node.children[1].type == "&&" and not _is_test(node.children[0]):
            nodes += [node.children[-1], node.children[0]]
        else:
            found.append(_statement(node))
    return found


def system_commands(statement: Statement) -> list[str]:
    """Return the commands of a statement that install system packages or start services, for a workflow."""
    commands = (command for command in statement.commands if _SYSTEM.match(command))
    plain = (command for command in commands if re.fullmatch(r"[\w .,:=/@+-]+", command))
    return [command if command.startswith("rustup") else f"sudo {command}" for command in plain]


def publishes(command: str) -> bool:
    """Return whether a command may publish, deploy or push, judged by its program and its goals."""
    names_packages = _INSTALL.match(command) and not command.startswith(("make ", "just "))
    if _INFORMATION.fullmatch(command) or names_packages:
        return False
    words = _NOT_A_GOAL.sub("", command).split()
    goals = (posixpath.basename(word) for word in words if word[0] != "-" and not _TEST_PATH.search(word))
    is_named_so = any(map(_PUBLISHING_WORD.search, goals))
    return is_named_so or bool(_REMOTE_PROGRAM.match(command)) or text_publishes(command)


def text_publishes(text: str) -> bool:
    """Return whether a script of any language holds a command that is sure to publish or push."""
    return bool(_PUBLISHING_COMMAND.search(text))


def make_recipes(makefile: str, goals: list[str]) -> str | None:
    """Return the goals' recipes as shell code, with a call of make for each prerequisite that has a rule."""
    found = re.findall(r"^([\w./ -]+):(?![:=])([^#\n]*).*\n((?:\t.*\n?)*)", makefile, re.MULTILINE)
    rules = {name: (needs, recipe) for names, needs, recipe in found for name in names.split()}
    lines = []
    for needs, recipe in (rules[goal] for goal in goals if goal in rules):
        lines += [f"make {goal}" for goal in needs.split() if goal in rules]
        lines.append(re.sub(r"(?m)^\t[@+-]*", "", recipe).replace("$(MAKE)", "make"))
    return re.sub(r"(?<!\$)\$\(([^()]*)\)", r"${\1}", "\n".join(lines)).replace("$$", "$") or None


def only_rewrites(command: str, job_text: str) -> bool:
    """Return whether a command formats or fixes files, in a job that never looks at the difference."""
    return bool(_REWRITES.match(command)) and not _SHOWS_REWRITES.search(job_text)


def check_program(script: str) -> str:
    """Return the package script that a script runs, or else its first well-known check, if any."""
    found = _PACKAGE_SCRIPT_NAME.search(script) or _CHECK_PROGRAM.search(script)
    return found[1] if found else ""


def may_run_tests(statement: Statement) -> bool:
    """Return whether a command of the statement looks like a test run."""
    return statement.purpose is Purpose.WORK and any(map(_TEST_WORD.search, statement.commands))


def tests_as_root(statement: Statement) -> bool:
    """Return whether a statement that changes the machine, or uses sudo, also runs a test runner."""
    return statement.purpose is Purpose.SYSTEM and any(map(_TEST_RUNNER.match, statement.commands))


def warm_up(script: str) -> str | None:
    """Return a command that only downloads what the script's one command would download on its first run."""
    if [statement.is_simple for statement in statements(script)] == [True]:
        for pattern, replacement in _WARM_UPS:
            if found := pattern.fullmatch(script):
                return found.expand(replacement)
    return None


def parse_script(script: str) -> Node:
    return Parser(Language(tree_sitter_bash.language())).parse(script.encode(errors="replace")).root_node


def _with_silent_background_commands(script: str) -> str:
    """Discard the output of commands such as `server &`. The oracle would wait for its end forever."""
    code = script.encode()
    for node in reversed(parse_script(script).children):
        if node.type == "&" and (command := node.prev_named_sibling):
            start, end = command.start_byte, command.end_byte
            if command.type == "command":  # without braces, so that `$!` is still its own process
                code = b"%s >/dev/null 2>&1%s" % (code[:end], code[end:])
            elif command.type != "redirected_statement" or not re.search(r"[2&]>", _text(command)):
                code = b"%s{ %s; } >/dev/null 2>&1%s" % (code[:start], code[start:end], code[end:])
    return code.decode()


def _statement(node: Node) -> Statement:
    parts = list(_descendants(node))
    command_nodes = [part for part in parts if part.type == "command"]
    purposes = [_purpose(part) for part in command_nodes]
    assigns = any(part.type == "declaration_command" or _is_bare_assignment(part) for part in parts)
    if assigns or writes_for_later_steps(_text(node)):
        # A command whose output only fills a variable is not a check.
        outer = (_purpose(part) for part in command_nodes if not _is_substituted(part))
        purposes = [Purpose.SHELL_STATE, *outer]
    if _is_test(node) or node.type == "function_definition" or _writes_file(parts):
        purposes.append(Purpose.WORK)
    is_simple = node.type == "command" and not any("expansion" in part.type for part in parts)
    return Statement(
        _text(node).strip(),
        max(purposes, key=lambda purpose: purpose.value, default=Purpose.INFORMATION),
        tuple(map(_plain_command, command_nodes)),
        is_simple and len(command_nodes) == 1 and "\n" not in _text(node),
    )


def _purpose(node: Node) -> Purpose:
    command = _plain_command(node)
    if _text(node).startswith("sudo "):
        return Purpose.SYSTEM
    if _INFORMATION.fullmatch(command):
        return Purpose.INFORMATION
    if _SYSTEM.match(command):
        return Purpose.SYSTEM
    if _SHELL_STATE.match(command):
        return Purpose.SHELL_STATE
    if _INSTALL.match(command) and not _BUILT_PACKAGE.search(command):
        return Purpose.INSTALL
    return Purpose.WORK


def _plain_command(node: Node) -> str:
    parts = (child for child in node.named_children if child.type != "variable_assignment")
    program, _, arguments = " ".join(_text(part).strip("\"'") for part in parts).partition(" ")
    command = f"{posixpath.basename(program)} {arguments}".strip()
    return _WRAPPER.sub("", command, count=1)


def _is_test(node: Node) -> bool:
    """Return whether the node is a condition such as `[ -f x ]`, which guards what follows it."""
    return node.type in ("test_command", "negated_command") or _text(node).startswith(
        ("test ", "[ ", "command -v", "which ", "grep ")
    )


def _is_bare_assignment(node: Node) -> bool:
    return node.type == "variable_assignment" and node.parent is not None and node.parent.type != "command"


def _is_substituted(node: Node) -> bool:
    ancestor = node.parent
    while ancestor and ancestor.type != "command_substitution":
        ancestor = ancestor.parent
    return ancestor is not None


def _writes_file(parts: list[Node]) -> bool:
    redirects = (_text(part) for part in parts if part.type == "file_redirect")
    return any(">" in text and not re.search(r"GITHUB_|/dev/|>&", text) for text in redirects)


def _descendants(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending += reversed(current.named_children)


def _text(node: Node) -> str:
    return (node.text or b"").decode()
