"""Decides which skills may be used here, and puts the chosen ones in order with their dependencies."""

import shlex
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from servo_heartbeat.config.settings import SkillSettings
from servo_heartbeat.skills.catalog import Catalog, Files, approval_of
from servo_heartbeat.skills.metadata import Malformed
from servo_heartbeat.skills.models import (
    Approval,
    ListedSkill,
    Port,
    Rejection,
    RejectionReason,
    SelectedSkill,
    SkillListing,
)
from servo_heartbeat.skills.skill import DEFAULT_SCOPES, Skill, normalise_scopes

MAX_SKILLS_PER_ROUTE = 3

_CONFIG = ".servo/heartbeat.yml"
_THIS_PLATFORM = ("darwin", "macos", "mac", "osx") if sys.platform == "darwin" else (sys.platform, "ubuntu")
_ACCEPTED_PLATFORMS = (*_THIS_PLATFORM, "any", "all", "*", "posix", "unix")
# The tools that are built into every agent, under the names that various clients use.
_AGENT_TOOLS = (
    *("terminal", "shell", "execute_code", "filesystem", "file", "glob", "search_files"),
    *("read", "read_file", "write", "write_file", "edit", "patch"),
)
# The types of input that every attempt has: text, and a checkout.
_GENERIC_TYPES = (
    *("", "any", "string", "str", "text", "text/plain", "markdown", "text/markdown", "log", "issue", "task"),
    *("artifact/unstructured-text.v1", "path", "file", "directory", "folder", "repository", "code"),
)
_SUCCESS_CONDITION = "heartbeat's proof accepts the patch"
_ON_FAILURE = "keep the work done, and route the unmet requirement once"


class Bounds(Struct, frozen=True, kw_only=True):
    """The limits on one routing decision. For a reroute, they follow from the earlier rounds."""

    max_skills: int = MAX_SKILLS_PER_ROUTE
    absent: Collection[str] = ()  # skills that are treated as missing from the catalog
    used: Sequence[Skill] = ()  # skills that the agent had in earlier rounds
    scopes: Collection[str] | None = None  # if set, no other scope is allowed


class Eligibility:
    """Checks one skill against the config, its approval and the agent's environment (`variables`)."""

    def __init__(self, catalog: Catalog, settings: SkillSettings, variables: Mapping[str, str]) -> None:
        self.catalog = catalog
        self.settings = settings
        self._variables = variables
        self._scopes = normalise_scopes(DEFAULT_SCOPES if settings.scopes is None else settings.scopes)
        self._approval_checks: dict[str, Rejection | None] = {}

    def check(self, skill: Skill, *, is_pinned: bool = False) -> Rejection | None:
        """Return why the skill cannot be used, or None.

        Reasons that a person cannot fix come first, so that nobody is asked to approve an unusable skill.
        """
        return (
            self._check_applicable(skill, is_pinned)
            or self.check_approval(skill)
            or self._check_requirements(skill)
        )

    def check_approval(self, skill: Skill) -> Rejection | None:
        """Return why the skill is not approved, or None. It reads all its files, so the result is cached."""
        if skill.name not in self._approval_checks:
            files = self._approved_files(skill)
            self._approval_checks[skill.name] = files if isinstance(files, Rejection) else None
        return self._approval_checks[skill.name]

    def files_to_load(self, skill: Skill) -> Files | Rejection:
        """Check the requirements and the approval again, and return the files that passed the check."""
        return self._check_requirements(skill) or self._approved_files(skill)

    def _check_applicable(self, skill: Skill, is_pinned: bool) -> Rejection | None:
        name, platforms = skill.name, skill.requirements.platforms
        if any(map(skill.is_named, self.settings.exclude)):
            return Rejection(name, RejectionReason.EXCLUDED, "the config excludes it")
        if skill.is_marked_untrusted:
            return Rejection(name, RejectionReason.DISTRUSTED, "its manifest marks it as untrusted")
        if platforms and not any(platform.lower() in _ACCEPTED_PLATFORMS for platform in platforms):
            return Rejection(name, RejectionReason.PLATFORM, f"it is for {', '.join(platforms)}")
        if is_pinned:
            return None
        if skill.only_when_pinned:
            return Rejection(name, RejectionReason.OPTED_OUT, "it is used only when a person names it")
        if tool := next(filter(self._has_tool, skill.requirements.fallback_for), None):
            detail = f"it is a fallback for {tool}, which is available"
            return Rejection(name, RejectionReason.NOT_NEEDED, detail)
        return None

    def _approved_files(self, skill: Skill) -> Files | Rejection:
        name = skill.name
        hint = f"Read {skill.path}, run `heartbeat skills approve . {shlex.quote(name)}`, and commit."
        if not (approval := self.catalog.approvals.get(name)):
            return Rejection(name, RejectionReason.UNAPPROVED, "it is not approved", hint)
        try:
            files = self.catalog.files(skill)
        except Malformed as error:
            return Rejection(name, RejectionReason.UNREADABLE, str(error), f"Fix {skill.path}.")
        if changed := " and ".join(_changed_fields(approval, approval_of(skill, files))):
            detail = f"its {changed} changed since it was approved"
            return Rejection(name, RejectionReason.CHANGED, detail, hint)
        return files

    def _check_requirements(self, skill: Skill) -> Rejection | None:
        required = skill.requirements
        if scopes := ", ".join(scope for scope in skill.scopes if scope not in self._scopes):
            hint = f"To allow that, add {scopes} to `skills.scopes` in {_CONFIG}."
            return Rejection(skill.name, RejectionReason.SCOPE, f"it asks for {scopes}", hint)
        if tools := ", ".join(tool for tool in required.tools if not self._has_tool(tool)):
            hint = f"Install {tools}, for instance with `setup` in {_CONFIG}."
            return Rejection(skill.name, RejectionReason.COMMAND, f"it needs the command {tools}", hint)
        if variables := ", ".join(name for name in required.variables if name not in self._variables):
            hint = f"Set {variables}, and list it under `pass_env` in {_CONFIG}."
            return Rejection(skill.name, RejectionReason.VARIABLE, f"it needs the variable {variables}", hint)
        return None

    def _has_tool(self, tool: str) -> bool:
        if tool.lower() in _AGENT_TOOLS:
            return True
        return any(shutil.which(name, path=self._variables["PATH"]) for name in (tool, tool.lower()))


