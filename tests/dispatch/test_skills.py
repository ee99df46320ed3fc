"""Skills in a complete beat, and what counts as progress between rounds."""

import json

import pytest

from servo_heartbeat.dispatch.skills import failure_key
from servo_heartbeat.proof.oracle import Verdict
from servo_heartbeat.report import OracleStatus
from tests.standins.provider import ProviderStandIn, load_skill, say, shell
from tests.support.agents import configure_agent
from tests.support.project import FIX
from tests.support.skills import DESCRIPTIONS, MIGRATION, TRANSLATION, skill_files

ORACLE = f"""#!/usr/bin/env bash
python3 -m unittest 2>/dev/null && exit 0
if grep -q halfway calc.py; then echo '{TRANSLATION}'; else echo '{MIGRATION}'; fi
exit 1
"""


def with_skills(project, *approved, oracle=ORACLE):
    for name in DESCRIPTIONS:
        project.write(skill_files(name, version="1.2"))
    project.write({"oracle.sh": oracle}).call("skills", "approve", ".", *approved or ["--all"])
    project.commit()
    return project


def trace_of(project, done):
    return json.loads((project.triage / f"traces/{done.attempt['finding_id']}.json").read_text())


@pytest.mark.e2e
def test_the_requests_of_claude_code_hold_the_chosen_skill_and_no_other(red):
    script = [load_skill("translations"), load_skill("heartbeat:migrations"), shell(FIX), say("Done.")]
    with ProviderStandIn(script) as provider:
        done = with_skills(red).run("run", env=configure_agent(red, "claude", provider))

    first, last = provider.requests[0].text, provider.requests[-1].text
    assert done.attempt["reason"] == "proven"
    assert [name for name, description in DESCRIPTIONS.items() if description in last] == ["migrations"]
    assert [name for name in DESCRIPTIONS if f"BODY-OF-{name}" in last] == ["migrations"]
    assert "BODY-OF" not in first
    assert "Unknown skill: translations" in last
    assert "Skill: migrations 1.2, because it fits" in (red.triage / "report.md").read_text()
    assert "migrations 1.2, because" in red.call("show", done.attempt["finding_id"]).stdout


@pytest.mark.integration
def test_a_failed_round_is_rerouted_from_the_base_and_nothing_is_written_through_a_planted_link(red):
    agent = f"""
        grep -E '^(# |> )' | tr '\\n' ' '; yes . | head -3000
        if grep -q halfway calc.py; then ls ../skills-*/heartbeat/skills; ls ../bait | wc -l; {FIX}; exit; fi
        echo '# halfway' >> calc.py
        old=$(echo ../skills-*) && rm -r $old && mkdir ../bait && ln -s bait $old
    """
    with_skills(red).write({".claude/skills/migrations/SKILL.md": "uncommitted", ".servo/skills.lock": ""})

    done = red.with_agent(agent).run("run")

    first, _, second = red.transcript(done).partition("=== Round 2")
    assert first.index("# Rules") < first.index("> BODY-OF-migrations") < first.index("# Evidence")
    assert (first.count("BODY-OF"), second.count("BODY-OF")) == (1, 1)
    assert done.attempt["account"].split()[-2:] == ["translations", "0"]
    assert [skill["name"] for skill in done.attempt["skills"]] == ["migrations", "translations"]
    assert "skills" not in (red.path / done.attempt["patch"]).read_text()
    trace = trace_of(red, done)
    assert (trace["end_state"], len(trace["routes"]), trace["usage"]["rounds"]) == ("complete", 2, 2)
    assert json.loads((red.triage / "skills.json").read_text())["migrations"] == {"attempts": 1, "proven": 1}


@pytest.mark.integration
def test_a_flag_pins_a_skill_whatever_the_task_until_two_rounds_make_no_progress(red):
    fewer_failures_after_one_round = (
        "#!/bin/sh\ngrep -q 'x = 1' calc.py || echo x is missing\necho wrong\nexit 1\n"
    )
    with_skills(red, oracle=fewer_failures_after_one_round)
    red.with_agent("grep -q BODY-OF && echo GIVEN; echo 'x = 1' >> calc.py", budget={"max_iterations": 4})

    done = red.run("run", "--skill", "changelog")

    assert done.attempt["skills"] == [{"name": "changelog", "version": "1.2", "why": "a maintainer named it"}]
    [result] = trace_of(red, done)["results"]
    assert (done.attempt["rounds"], result["provenance"]["rounds"]) == (4, [1, 2, 3])
    assert red.transcript(done).count("GIVEN") == 3


@pytest.mark.integration
def test_a_gap_is_a_warning_and_the_attempt_goes_on_without_the_skill(red):
    done = with_skills(red, "containers").with_agent(f"cat; {FIX}").run("run")

    assert (done.attempt["reason"], done.attempt["skills"]) == ("proven", [])
    assert "heartbeat skills approve . migrations" in done.notices["capability_gap"]
    # Publishing finds the first release's issue for a gap by this phrase.
    assert "The skill migrations cannot be used" in done.notices["capability_gap"]
    assert "BODY-OF" not in red.transcript(done)


@pytest.mark.integration
def test_a_dry_run_warns_of_a_misspelt_pin(red):
    done = with_skills(red).with_agent(FIX).run("run", "--dry-run", "--skill", "chnagelog")
    assert "Did you mean changelog?" in done.notices["capability_gap"]


@pytest.mark.integration
def test_a_repository_without_skills_has_no_gap_and_does_not_import_the_router(red):
    red.write(skill_files("migrations", root="../home/.claude/skills") | {"oracle.sh": ORACLE}).commit()

    done = red.with_agent(FIX).run("run", env={"PYTHONPROFILEIMPORTTIME": "1"})

    assert (done.attempt["reason"], "capability_gap" in done.notices) == ("proven", False)
    assert "servo_heartbeat.dispatch.skills" in done.stderr
    assert "servo_heartbeat.skills.catalog" not in done.stderr
    assert not (red.triage / "traces").exists()


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ("FAILED t.py::test_a - wrong\nfirst", "FAILED t.py::test_a - still wrong\nsecond", True),
        ("FAILED t.py::test_a - wrong", "FAILED t.py::test_b - wrong", False),
        ("lint failed after 12 ms in /tmp/a", "lint failed after 345 ms in /tmp/b", True),
        ("line 1 is too long\nline 2 is too long", "line 2 is too long", False),
    ],
    ids=["the same test", "another test", "the same output", "fewer failures"],
)
def test_two_rounds_fail_alike_if_the_same_tests_fail_or_else_the_same_lines_appear(before, after, is_same):
    first, second = (failure_key(Verdict(OracleStatus.RED, output), "") for output in (before, after))
    assert (first == second) is is_same
