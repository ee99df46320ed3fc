"""Manages the skills of one attempt, round by round."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from servo_heartbeat.report import AttemptRecord, Ending
from servo_heartbeat.skills.catalog import Files
from servo_heartbeat.skills.eligibility import MAX_SKILLS_PER_ROUTE, Bounds
from servo_heartbeat.skills.locations import write_blob
from servo_heartbeat.skills.metadata import split_front_matter
from servo_heartbeat.skills.models import (
    EndState,
    Envelope,
    LoadedSkill,
    Producer,
    Provenance,
    Quality,
    Rejection,
    Route,
    SelectedSkill,
    SkillBundle,
    SkillHistory,
    SkillUsage,
    Trace,
)
from servo_heartbeat.skills.router import Router
from servo_heartbeat.skills.skill import SKILL_FILE, Skill
from servo_heartbeat.skills.topic import Topic
from servo_heartbeat.system.files import decode
from servo_heartbeat.system.git import Blob, FileMode

_MAX_SKILLS_PER_ATTEMPT = 5
_MAX_REROUTES = 1
_MAX_ROUNDS_WITHOUT_PROGRESS = 2
_MAX_FOLDER_NAME = 60
_CUT_SHORT = (Ending.BUDGET_EXHAUSTED, Ending.INTERRUPTED, Ending.ENVIRONMENT_FAULT)


class Supervisor:
    """Routes a task, gives the agent its skills in each round, and records how they were used."""

    def __init__(self, router: Router, topic: Topic, pins: Sequence[str]) -> None:
        self.routes: list[Route] = [router.route(topic, pins, Bounds())]
        self.refused: dict[str, Rejection] = {}
        self._router = router
        self._catalog = router.eligibility.catalog
        self._rounds_given: dict[str, list[int]] = {}  # by skill name
        self._round = 0
        self._rounds_without_progress = 0

    @property
    def used(self) -> list[SelectedSkill]:
        """The chosen skills that the agent had in at least one round."""
        return [selected for selected in self._chosen if selected.name in self._rounds_given]

    def next_round(self, new_folder: Path) -> SkillBundle:
        """Start a round, and write its skills into `new_folder`. Each skill's approval is checked again."""
        self._round += 1
        folder = new_folder / "heartbeat"  # An agent uses this as the prefix of the skills' names.
        loaded: list[LoadedSkill] = []
        for selected in filter(self._is_due, self._chosen):
            skill = self._catalog.skills[selected.name]
            files = self._router.eligibility.files_to_load(skill)
            if isinstance(files, Rejection):
                self.refused[selected.name] = files
            else:
                loaded.append(_load_skill(skill, selected, files, folder / "skills"))
                self._rounds_given.setdefault(selected.name, []).append(self._round)
        return SkillBundle(folder, tuple(loaded))

    def adapt(self, unmet: str | None, *, has_progressed: bool) -> None:
        """React to a failed round: reroute once, and stop giving skills after two rounds without progress.

        `unmet` is what the proof still requires, or None if the round changed no file.
        """
        if self._has_stalled:
            return
        self._rounds_without_progress = 0 if has_progressed else self._rounds_without_progress + 1
        if unmet and not self._has_stalled and len(self.routes) <= _MAX_REROUTES:
            bounds = Bounds(
                max_skills=min(MAX_SKILLS_PER_ROUTE, _MAX_SKILLS_PER_ATTEMPT - len(self._chosen)),
                absent={selected.name for selected in self._chosen} - self._rounds_given.keys(),
                used=[self._catalog.skills[selected.name] for selected in self.used],
                scopes={scope for selected in self._chosen for scope in selected.scopes},
            )
            self.routes.append(self._router.route(Topic(unmet, is_log=True), (), bounds))

    def trace(self, attempt: AttemptRecord, run_id: str) -> Trace:
        """Return the record of the finished attempt's routes and skills."""
        end_state = self._end_state(attempt)
        skills = self._catalog.skills
        tokens = (skills[name].execution.tokens * len(rounds) for name, rounds in self._rounds_given.items())
        return Trace(
            finding_id=attempt.finding_id,
            run_id=run_id,
            routes=tuple(self.routes),
            refused_on_loading=tuple(self.refused.values()),
            problems=tuple(self._catalog.problems),
            results=tuple(self._envelope(selected, attempt, end_state, run_id) for selected in self.used),
            usage=SkillUsage(attempt.rounds, float(attempt.cost_usd), sum(tokens)),
            end_state=end_state,
        )

    def history_after(
        self, attempt: AttemptRecord, history: Mapping[str, SkillHistory]
    ) -> dict[str, SkillHistory]:
        """Return the history with this attempt counted. One that was cut short does not count."""
        updated = dict(history)
        if attempt.reason in _CUT_SHORT:
            return updated
        for selected in self.used:
            old = updated.get(selected.name, SkillHistory())
            proven = old.proven + 1 if attempt.reason is Ending.PROVEN else old.proven
            updated[selected.name] = SkillHistory(old.attempts + 1, proven)
        return updated

    @property
    def _has_stalled(self) -> bool:
        return self._rounds_without_progress >= _MAX_ROUNDS_WITHOUT_PROGRESS

    @property
    def _chosen(self) -> list[SelectedSkill]:
        return [selected for route in self.routes for selected in route.selected]

    def _is_due(self, selected: SelectedSkill) -> bool:
        """Return True if the skill is to be given in this round."""
        if self._has_stalled or self._is_withheld(selected):
            return False
        times_given = len(self._rounds_given.get(selected.name, ()))
        return selected.max_retries is None or times_given <= selected.max_retries

    def _is_withheld(self, selected: SelectedSkill) -> bool:
        """Return True if the skill, or one that it depends on, was refused on loading."""
        earlier = (other for other in self._chosen if other.name in selected.after)
        return selected.name in self.refused or any(map(self._is_withheld, earlier))

    def _end_state(self, attempt: AttemptRecord) -> EndState:
        if attempt.reason is Ending.PROVEN:
            return EndState.COMPLETE
        if attempt.reason in _CUT_SHORT or self.refused:
            return EndState.BLOCKED
        if attempt.reason in (Ending.TAMPERED, Ending.REJECTED):
            return EndState.FAILED
        if any(route.gap for route in self.routes):
            return EndState.CAPABILITY_GAP
        return EndState.PARTIALLY_COMPLETE if attempt.patch else EndState.FAILED

    def _envelope(
        self, selected: SelectedSkill, attempt: AttemptRecord, end_state: EndState, run_id: str
    ) -> Envelope:
        rejection = self.refused.get(selected.name)
        return Envelope(
            producer=Producer(self._catalog.skills[selected.name].id, selected.version, run_id),
            status=end_state,
            data=attempt.summary,
            provenance=Provenance(
                attempt.base_commit, selected.digest, tuple(self._rounds_given[selected.name])
            ),
            warnings=(f"It was withdrawn: {rejection.detail}.",) if rejection else (),
            quality=Quality(attempt.reason is Ending.PROVEN, attempt.explanation),
        )


def _load_skill(skill: Skill, selected: SelectedSkill, files: Files, parent: Path) -> LoadedSkill:
    """Write a skill's files into a folder under `parent`, which must be new so that it holds no link."""
    name = re.sub(r"[^a-z0-9]+", "-", skill.name.lower())[:_MAX_FOLDER_NAME].strip("-") or "skill"
    while (parent / name).exists():
        name += "-2"
    _, body = split_front_matter(decode(files[SKILL_FILE].content))
    # Other keys are dropped. They could set hooks, tools or a model, or hide a pinned skill from the agent.
    description = json.dumps(skill.description, ensure_ascii=False)
    skill_file = Blob(FileMode.FILE, f"---\nname: {name}\ndescription: {description}\n---\n{body}".encode())
    nested_skills = tuple(path.removesuffix(SKILL_FILE) for path in files if path.endswith(f"/{SKILL_FILE}"))
    for path, blob in {**files, SKILL_FILE: skill_file}.items():
        if not path.startswith(nested_skills):  # Those were not chosen.
            write_blob(parent / name / path, blob)
    return LoadedSkill(selected, parent / name, skill.description, body)
