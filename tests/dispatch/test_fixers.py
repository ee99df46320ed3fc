"""Watchers' findings in dispatch, with the real ruff."""

import pytest

from tests.standins.provider import ProviderStandIn
from tests.support.project import CALCULATOR, FIX, FIXED, Project

pytestmark = pytest.mark.integration


IMPORTS = "".join(f"import module_{number}\n" for number in range(30))
UNUSED = {f"unused_{number}.py": IMPORTS for number in range(10)}
UNDEFINED = {"typo.py": "def hello():\n    return greting\n"}
FIX_TYPO = "sed -i 's/greting/\"hello\"/' typo.py"


@pytest.fixture
def watched(tmp_path):
    def make(files, watcher=None, **config):
        project = Project(tmp_path / "project")
        project.write(CALCULATOR | {"calc.py": FIXED, "ruff.toml": 'lint.select = ["F"]\n'} | files)
        project.configure(watchers={"lint": {"pack": "ruff", **(watcher or {})}}, **config).commit()
        return project

    return make


def statuses(project):
    return sorted(finding["status"] for finding in project.findings("watcher"))


def status_and_paid_attempts(project):
    finding = project.finding("watcher")
    return finding["status"], finding["attempts"] - finding.get("forgiven_attempts", 0)


def test_three_hundred_findings_of_one_rule_are_one_free_patch_before_any_model(watched):
    project = watched(UNUSED, agent={"kind": "claude"})

    with ProviderStandIn([]) as provider:
        done = project.run("run", env=provider.environment())

    assert (done.attempt["status"], done.attempt["findings"], done.json["spent_usd"]) == ("passed", 300, 0)
    assert (statuses(project), provider.requests) == (["passed"] * 300, [])
    assert (project.triage / "report.md").read_text().count("git apply") == 1
    assert project.run("run").json["attempts"] == []

    project.git("apply", done.attempt["patch"])
    project.commit()
    assert (project.run("run").json["attempts"], statuses(project)) == ([], ["resolved"] * 300)


@pytest.mark.parametrize(
    ("work", "needs_review", "expected"),
    [(FIX_TYPO, True, ["open", "tried"]), ("true", False, ["tried", "tried"])],
)
def test_a_patch_is_left_to_a_review_only_for_the_findings_that_it_fixes(
    watched, work, needs_review, expected
):
    project = watched(UNDEFINED | {"other.py": "print(missing)\n"})
    change_test = "sed -i 's/(2, 3), 5/(2, 4), 6/' test_calc.py"
    declare = """echo '{"outcome": "changed_tests"}' > $HEARTBEAT_RESULT"""
    project.with_agent(f"{work}; {change_test}; {declare}", watchers={"lint": {"pack": "ruff"}})

    done = project.run("run", "--max-iterations=1")

    assert (done.attempt["needs_review"], statuses(project)) == (needs_review, expected)


def test_a_groups_patch_is_proven_again_or_made_again_and_skipping_its_lead_skips_all(watched):
    project = watched({"one.py": "import os\n", "two.py": "import sys\nimport re\n"})
    project.run("run")
    project.commit()
    assert (project.run("run").json["attempts"], statuses(project)) == ([], ["passed"] * 3)

    project.write({"one.py": ""}).commit()
    attempt = project.run("run").attempt

    assert statuses(project) == ["passed", "passed", "resolved"]
    assert project.git("apply", "--numstat", attempt["patch"]) == "0\t2\ttwo.py"
    for finding in project.findings("watcher"):
        if finding["status"] == "passed":
            assert "-import sys" in project.run("show", finding["finding_id"]).json["diff"]

    project.run("skip", attempt["finding_id"])
    assert statuses(project) == ["resolved", "skipped", "skipped"]


def test_on_a_red_base_the_fixer_goes_first(watched):
    oracle = "#!/bin/sh\nruff check\n"
    project = watched({"one.py": "import os\n", "oracle.sh": oracle}, agent={"command": "touch agent-ran"})

    attempt = project.run("run").attempt

    assert (attempt["source"], attempt["status"], attempt["agent"]) == ("oracle", "passed", "the free fixer")
    assert statuses(project) == ["passed"]


def test_if_the_fixer_does_not_fix_a_red_base_the_agent_starts_from_the_base(watched):
    project = watched({"one.py": "import os\n", "calc.py": CALCULATOR["calc.py"]}, agent={"command": FIX})

    attempt = project.run("run").attempt

    assert (attempt["status"], attempt["agent"], statuses(project)) == ("passed", "command", ["open"])
    assert project.git("apply", "--numstat", attempt["patch"]) == "1\t1\tcalc.py"


