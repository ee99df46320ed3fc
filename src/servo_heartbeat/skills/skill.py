"""What a skill says of itself, in its front matter and its manifest. The body plays no part."""

from pathlib import Path

from msgspec import Struct

from servo_heartbeat.records.routing import Port
from servo_heartbeat.skills.fields import Fields, Malformed
from servo_heartbeat.skills.scopes import known_scopes, scopes_named, scopes_of_tools

SKILL_FILE = "SKILL.md"
MANIFEST_FILE = "skill.manifest.yaml"
POLICY_FILE = "agents/openai.yaml"

_LONGEST_NAME = 128
_RIGHTS = ("security.permission_scope", "interface.side_effects")
_SAFE = ("true", "yes", "on", "1", "safe")
_IDEMPOTENT = (*_SAFE, "idempotent")
_DISTRUST = ("untrusted", "unverified", "quarantined", "blocked", "disabled", "revoked")


class Needs(Struct, frozen=True, kw_only=True):
    platforms: tuple[str, ...]
    tools: tuple[str, ...]  # commands, or tools of the agent
    variables: tuple[str, ...]
    skills: tuple[str, ...]
    incompatible_with: tuple[str, ...]
    fallback_for: tuple[str, ...]


class Execution(Struct, frozen=True, kw_only=True):
    tokens: int
    timeout_ms: int | None
    max_retries: int | None  # None where the manifest does not say
    parallel_safe: bool
    success_conditions: tuple[str, ...]


class Skill(Struct, frozen=True, kw_only=True):
    name: str
    id: str
    version: str | None
    publisher: str | None
    folder: Path
    path: str  # as a person knows it
    description: str
    triggers: tuple[str, ...]
    negative_triggers: tuple[str, ...]
    compatibility: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    scopes: tuple[str, ...]
    needs: Needs
    execution: Execution
    only_when_pinned: bool
    distrusts_itself: bool

    def answers_to(self, name: str) -> bool:
        return name in (self.name, self.id, self.folder.name)


def describe(folder: Path, path: str, size: int, front: Fields, manifest: Fields, policy: Fields) -> Skill:
    name = front.text("name") or manifest.text("identity.name") or folder.name
    if not (description := front.text("description")):
        raise Malformed("there is no description")
    if len(name) > _LONGEST_NAME:
        raise Malformed(f"the name is over {_LONGEST_NAME} characters")
    rights = (*manifest.items(*_RIGHTS), *known_scopes(manifest.within(*_RIGHTS)))
    return Skill(
        name=name,
        id=manifest.text("identity.id") or name,
        version=manifest.text("identity.version") or _either(front, "version"),
        publisher=manifest.text("identity.publisher") or _either(front, "author"),
        folder=folder,
        path=path,
        description=description,
        triggers=(
            *manifest.items("routing.capabilities", "routing.intents", "routing.positive_triggers"),
            *front.items("when_to_use", "tags", "metadata.hermes.tags", "metadata.hermes.triggers"),
        ),
        negative_triggers=manifest.items("routing.negative_triggers", "routing.anti_capabilities"),
        compatibility=front.text("compatibility"),
        inputs=manifest.ports("interface.inputs"),
        outputs=manifest.ports("interface.outputs"),
        scopes=scopes_named([*rights, *scopes_of_tools(front.items("allowed-tools"))]),
        needs=_needs(front, manifest),
        execution=_execution(manifest, size),
        only_when_pinned=bool(
            front.flag("disable-model-invocation")
            or policy.flag("policy.allow_implicit_invocation") is False
            or manifest.flag("security.requires_user_confirmation")
        ),
        distrusts_itself=manifest.text("security.trust_requirement").lower() in _DISTRUST,
    )


def _either(front: Fields, key: str) -> str | None:
    return front.text(key) or front.text(f"metadata.{key}") or None


def _needs(front: Fields, manifest: Fields) -> Needs:
    return Needs(
        platforms=manifest.items("requirements.platforms") or front.items("platforms"),
        tools=(
            *front.items("prerequisites.commands", "metadata.hermes.requires_tools"),
            *manifest.items("requirements.tools"),
        ),
        variables=(
            *front.items("prerequisites.env_vars", "required_environment_variables"),
            *manifest.items("requirements.credentials"),
        ),
        skills=manifest.items("requirements.dependencies"),
        incompatible_with=manifest.items("requirements.incompatible_with"),
        fallback_for=front.items("metadata.hermes.fallback_for_tools"),
    )


def _execution(manifest: Fields, size: int) -> Execution:
    retries = manifest.number("execution.max_retries")
    if retries is None and (idempotency := manifest.text("execution.idempotency").lower()):
        retries = int(idempotency in _IDEMPOTENT)
    return Execution(
        tokens=max(manifest.number("execution.estimated_tokens") or 0, size // 4),
        timeout_ms=manifest.number("execution.timeout_ms"),
        max_retries=retries,
        parallel_safe=manifest.text("execution.parallel_safe").lower() in _SAFE,
        success_conditions=manifest.items("evaluation.success_conditions", "evaluation.validators"),
    )
