"""Reads the inbox's lines: today's, servo's older ones, and those that a person or a crash has touched."""

import codecs
import json
import re
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from servo_heartbeat.records.findings import SCHEMA_VERSION, Evidence, Finding, Outcome, Source
from servo_heartbeat.records.lifecycle import provenance
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.system.files import decode

_DECODER = msgspec.json.Decoder(Finding)
_IS_FILE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII).fullmatch  # An id names files and a branch.
_SCHEMA_1_REASONS = {
    Source.CI: "ci_default_branch_unknown",
    Source.ISSUE: "issue_open",
    Source.COMMIT: "commit_context_only",
}
_UTF_16_STARTS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"\0{")
_PARTS: dict[str, type[Struct]] = {"evidence": Evidence, "outcome": Outcome}


class Contents(Struct):
    findings: dict[str, Finding] = field(default_factory=dict)
    damaged: dict[int, bytes] = field(default_factory=dict)  # by line number
    # Keys that this release does not know, by finding id, to be written back as they were.
    foreign_keys: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_lines(content: bytes) -> Contents:
    if content.startswith(_UTF_16_STARTS):
        content = decode(content).encode()
    contents, versions = Contents(), set[int]()
    for number, line in enumerate(content.splitlines(), start=1):
        if not line.strip():
            continue
        finding = _current(line, versions) or _irregular(line, versions, contents)
        if finding is None or not _IS_FILE_NAME(finding.finding_id):
            contents.damaged[number] = line
        elif first := contents.findings.get(finding.finding_id):
            contents.findings[finding.finding_id] = _merged(first, finding)
        else:
            contents.findings[finding.finding_id] = finding
    _check(versions)
    return contents


def _current(line: bytes, versions: set[int]) -> Finding | None:
    try:
        finding = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None
    versions.add(finding.schema_version)
    return (
        finding
        if finding.schema_version == SCHEMA_VERSION
        else replace(finding, schema_version=SCHEMA_VERSION)
    )


def _irregular(line: bytes, versions: set[int], contents: Contents) -> Finding | None:
    try:
        # The detour mends half of a surrogate pair, which servo leaves when it cuts a title.
        record = json.loads(json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace"))
        versions.add(int(record["schema_version"]))
        foreign = _take_foreign_keys(record)
        finding = msgspec.convert(_upgraded(record), Finding, strict=False)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
    if foreign:
        contents.foreign_keys[finding.finding_id] = foreign
    return finding


def _take_foreign_keys(record: dict[str, Any], kind: type[Struct] = Finding) -> dict[str, Any]:
    foreign = {key: record.pop(key) for key in list(record) if key not in kind.__struct_fields__}
    for key, part in _PARTS.items():
        if isinstance(record.get(key), dict) and (inner := _take_foreign_keys(record[key], part)):
            foreign[key] = inner
    return foreign


def _upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Fills in what schemas 1 and 2 lack."""
    source = Source(record["source"].strip().lower())
    actionable = record.get("actionable", source is Source.ISSUE)
    defaults = {
        "provenance": provenance(source),
        "attempts": 0,
        "outcome": None,
        "last_seen_at": record["discovered_at"],
        "actionable": actionable,
        "actionable_reason": _SCHEMA_1_REASONS.get(source),
        "priority": (2 if source is Source.CI else 1) if actionable else 0,
    }
    status = record["status"].strip().lower()
    return defaults | record | {"schema_version": SCHEMA_VERSION, "source": source, "status": status}


def _merged(first: Finding, last: Finding) -> Finding:
    """Where servo repeats an id, the first line has the newest evidence and the last has the lifecycle."""
    return replace(
        first,
        status=last.status,
        attempts=last.attempts,
        outcome=last.outcome,
        forgiven_attempts=last.forgiven_attempts,
        resolved_at=last.resolved_at,
    )


def _check(versions: set[int]) -> None:
    listed = " and ".join(map(str, sorted(versions)))
    if len(versions) > 1:
        raise Refusal(Reason.SCHEMA_VERSION_MIXED, f"the inbox mixes schema versions {listed}")
    if not versions <= set(range(1, SCHEMA_VERSION + 1)):
        what = f"the inbox has schema version {listed}, and this release reads 1 to {SCHEMA_VERSION}"
        raise Refusal(Reason.SCHEMA_VERSION_UNSUPPORTED, what)