@pytest.mark.parametrize("fix", ["sed -i 's/$/  # noqa/' one.py", "true"])
def test_a_fixer_that_fails_uses_up_nothing_and_is_not_run_again(watched, fix):
    project = watched({"one.py": "import os\n"}, {"fix": fix})

    first, second = project.run("run"), project.run("run")

    assert status_and_paid_attempts(project) == ("open", 0)
    assert ["Running the free fixer" in done.stderr for done in (first, second)] == [True, False]
    assert "no_agent" in second.notices


def test_an_agents_patch_needs_a_clean_rescan(watched):
    project = watched(UNDEFINED, agent={"command": f"{FIX_TYPO}; echo 'import os' >> typo.py"})

    attempt = project.run("run", "--max-iterations=1").attempt

    assert (attempt["status"], "new findings: `F401" in attempt["explanation"]) == ("tried", True)


def test_what_no_fixer_can_fix_goes_to_the_agent_as_data_and_what_it_leaves_stays_open(watched):
    project = watched(UNDEFINED | {"also.py": "print(nothing)\n"}, agent={"command": f"cat; {FIX_TYPO}"})

    done = project.run("run")

    attempt = done.attempt
    assert (attempt["status"], attempt["agent"]) == ("passed", "command")
    assert "typo.py:2 [F821]" in project.transcript(done).partition("BEGIN UNTRUSTED DATA")[2]
    by_path = {finding["evidence"]["path"]: finding for finding in project.findings("watcher")}
    assert (attempt["finding_id"], attempt["findings"]) == (by_path["typo.py"]["finding_id"], 1)
    assert (by_path["also.py"]["status"], by_path["also.py"]["attempts"]) == ("open", 1)


def test_a_configured_fixer_makes_one_patch_for_all_rules_and_is_tried_again_once_it_changes(watched):
    files = {"one.py": "import os\n", "two.py": "x = f''\n", "autofix.sh": "#!/bin/sh\nexit 1\n"}
    project = watched(files | UNDEFINED, {"fix": "./autofix.sh"})
    assert project.run("run").stderr.count("Running the free fixer") == 1

    project.write({"autofix.sh": "#!/bin/sh\nruff check --no-cache --fix\n"}).with_agent(
        FIX_TYPO, watchers={"lint": {"pack": "ruff", "fix": "./autofix.sh"}}
    ).commit()
    attempts = project.run("run").json["attempts"]

    assert [(attempt["agent"], attempt["findings"]) for attempt in attempts] == [
        ("the free fixer", 2),
        ("command", 1),
    ]
    assert statuses(project) == ["passed"] * 3


def test_a_fix_that_breaks_the_oracle_uses_up_nothing_and_the_next_beat_prepares_no_checkout(watched):
    needs_the_import = "#!/bin/sh\npython3 -c 'from one import os'\n"
    project = watched({"one.py": "import os\n", "oracle.sh": needs_the_import}, setup="true")

    first, second = project.run("run"), project.run("run")

    assert ["Running setup" in done.stderr for done in (first, second)] == [True, False]
    assert status_and_paid_attempts(project) == ("open", 0)


def test_a_free_fix_offers_what_is_proven_and_no_agent_is_paid_for_a_test(watched):
    files = {
        "ruff.toml": 'lint.select = ["UP018", "F821"]\n',
        "one.py": "x = str('a')\ny = str('b')\n",
        "two.py": "z = str('c')\n",
        "test_more.py": "def test_it():\n    assert str('a') > ''\n\n\ndef unused():\n    return missing\n",
        "needed.py": "w = str('d')\n",
        "oracle.sh": "#!/bin/sh\ngrep -q str *ded.py || { echo needed.py is wrong; exit 1; }\n",
    }
    project = watched(files, agent={"command": "true"})

    attempt = project.run("run").attempt

    assert (attempt["status"], attempt["title"]) == ("passed", "lint UP018: 3 findings in 2 files")
    assert "leaves out `test_more.py`: A change to a test" in attempt["explanation"]
    assert "leaves out `needed.py`: That change makes the oracle fail." in attempt["explanation"]
    left = {
        (finding["evidence"]["path"], finding["actionable_reason"])
        for finding in project.findings("watcher")
        if finding["status"] == "open"
    }
    assert left == {
        ("needed.py", "watcher_finding"),
        ("test_more.py", "fix_changes_tests"),
        ("test_more.py", "fix_is_in_the_judge"),
    }
    assert "agent's" not in (project.triage / "report.md").read_text()


