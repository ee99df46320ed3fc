"""The refusal for an agent whose provider has no key."""

from servo_heartbeat.records.refusals import Reason, Refusal


def missing_key(agent: str, variable: str, action_input: str) -> Refusal:
    return Refusal(
        Reason.AGENT_UNAVAILABLE,
        f"the {agent} agent needs {variable}, which is not set",
        f"Set {variable}, or in a workflow the `{action_input}` input. No finding was used up.",
    )
