"""Runs `heartbeat-action` as a runner does, with no container."""

import re
from dataclasses import dataclass


@dataclass
class Step:
    code: int
    log: str
    outputs: dict
    summary: str

    def annotations(self, kind):
        return re.findall(rf"^::{kind}::(.*)", self.log, re.MULTILINE)


def run_step(project, inputs=None, env=None):
    outputs, summary = project.home / "outputs", project.home / "summary"
    for file in (outputs, summary):
        file.write_text("")
    variables = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_RUN_ID": "4242",
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_STEP_SUMMARY": str(summary),
        **{f"INPUT_{name.upper()}": value for name, value in (inputs or {}).items()},
    }
    done = project.call(program="heartbeat-action", env=variables | (env or {}))
    values = re.findall(r"^([\w-]+)<<(\S+)\n(.*?)\n\2$", outputs.read_text(), re.MULTILINE | re.DOTALL)
    return Step(done.code, done.stdout, {name: value for name, _, value in values}, summary.read_text())