class SkillPlan:
    """The skills chosen in one routing decision. Adding a skill also adds the skills that it needs."""

    def __init__(self, eligibility: Eligibility, bounds: Bounds) -> None:
        self.skills: list[Skill] = []
        self._eligibility = eligibility
        self._bounds = bounds
        self._reasons: dict[str, str] = {}
        self._pinned: set[str] = set()

    def check(self, skill: Skill) -> Rejection | None:
        """Return why the skill or one of its dependencies cannot be used, or None."""
        chain = self._with_dependencies(skill, is_pinned=False, dependents=())
        return chain if isinstance(chain, Rejection) else None

    def add(self, skill: Skill, reason: str, *, is_pinned: bool = False) -> Rejection | None:
        """Add the skill with its dependencies. If that is not possible, add nothing and return why."""
        chain = self._with_dependencies(skill, is_pinned, dependents=())
        if isinstance(chain, Rejection):
            return chain
        by_name = {member.name: member for member in chain}
        new = [member for member in by_name.values() if member not in self.skills]
        limit = self._bounds.max_skills
        if len(self.skills) + len(new) > limit:
            return Rejection(skill.name, RejectionReason.LIMIT, f"it would make more than {limit} skills")
        for member in new:
            for other in (*self._bounds.used, *self.skills, *new):
                if _rules_out(member, other) or _rules_out(other, member):
                    detail = f"{member.name} rules out {other.name}"
                    return Rejection(skill.name, RejectionReason.INCOMPATIBLE, detail)
        self.skills += new
        self._reasons |= {member.name: f"{skill.name} needs it" for member in new}
        self._reasons[skill.name] = reason
        if is_pinned:
            self._pinned.update(by_name)
        return None

    def in_order(self) -> tuple[SelectedSkill, ...]:
        """Return the chosen skills, each after those that it depends on or takes input from."""
        ordered: list[Skill] = []
        while pending := [skill for skill in self.skills if skill not in ordered]:
            ready = (skill for skill in pending if not any(_comes_after(skill, other) for other in pending))
            # Optional inputs can form a cycle, so that none is ready. The first that was added is then next.
            ordered.append(next(ready, pending[0]))
        return tuple(self._to_selected(skill, ordered[:index]) for index, skill in enumerate(ordered))

    def _to_selected(self, skill: Skill, earlier: list[Skill]) -> SelectedSkill:
        execution = skill.execution
        max_retries = execution.max_retries
        if max_retries is None and skill.name not in self._pinned:
            max_retries = 0  # By default, only a pinned skill is given in more than one round.
        return SelectedSkill(
            name=skill.name,
            reason=self._reasons[skill.name],
            order=len(earlier) + 1,
            version=skill.version,
            digest=self._eligibility.catalog.approvals[skill.name].content,
            after=tuple(other.name for other in earlier if _comes_after(skill, other)),
            inputs=skill.inputs,
            outputs=skill.outputs,
            scopes=skill.scopes,
            timeout_ms=execution.timeout_ms,
            max_retries=max_retries,
            parallel_safe=execution.parallel_safe,
            success_conditions=(*execution.success_conditions, _SUCCESS_CONDITION),
            on_failure=_ON_FAILURE,
        )

    def _with_dependencies(
        self, skill: Skill, is_pinned: bool, dependents: tuple[str, ...]
    ) -> list[Skill] | Rejection:
        """Return the skills that this one needs, and then itself. `dependents` are those that led to it."""
        if skill.name in dependents or len(dependents) >= MAX_SKILLS_PER_ROUTE:
            detail = "the dependencies are circular, or too many"
            return Rejection(skill.name, RejectionReason.DEPENDENCY, detail)
        if rejection := self._check_bounds(skill) or self._eligibility.check(skill, is_pinned=is_pinned):
            return rejection
        chain: list[Skill] = []
        needs: list[str | Port] = [*skill.requirements.skills, *filter(_needs_a_producer, skill.inputs)]
        for need in needs:
            providers = self._satisfy(skill, need, (*dependents, skill.name))
            if isinstance(providers, Rejection):
                return providers
            chain += providers
        return [*chain, skill]

    def _satisfy(
        self, skill: Skill, need: str | Port, dependents: tuple[str, ...]
    ) -> list[Skill] | Rejection:
        """Return the skills to add for one need, which is an input or the name of another skill."""
        if isinstance(need, Port):
            reason = RejectionReason.INPUT
            missing = f"an input of the type {need.type}"
            hint = None
        else:
            reason = RejectionReason.DEPENDENCY
            missing = f"the skill {need}"
            hint = f"Add the skill {need}, and approve it."
        for provider in self._providers(skill, need):
            if provider in self._bounds.used:
                return []  # Its work is already in the checkout.
            chain = self._with_dependencies(provider, provider.name in self._pinned, dependents)
            if not isinstance(chain, Rejection):
                return chain
            missing = f"{provider.name}, but {chain.detail}"
            hint = chain.hint
        return Rejection(skill.name, reason, f"it needs {missing}", hint)

    def _providers(self, skill: Skill, need: str | Port) -> Iterator[Skill]:
        for other in (*self._bounds.used, *self.skills, *self._eligibility.catalog.skills.values()):
            provides = _produces(other, need) if isinstance(need, Port) else other.is_named(need)
            if provides and other is not skill and other.name not in self._bounds.absent:
                yield other

    def _check_bounds(self, skill: Skill) -> Rejection | None:
        if skill in self._bounds.used:
            return Rejection(skill.name, RejectionReason.USED, "this attempt has already used it")
        if (allowed := self._bounds.scopes) is None:
            return None
        if extra := ", ".join(scope for scope in skill.scopes if scope not in allowed):
            detail = f"a reroute may not widen the scopes to {extra}"
            return Rejection(skill.name, RejectionReason.SCOPE, detail)
        return None


