"""The record of a skill that is wanted and cannot be used, with what a person can do about it."""

from collections.abc import Sequence

from servo_heartbeat.records.routing import Bar, Gap, Node, Rejection


def not_found(name: str) -> Rejection:
    return Rejection(
        name, Bar.UNKNOWN, "no skill has that name", f"Correct the pin, or add the skill {name}."
    )


def gap_of(
    outcome: str, blocked: Sequence[Rejection], selected: Sequence[Node], sources: Sequence[str]
) -> Gap | None:
    if not blocked:
        return None
    actions = [it.mend or f"Take away the pin on {it.name}." for it in blocked]
    may_look = bool(sources) and any(it.reason in (Bar.UNKNOWN, Bar.DEPENDENCY) for it in blocked)
    if may_look:
        actions.append(f"The approved sources of skills are: {', '.join(sources)}.")
    return Gap(
        requested_outcome=outcome,
        missing_capabilities=tuple(it.name for it in blocked),
        available_partial_capabilities=tuple(node.name for node in selected),
        reason=" ".join(f"The skill {it.name} cannot be used: {it.detail}." for it in blocked),
        safe_fallbacks=("Go on without it. The proof still judges the patch.",),
        skill_discovery_allowed=may_look,
        requires_user_action=True,
        actions=tuple(actions),
    )
