"""Gathers what an agent must know of a finding. For an issue, this is where trust is confirmed."""

from msgspec.structs import replace

from servo_heartbeat.dispatch.candidates import Candidate
from servo_heartbeat.dispatch.prompt import Brief
from servo_heartbeat.dispatch.shift import Bench, Shift
from servo_heartbeat.dispatch.triage import of_red_base
from servo_heartbeat.github.confirmation import Denied, confirm_issue
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.github.failures import ci_exhibits
from servo_heartbeat.records.findings import Exhibit, Finding, Source
from servo_heartbeat.records.lifecycle import held
from servo_heartbeat.records.patches import Mode
from servo_heartbeat.system.files import decode

_GUIDANCE_FILES = ("CLAUDE.md", "AGENTS.md")
_WORKFLOWS_SHOWN = 3


def brief_for(candidate: Candidate, bench: Bench, shift: Shift) -> Brief | None:
    """None for an issue that must not be worked on. Raises GitHubError where that cannot be told."""
    lead = candidate.lead
    brief = Brief(candidate, (), bench.before, _guidance(bench), shift.config.protect)
    if lead.source is Source.WATCHER:
        watcher = shift.watchers.get(lead.evidence.watcher or "")
        listing = Exhibit("The findings", "\n".join(map(_located, candidate.watched)))
        return replace(brief, exhibits=[listing], advice=watcher.guidance) if watcher else None
    if lead.source is not Source.ISSUE:
        return replace(brief, exhibits=_failures(lead, shift))
    if shift.github is None:
        raise GitHubError("The target's repository on GitHub is not known. Set GITHUB_REPOSITORY.")
    answer = confirm_issue(shift.github, lead, shift.config.issues)
    if isinstance(answer, Denied):
        shift.inbox.put(held(lead, answer.reason))
        shift.report.note(answer.reason, f"{lead.finding_id} was not attempted. {answer.explanation}")
        return None
    as_checked = Candidate(replace(lead, evidence_digest=answer.evidence_digest))
    return replace(brief, candidate=as_checked, exhibits=answer.exhibits)


def _located(finding: Finding) -> str:
    evidence = finding.evidence
    place = ":".join(str(part) for part in (evidence.path, evidence.line) if part)
    sketch = f"\n  A possible fix: {evidence.fix_sketch}" if evidence.fix_sketch else ""
    return f"{place} [{evidence.rule}] {finding.title}\n  {finding.detail}{sketch}".lstrip()


def _failures(lead: Finding, shift: Shift) -> list[Exhibit]:
    workflows = [it for it in of_red_base(shift.inbox.findings.values()) if it.source is Source.CI]
    exhibits = []
    for finding in sorted(workflows, key=lambda it: it.finding_id != lead.finding_id)[:_WORKFLOWS_SHOWN]:
        exhibits.append(Exhibit("A failing workflow", f"{finding.title}\n{finding.detail}"))
        exhibits += ci_exhibits(shift.github, finding) if shift.github else []
    return exhibits


def _guidance(bench: Bench) -> str | None:
    """From the base commit. Both files count, as one often just points at the other."""
    vault, prefix = bench.workshop.vault, bench.workshop.base.prefix
    paths = dict.fromkeys(folder + name for folder in ("", prefix) for name in _GUIDANCE_FILES)
    entries = [vault.entries[path] for path in paths if path in vault.entries]
    blobs = vault.blobs(entries) if entries else []
    texts = (decode(blob.content).strip() for blob in blobs if blob and blob.mode is not Mode.SYMLINK)
    return "\n\n".join(dict.fromkeys(texts)) or None
