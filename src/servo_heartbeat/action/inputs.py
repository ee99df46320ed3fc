"""Reads the action's inputs. An empty input counts as unset, because a scheduled run passes empty ones."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from actions_toolkit import core
from msgspec import Struct

from servo_heartbeat.config import values
from servo_heartbeat.config.providers import DEFAULT_PROVIDERS, PROVIDER_KEY_INPUT, PROVIDER_KEY_VARIABLE
from servo_heartbeat.config.settings import OVERRIDES, Command, Invocation
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.state.manifest import DEFAULT_ARTIFACT_NAME

_Value = TypeVar("_Value")
_VARIABLE_BY_INPUT = {
    "github-token": "GITHUB_TOKEN",
    "repository": "GITHUB_REPOSITORY",
    **{provider.key_input: provider.key_variable for provider in DEFAULT_PROVIDERS},
    PROVIDER_KEY_INPUT: PROVIDER_KEY_VARIABLE,
}
_MAX_RETENTION_DAYS = 400  # the most that GitHub lets a repository choose
# The inputs to mask in the log.
SECRET_INPUTS = ("github-token", *(provider.key_input for provider in DEFAULT_PROVIDERS), PROVIDER_KEY_INPUT)


class Mode(StrEnum):
    """The values of the `mode` input."""

    DISCOVER = Command.DISCOVER
    DISPATCH = Command.DISPATCH
    RUN = Command.RUN
    PUBLISH = "publish"
    FLEET_PLAN = "fleet-plan"
    FLEET_REPORT = "fleet-report"


class Inputs(Struct, frozen=True, kw_only=True):
    """The action's inputs, parsed."""

    mode: Mode
    invocation: Invocation
    variables: dict[str, str]  # the environment variables that inputs replace
    restore_state: bool
    upload_artifact: bool
    artifact_name: str
    retention_days: int
    fail_on_refusal: bool
    # The error for the first invalid input. The valid inputs still control how it is reported.
    refusal: Refusal | None


def read_inputs() -> Inputs:
    """Parse every input. An invalid one takes its default, and is reported in `Inputs.refusal`."""
    refusals: list[Refusal] = []

    def read(name: str, parse: Callable[[str], _Value], default: _Value) -> _Value:
        text = read_input(name)
        try:
            return parse(text) if text else default
        except values.InvalidValue as hint:
            refusals.append(Refusal(Reason.INVALID_INPUT, f"the input {name} cannot be {text!r}", str(hint)))
            return default

    mode = read("mode", values.one_of(Mode), Mode.RUN)
    return Inputs(
        mode=mode,
        invocation=Invocation(
            command=Command(mode) if mode in (Mode.DISCOVER, Mode.DISPATCH) else Command.RUN,
            target=read("target", Path, Path()),
            overrides={name: read_input(name) for name in OVERRIDES if read_input(name)},
            finding=read_input("finding") or None,
            dry_run=read("dry-run", values.switch, default=False),
            skip=_read_ids("skip"),
            reopen=_read_ids("reopen"),
        ),
        variables={variable: read_input(name) for name, variable in _VARIABLE_BY_INPUT.items()},
        restore_state=read("restore-state", values.switch, default=True),
        upload_artifact=read("upload-artifact", values.switch, default=True),
        artifact_name=read("artifact-name", _parse_artifact_name, DEFAULT_ARTIFACT_NAME),
        retention_days=min(read("retention-days", values.count, 14), _MAX_RETENTION_DAYS),
        fail_on_refusal=read("fail-on-refusal", values.switch, default=True),
        refusal=next(iter(refusals), None),
    )


def read_input(name: str) -> str:
    return str(core.get_input(name))


def _read_ids(name: str) -> tuple[str, ...]:
    return tuple(read_input(name).replace(",", " ").split())


def _parse_artifact_name(name: str) -> str:
    """Check the name before the beat. If GitHub rejected it afterwards, paid work would be lost."""
    if set(name) & set('":<>|*?\\/\r\n'):
        raise values.InvalidValue('Give one line without any of " : < > | * ? \\ /')
    return name