def test_a_free_fix_is_completed_and_formatted_spares_a_skip_and_names_its_conflicts(watched):
    header = "from typing import Optional\n\n\n"
    long = "def function(first_parameter: Optional[int], second_parameter: Optional[int]): ...\n"
    wrapped = "def function(\n    first_parameter: Optional[int], second_parameter: Optional[int]\n): ...\n"
    files = {
        "ruff.toml": 'line-length = 80\ntarget-version = "py310"\nlint.select = ["UP045", "F401", "F541"]\n',
        "formatted.py": header + wrapped,
        "loose.py": f"{header}a: Optional[int] = 1\nb: Optional[str] = f'b'\n",
    }
    project = watched(files, {"ignore": "F401"})
    project.run("discover")
    [to_skip] = (item for item in project.findings("watcher") if item["evidence"]["line"] == 4)
    project.run("skip", to_skip["finding_id"])

    attempts = {attempt["title"][:4]: attempt for attempt in project.run("run").json["attempts"]}

    optional, f_string = attempts["lint"], attempts["F541"]
    assert (optional["conflicts_with"], f_string["conflicts_with"]) == (
        [f_string["finding_id"]],
        [optional["finding_id"]],
    )
    project.run("discover")
    summary = (project.triage / "report.md").read_text()
    assert all(text in summary for text in ("With 2 other findings.", "Each patch was proven alone."))
    project.git("apply", optional["patch"])
    assert (project.path / "formatted.py").read_text() == long.replace("Optional[int]", "int | None")
    assert (project.path / "loose.py").read_text() == f"{header}a: Optional[int] = 1\nb: str | None = f'b'\n"


def test_a_skipped_rule_does_not_keep_another_rule_from_being_fixed_on_its_lines(watched):
    project = watched({"ruff.toml": 'lint.select = ["F541", "Q000"]\n', "one.py": "x = f'a'\n"})
    project.run("discover")
    project.run("skip", "--rule", "Q000")

    project.git("apply", project.run("run").attempt["patch"])

    assert (project.path / "one.py").read_text() == "x = 'a'\n"


def test_a_skipped_rule_stays_skipped_for_new_findings_and_status_is_filtered(watched):
    project = watched({"one.py": "import os\n"} | UNDEFINED)
    project.run("discover")

    assert len(project.run("skip", "--rule", "F401").json["findings"]) == 1
    project.write({"two.py": "import sys\n"}).commit()
    project.run("discover")

    counts = project.run("status", "--watcher", "lint", "--rule", "F4").json["counts"]
    assert counts["by_status"] == {"skipped": 2}
    project.run("reopen", "--rule", "F401")
    assert statuses(project) == ["open"] * 3


@pytest.mark.parametrize(
    ("watcher", "imports", "expected"),
    [
        ({"ignore": "F401"}, "from typing import List, Optional", "from typing import List"),
        ({"select": "UP", "fix": "ruff check --fix"}, "from typing import Optional", ""),
    ],
)
def test_a_free_fix_leaves_the_hits_of_an_ignored_rule(watched, watcher, imports, expected):
    def code(imports, annotation):
        imports = imports and f"{imports}  # a/b & c\r\n"
        return f"import plugin\r\n{imports}\r\na: {annotation}\r\n"

    rules = 'target-version = "py310"\nlint.select = ["UP045", "F401"]\n'
    project = watched({"ruff.toml": rules, "one.py": code(imports, "Optional[int]")}, watcher)

    project.git("apply", project.run("run").attempt["patch"])

    assert (project.path / "one.py").read_bytes().decode() == code(expected, "int | None")


def test_a_skip_stops_only_the_fix_that_needs_its_line_and_no_agent_is_paid_for_that(watched):
    files = {"one.py": "import os\nimport plugin\nimport sys\n", "two.py": "if 1:\n    import re, plugin\n"}
    project = watched(files, agent={"command": "true"})
    project.run("discover")
    for finding in project.findings("watcher"):
        if "plugin" in finding["title"]:
            project.run("skip", finding["finding_id"])

    project.git("apply", project.run("run").attempt["patch"])

    assert (project.path / "one.py").read_text() == "import plugin\n"
    [left] = (item for item in project.findings("watcher") if item["status"] == "open")
    assert (left["actionable_reason"], project.run("run").json["attempts"]) == ("fix_changes_skipped", [])


def test_with_less_than_a_cent_no_agent_starts_and_max_open_is_still_reported(watched):
    files = UNDEFINED | {"one.py": "import os\n"}
    project = watched(files, agent={"command": "true"}, publish={"max_open": 1})

    first, second = (project.run("run", "--cost-ceiling=0.005") for _ in range(2))

    assert (first.attempt["agent"], second.json["attempts"]) == ("the free fixer", [])
    assert ("max_open" in second.notices, second.json["has_agent"]) == (True, True)
