"""The checks of GitHub, the model's key and the agent. None installs a program or calls a model."""

import shlex
import shutil

from servo_heartbeat.agents.choice import choose_agent
from servo_heartbeat.agents.keys import missing_key
from servo_heartbeat.budget.prices import why_unpriced
from servo_heartbeat.doctor.patient import Patient, Remark
from servo_heartbeat.github.access import find_access
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError
from servo_heartbeat.records.refusals import Reason, Refusal
from servo_heartbeat.records.settings import AgentKind, Environment

_KEY_OF = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY"}


def token(patient: Patient) -> Remark:
    if not (access := find_access(patient.target, patient.environment)):
        what = "No GitHub repository is known, so no CI runs and no issues are read."
        return Remark(what, "If it is on GitHub, add the `origin` remote or set GITHUB_REPOSITORY.")
    if not access.token:
        what = f"There is no token, so {access.repository} is read only if it is public, and without CI logs."
        return Remark(what, "Set GITHUB_TOKEN, or run `gh auth login`.")
    github, faults = GitHub(access), {}
    for subject, ask in (("CI runs", github.runs), ("issues", lambda: github.issue_page("per_page=1"))):
        try:
            ask()
        except GitHubError as error:
            faults[subject] = str(error)
    if faults:
        what = f"The {' and '.join(faults)} of {access.repository} cannot be read."
        return Remark(what, " ".join(dict.fromkeys(faults.values())))
    return Remark(f"It reads the CI runs and issues of {access.repository}.")


def key(patient: Patient) -> Remark:
    if keys := _keys_in(patient.environment):
        return Remark(f"Set, but not tried on the provider: {', '.join(keys)}.")
    return Remark(
        "No model key is set.", "For an agent that calls a model, set ANTHROPIC_API_KEY or OPENAI_API_KEY."
    )


def agent(patient: Patient) -> Remark:
    settings, environment = patient.config.agent, patient.environment
    if not (chosen := choose_agent(settings, environment)):
        mend = None if settings.kind is AgentKind.NONE else "Set a key, or `agent.command` in the config."
        return Remark("There is none, so findings that no free fixer mends are only listed.", mend)
    if not chosen.is_metered:
        return _command(patient)
    if (variable := _KEY_OF[chosen.name]) not in _keys_in(environment):
        raise missing_key(chosen.name, variable, variable.lower().replace("_", "-"))
    if lack := why_unpriced(chosen.model or "", patient.config.prices):
        raise Refusal(Reason.AGENT_UNAVAILABLE, lack, "No spending can be bounded without a price.")
    program = _on_path(chosen.name, environment) or "the pinned one, installed on first need"
    return Remark(f"{chosen.name} with {chosen.model}, which has a price. Its program is {program}.")


def _command(patient: Patient) -> Remark:
    argv = patient.config.agent.command
    if not (_on_path(argv[0], patient.environment) or shutil.which(patient.target / argv[0])):
        return Remark(
            f"`{argv[0]}` is not found.", "Install it, unless `setup` does, or correct `agent.command`."
        )
    if (model := patient.config.agent.model) and (lack := why_unpriced(model, patient.config.prices)):
        return Remark("The meter will refuse the command's requests.", f"Mind that {lack}.")
    return Remark(f"The command `{shlex.join(argv)}`.")


def _keys_in(environment: Environment) -> list[str]:
    providers = {"ANTHROPIC_API_KEY": environment.anthropic, "OPENAI_API_KEY": environment.openai}
    return [variable for variable, provider in providers.items() if provider.key]


def _on_path(program: str, environment: Environment) -> str | None:
    return shutil.which(program, path=environment.variables.get("PATH"))
