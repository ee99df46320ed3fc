"""Reads SARIF 2.1, and makes a pack from any command that prints it."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any
from urllib.parse import unquote

from msgspec import Struct, field

from servo_heartbeat.watchers.pack import Hit, Pack, Scan, Severity
from servo_heartbeat.watchers.shell import Printed, Shell

_LEVELS = {"error": Severity.HIGH, "warning": Severity.MEDIUM}
# The lowest CVSS score of each severity, as GitHub defines them.
_SCORES = ((9, Severity.CRITICAL), (7, Severity.HIGH), (4, Severity.MEDIUM))
_HARMLESS_KINDS = ("pass", "notApplicable", "informational")
_PARSE_ERROR_RULES = ("invalid-syntax",)  # Ruff reports a file that it cannot parse as a result.
_FILE_SCHEME = re.compile(r"^file:(//(localhost)?(?=/)|//)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\{(\d{1,3})\}")
_MAX_BASE_DEPTH = 8
_MAX_PATH_DEPTH = 64


class _SarifObject(Struct, rename="camel", gc=False):
    """The base of the SARIF objects below. They declare only the properties that are read."""


class SarifMessage(_SarifObject):
    text: str | None = None
    markdown: str | None = None
    id: str | None = None
    arguments: tuple[str, ...] | None = None


class ArtifactLocation(_SarifObject):
    uri: str | None = None
    uri_base_id: str | None = None
    index: int = -1


class Region(_SarifObject):
    start_line: int | None = None


class PhysicalLocation(_SarifObject):
    artifact_location: ArtifactLocation | None = None
    region: Region | None = None


class SarifLocation(_SarifObject):
    physical_location: PhysicalLocation | None = None


class SarifArtifact(_SarifObject):
    location: ArtifactLocation | None = None


class Configuration(_SarifObject):
    level: str | None = None


class SarifRule(_SarifObject):
    id: str | None = None
    help_uri: str | None = None
    short_description: SarifMessage | None = None
    message_strings: dict[str, SarifMessage] | None = None
    default_configuration: Configuration | None = None
    properties: dict[str, Any] | None = None


class RuleReference(_SarifObject):
    id: str | None = None
    index: int = -1


class Component(_SarifObject):
    name: str | None = None
    rules: tuple[SarifRule, ...] | None = None


class SarifTool(_SarifObject):
    driver: Component = field(default_factory=Component)
    extensions: tuple[Component, ...] | None = None


class SarifSuppression(_SarifObject):
    status: str | None = None


class SarifFix(_SarifObject):
    description: SarifMessage | None = None


class SarifResult(_SarifObject):
    message: SarifMessage = field(default_factory=SarifMessage)
    rule_id: str | None = None
    rule_index: int = -1
    rule: RuleReference | None = None
    kind: str | None = None
    level: str | None = None
    baseline_state: str | None = None
    locations: tuple[SarifLocation, ...] | None = None
    suppressions: tuple[SarifSuppression, ...] | None = None
    fixes: tuple[SarifFix, ...] | None = None


class Notification(_SarifObject):
    message: SarifMessage = field(default_factory=SarifMessage)
    level: str = "warning"
    locations: tuple[SarifLocation, ...] | None = None


class ToolInvocation(_SarifObject):
    execution_successful: bool = True
    tool_execution_notifications: tuple[Notification, ...] | None = None
    tool_configuration_notifications: tuple[Notification, ...] | None = None


class SarifRun(_SarifObject):
    tool: SarifTool = field(default_factory=SarifTool)
    results: tuple[SarifResult, ...] | None = None  # None means that the tool did not run its checks.
    invocations: tuple[ToolInvocation, ...] | None = None
    artifacts: tuple[SarifArtifact, ...] | None = None
    original_uri_base_ids: dict[str, ArtifactLocation] | None = None


class SarifLog(_SarifObject):
    runs: tuple[SarifRun, ...] | None
    version: str = "2.1.0"


def command_pack(argv: Sequence[str]) -> Pack:
    """Return a pack that runs the command on the whole project, and reads its output as SARIF."""

    def scan(shell: Shell, files: Sequence[str]) -> Scan:
        reported = read_sarif(shell.run(argv), shell)
        return Scan(reported.hits, set(files), reported.failures, reported.warnings)

    return Pack(
        program=None,
        domain="lint",
        guidance="Fix the cause that the scanner names, with the smallest change that keeps behaviour.",
        units=("*",),
        scan=scan,
        file_by_file=False,
    )


def read_sarif(printed: Printed, shell: Shell) -> Scan:
    """Return the hits and failures in a SARIF log. `scanned` stays empty, as SARIF does not list it."""
    log = printed.parsed(SarifLog)
    if not log.version.startswith("2."):
        raise printed.failure("printed a SARIF version other than 2.1")
    if not log.runs:
        raise printed.failure("printed SARIF with no run")
    scan = Scan()
    for run in log.runs:
        reader = _RunReader(run, shell)
        scan.failures |= reader.failures(printed)
        scan.warnings += reader.warnings()
        if run.results is None:
            raise printed.failure("printed a run with no `results`; a clean run must have an empty list")
        for result in run.results:
            if result.kind not in _HARMLESS_KINDS and result.baseline_state != "absent":
                scan.hits.append(reader.hit(result))
    scan.failures |= {
        hit.path: hit.message for hit in scan.hits if hit.path and hit.rule in _PARSE_ERROR_RULES
    }
    return scan


class _RunReader:
    """Reads one run of a SARIF log, and resolves its references to rules and files."""

    def __init__(self, run: SarifRun, shell: Shell) -> None:
        self._run = run
        self._shell = shell
        self._is_in_project = cache(lambda path: bool(shell.read(path)))
        components = (*(run.tool.extensions or ()), run.tool.driver)
        self._rules = {rule.id: rule for component in components for rule in component.rules or ()}

    def failures(self, printed: Printed) -> dict[str, str]:
        """Return the tool's errors and warnings by file. Raises ScanFailed if the run itself failed."""
        by_path: dict[str, str] = {}
        messages: list[str] = []
        fatal_messages: list[str] = []
        for notification in self._errors_and_warnings():
            path, _ = self._path_and_line(notification.locations)
            message = _message_text(notification.message)
            messages.append(message)
            if path:
                by_path[path] = message
            elif notification.level == "error":
                fatal_messages.append(message)
        succeeded = all(invocation.execution_successful for invocation in self._run.invocations or ())
        if fatal_messages or not succeeded:
            cause = next(iter(fatal_messages or messages), "it gives no cause")
            raise printed.failure(f"reports that it failed: {cause}")
        return by_path

    def warnings(self) -> list[str]:
        """Return the messages that have no location. Semgrep reports a syntax error in this way."""
        return [_message_text(item.message) for item in self._errors_and_warnings() if not item.locations]

    def hit(self, result: SarifResult) -> Hit:
        rule = self._rule(result)
        template = (rule.message_strings or {}).get(result.message.id or "") or rule.short_description
        path, line = self._path_and_line(result.locations)
        hints = (_message_text(fix.description) for fix in result.fixes or () if fix.description)
        return Hit(
            rule=result.rule_id or rule.id or self._run.tool.driver.name or "unnamed",
            message=_message_text(result.message, template),
            path=path,
            line=line,
            severity=_severity(result, rule),
            hint=next(hints, None),
            url=rule.help_uri,
            suppressed=any(entry.status in (None, "accepted") for entry in result.suppressions or ()),
        )

    def _errors_and_warnings(self) -> Iterator[Notification]:
        for invocation in self._run.invocations or ():
            notifications = (
                *(invocation.tool_execution_notifications or ()),
                *(invocation.tool_configuration_notifications or ()),
            )
            yield from (notification for notification in notifications if notification.level in _LEVELS)

    def _rule(self, result: SarifResult) -> SarifRule:
        reference = result.rule or RuleReference()
        if rule_id := result.rule_id or reference.id:
            return self._rules.get(rule_id) or SarifRule(rule_id)
        index = max(result.rule_index, reference.index)
        rules = self._run.tool.driver.rules or ()
        return rules[index] if 0 <= index < len(rules) else SarifRule()

    def _path_and_line(self, locations: Sequence[SarifLocation] | None) -> tuple[str | None, int | None]:
        for location in locations or ():
            physical = location.physical_location
            if physical and physical.artifact_location and (path := self._path(physical.artifact_location)):
                return path, physical.region.start_line if physical.region else None
        return None, None

    def _path(self, location: ArtifactLocation) -> str | None:
        artifacts = self._run.artifacts or ()
        if not location.uri and 0 <= location.index < len(artifacts):
            location = artifacts[location.index].location or location
        if not location.uri:
            return None
        path = _uri_to_path(location.uri)
        bases = self._run.original_uri_base_ids or {}
        for _ in range(_MAX_BASE_DEPTH):  # Bases may refer to each other in a cycle.
            if path.startswith("/") or not (base := bases.get(location.uri_base_id or "")):
                break
            with_base = f"{_uri_to_path(base.uri or '.')}/{path}"
            if self._is_outside_project(with_base):
                break  # A scanner in a container sees the project at another path.
            path, location = with_base, base
        return self._shell.relative(self._strip_foreign_root(path))

    def _strip_foreign_root(self, path: str) -> str:
        """Turn a container's `/app/src/a.py` into `src/a.py`, if the project has that file.

        At least one folder must match, because a file name alone could match by chance.
        """
        if not (path.startswith("/") and self._is_outside_project(path)):
            return path
        parts = posixpath.normpath(path).strip("/").split("/")[-_MAX_PATH_DEPTH:]
        tails = ("/".join(parts[start:]) for start in range(len(parts) - 1))
        return next(filter(self._is_in_project, tails), path)

    def _is_outside_project(self, path: str) -> bool:
        return self._shell.relative(path).startswith("/")


def _uri_to_path(uri: str) -> str:
    return unquote(_FILE_SCHEME.sub("", uri)).replace("\\", "/").replace("\0", "")


def _message_text(message: SarifMessage, template: SarifMessage | None = None) -> str:
    """Return the text of a message, with placeholders such as `{0}` filled in."""
    text = message.text or message.markdown or (template.text if template else None) or ""
    arguments = dict(enumerate(message.arguments or ()))
    return _PLACEHOLDER.sub(lambda placeholder: arguments.get(int(placeholder[1]), placeholder[0]), text)


def _severity(result: SarifResult, rule: SarifRule) -> Severity:
    """Return the severity from the rule's CVSS score, or else from the level of the result or the rule."""
    try:
        score = float((rule.properties or {})["security-severity"])
    except (KeyError, TypeError, ValueError):
        default_level = rule.default_configuration.level if rule.default_configuration else None
        level = result.level or default_level or "warning"
        return _LEVELS.get(level.lower(), Severity.LOW)
    return next((severity for lowest, severity in _SCORES if score >= lowest), Severity.LOW)
