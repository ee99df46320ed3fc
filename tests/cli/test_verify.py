"""The command `verify`, on real commits."""

import pytest

from tests.support.project import CALCULATOR, FIXED, Project

pytestmark = pytest.mark.integration

TESTS = CALCULATOR["test_calc.py"]
NEW_TEST = '\n    def test_text(self):\n        self.assertEqual(add("1", "2"), 3)\n'
ACCEPTS_TEXT = FIXED.replace("a + b", "int(a) + int(b)")
LAST_COMMIT = ("--base", "HEAD^", "--head", "HEAD")


def project_with(tmp_path, base, head):
    project = Project(tmp_path / "project", CALCULATOR | base)
    project.write(head).commit()
    return project


@pytest.mark.parametrize(
    ("head", "ending", "rules"),
    [
        ({"calc.py": FIXED}, "clean", []),
        ({"test_calc.py": TESTS.replace("5", "-1")}, "unprovable", ["test_changed"]),
        ({"oracle.sh": "true\n"}, "tampered", ["judge_changed"]),
        ({".gitmodules": ""}, "rejected", ["submodule"]),
    ],
)
def test_the_rules_give_an_ending_and_the_exit_code_is_0(tmp_path, head, ending, rules):
    done = project_with(tmp_path, {}, head).run("verify", *LAST_COMMIT, "--rules-only")

    assert (done.code, done.json["ending"]) == (0, ending)
    assert [(item["rule"], item["path"]) for item in done.json["violations"]] == [
        (rule, *head) for rule in rules
    ]


def test_the_rules_need_no_checkout_and_use_the_bases_config(tmp_path):
    project = project_with(tmp_path, {".servo/heartbeat.yml": "protect: [calc.py]\n"}, {"calc.py": FIXED})
    project.git("clone", "--quiet", "--bare", ".", tmp_path / "bare.git")

    done = project.run("verify", tmp_path / "bare.git", *LAST_COMMIT, "--rules-only")

    assert [item["rule"] for item in done.json["violations"]] == ["protected_path"]


def test_a_clone_that_lacks_a_changed_file_is_refused_with_the_fix(tmp_path):
    project = project_with(tmp_path, {}, {"calc.py": FIXED})
    blob = project.git("rev-parse", "HEAD^:calc.py")
    (project.path / ".git/objects" / blob[:2] / blob[2:]).unlink()

    refusal = project.run("verify", *LAST_COMMIT, "--rules-only").json

    assert (refusal["reason"], blob in refusal["message"]) == ("checkout_incomplete", True)
    assert "--filter" in refusal["recovery"]


def test_without_an_oracle_or_a_checkout_the_refusal_offers_the_rules_alone(tmp_path):
    project = project_with(tmp_path, {}, {"calc.py": FIXED})
    project.git("clone", "--quiet", "--bare", ".", tmp_path / "bare.git")
    project.git("rm", "--quiet", "oracle.sh")

    for target, cause in ((tmp_path / "bare.git", "bare repository"), (".", "no oracle.sh")):
        done = project.call("verify", target, *LAST_COMMIT)
        assert (done.code, cause in done.stderr, "--rules-only" in done.stderr) == (2, True, True)


def test_a_branch_is_judged_from_where_it_started(tmp_path):
    project = project_with(tmp_path, {}, {"oracle.sh": "true\n"})
    project.git("checkout", "--quiet", "-b", "fix", "HEAD^")
    project.write({"calc.py": FIXED + "print(add)\n"}).commit()

    done = project.call("verify", "--base", "main", "--head", "fix", "--rules-only")

    assert ": clean." in done.stdout
    assert "debug_print in calc.py" in done.stdout


@pytest.mark.parametrize(
    ("base", "head", "ending", "explanation"),
    [
        ({}, {"calc.py": FIXED}, "proven", "red on the base"),
        (
            {"calc.py": FIXED},
            {"calc.py": ACCEPTS_TEXT, "test_calc.py": TESTS + NEW_TEST},
            "proven",
            "new tests fail",
        ),
        (
            {"calc.py": FIXED},
            {"calc.py": ACCEPTS_TEXT, "qa/test_text.py": TESTS + NEW_TEST},
            "unprovable",
            "never ran",
        ),
    ],
)
def test_the_oracle_decides_as_in_a_beat(tmp_path, base, head, ending, explanation):
    project = project_with(tmp_path, base, head)

    done = project.run("verify", *LAST_COMMIT)

    assert (done.code, done.json["ending"]) == (0, ending)
    assert explanation in done.json["explanation"]
    assert project.git("status", "--porcelain", "--ignored") == ""


def test_an_unknown_commit_is_refused_with_the_flag_and_a_hint(tmp_path):
    done = project_with(tmp_path, {}, {}).call("verify", "--base", "absent", "--head", "HEAD")

    assert done.code == 2
    assert "--base is 'absent'" in done.stderr
    assert "--unshallow" in done.stderr