def listing(eligibility: Eligibility, skills: Iterable[Skill]) -> SkillListing:
    """Describe each skill, with whether it is approved and whether it could be used."""
    plan = SkillPlan(eligibility, Bounds())
    listed = []
    for skill in skills:
        rejection = plan.check(skill)
        listed.append(
            ListedSkill(
                name=skill.name,
                description=skill.description,
                path=skill.path,
                version=skill.version,
                publisher=skill.publisher,
                scopes=skill.scopes,
                approved=eligibility.check_approval(skill) is None,
                eligible=rejection is None,
                rejection=rejection,
            )
        )
    return SkillListing(tuple(listed), tuple(eligibility.catalog.problems))


def _changed_fields(approved: Approval, current: Approval) -> list[str]:
    changed = [field for field, value in asdict(current).items() if getattr(approved, field) != value]
    # A release may find more scopes in the same files. The approval holds, and `skills.scopes` decides.
    return [] if changed == ["scopes"] else changed


def _needs_a_producer(port: Port) -> bool:
    return port.required and port.type.lower() not in _GENERIC_TYPES


def _produces(skill: Skill, port: Port) -> bool:
    """Return True if an output of the skill fits the input. For a generic type, the names must match too."""
    is_generic = port.type.lower() in _GENERIC_TYPES
    return any(
        output.type == port.type and (output.name == port.name or not is_generic) for output in skill.outputs
    )


def _comes_after(skill: Skill, other: Skill) -> bool:
    depends = any(map(other.is_named, skill.requirements.skills))
    return other is not skill and (depends or any(_produces(other, port) for port in skill.inputs))


def _rules_out(skill: Skill, other: Skill) -> bool:
    return other is not skill and any(map(other.is_named, skill.requirements.incompatible_with))
