"""ESLint, with the project's own configuration."""

from collections.abc import Sequence

from msgspec import Struct

from servo_heartbeat.watchers.pack import Hit, Pack, Scan, Severity
from servo_heartbeat.watchers.shell import Shell, batches

_ERROR = 2


class _Suggestion(Struct):
    desc: str


class _Message(Struct, rename="camel"):
    message: str
    severity: int
    rule_id: str | None = None
    line: int | None = None
    fatal: bool = False
    fix: object = None
    suggestions: tuple[_Suggestion, ...] = ()


class _File(Struct, rename="camel"):
    file_path: str
    messages: list[_Message]
    suppressed_messages: tuple[_Message, ...] = ()


def _scan(shell: Shell, files: Sequence[str]) -> Scan:
    scan = Scan()
    for batch in batches(files):
        for file in shell.run(["eslint", "--format=json", *batch]).parsed(list[_File]):
            if any(it.rule_id is None and it.message.startswith("File ignored") for it in file.messages):
                continue
            path = shell.relative(file.file_path)
            scan.scanned.add(path)
            if fatal := next((it for it in file.messages if it.fatal), None):
                scan.failures[path] = fatal.message
            scan.hits += (_hit(it, path, suppressed=False) for it in file.messages)
            scan.hits += (_hit(it, path, suppressed=True) for it in file.suppressed_messages)
    return scan


def _hit(message: _Message, path: str, *, suppressed: bool) -> Hit:
    return Hit(
        rule=message.rule_id or "eslint-directive",
        message=message.message,
        path=path,
        line=message.line,
        severity=Severity.MEDIUM if message.severity == _ERROR else Severity.LOW,
        hint=next((suggestion.desc for suggestion in message.suggestions), None),
        fixable=message.fix is not None,
        suppressed=suppressed,
    )


PACK = Pack(
    program="eslint",
    domain="lint",
    guidance=(
        "Make the smallest change that satisfies the rule and keeps behaviour. "
        "Before removing an unused value, check that computing it has no side effect."
    ),
    units=(
        "*.js",
        "*.jsx",
        "*.[cm]js",
        "*.ts",
        "*.tsx",
        "*.[cm]ts",
        "*.vue",
        "*.svelte",
        "!**/node_modules/**",
    ),
    settings=(
        *("eslint.config.*", ".eslint*", "eslint-suppressions.json", "tsconfig*.json", ".gitignore"),
        *("package.json", "package-lock.json", "yarn.lock", "pnpm-lock.yaml"),
    ),
    scan=_scan,
    fix=lambda _, files: ("eslint", "--fix", *files),  # It has no option to fix one rule alone.
)
