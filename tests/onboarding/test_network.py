import pytest
import yaml

from servo_heartbeat.onboarding.coverage import read_coverage
from servo_heartbeat.onboarding.network import needed_entries
from servo_heartbeat.onboarding.project import ProjectFiles
from tests.support.ci_files import CI, job, repository, workflow
from tests.support.programs import require
from tests.support.project import PATH, Project
from tests.support.web import fetch, web_server

pytestmark = pytest.mark.integration

WORKFLOW = ".github/workflows/heartbeat.yml"


@pytest.fixture(autouse=True)
def bubblewrap():
    require("bwrap")


def network_of(project):
    return yaml.safe_load((project.path / ".servo/heartbeat.yml").read_text()).get("network")


def sandbox_check(project):
    return next(check for check in project.run("doctor").json["checks"] if check["name"] == "sandbox")


def test_the_registries_of_the_project_and_the_ports_of_its_services_are_allowed(tmp_path):
    project = Project(tmp_path / "project").write({"pyproject.toml": "", "web/package.json": "{}"})
    services = {"db": {"image": "postgres", "ports": ["5433:5432", 6379, "80:80"]}}
    coverage = read_coverage(repository({CI: workflow(test=job("pytest", services=services))}), "pytest")

    assert needed_entries(ProjectFiles(project.path), None, coverage) == ("pypi", "npm", "localhost:5433")


def test_a_manifest_in_test_data_docs_or_examples_allows_no_registry(tmp_path):
    paths = (
        "tests/json-patch-tests/package.json",
        "src/__fixtures__/Gemfile",
        "test_data/go.mod",
        "docs/requirements.txt",
        "examples/java/pom.xml",
        "one/two/three/four/requirements.txt",
        "crates/core/Cargo.toml",
    )
    project = Project(tmp_path / "project").write(dict.fromkeys(paths, ""))

    assert needed_entries(ProjectFiles(project.path), None, read_coverage(repository({}), "")) == ("crates",)


def test_a_host_is_allowed_only_if_it_is_public_and_the_oracle_fails_without_it(green):
    with web_server() as proxy:
        downloads = f"{fetch('http://private.invalid')}; {fetch('http://data.test')}"
        green.write({"oracle.sh": f"#!/bin/sh\n{downloads} && python3 -m unittest\n"}).commit()
        green.run("init", env={"HTTP_PROXY": proxy.url})
        assert network_of(green) == {"allow": ["data.test"]}

        (green.path / ".servo/heartbeat.yml").unlink()
        green.write({"oracle.sh": f"#!/bin/sh\n{fetch('http://data.test')}; python3 -m unittest\n"}).commit()
        assert "Closed, except for the model." in green.call("init", env={"HTTP_PROXY": proxy.url}).stdout
        assert network_of(green) == {"allow": []}


def test_the_network_stays_open_if_the_oracle_needs_what_cannot_be_named(green):
    with web_server() as service:
        green.write({"oracle.sh": f"#!/bin/sh\n{fetch(service.url)}\n"}).commit()
        done = green.run("init")

    assert (network_of(green), done.json["oracle"]) == (None, "pass")
    assert done.json["network"]["why_open"] == "the oracle did worse with it closed"


def test_the_network_stays_open_without_bubblewrap(uncommitted, tmp_path):
    (tmp_path / "bwrap").symlink_to(require("false"))
    uncommitted.run("init", env={"PATH": f"{tmp_path}:{PATH}"})

    assert network_of(uncommitted) is None


def test_a_workflow_for_a_closed_network_uses_the_composite_action(uncommitted):
    uncommitted.run("init")
    uncommitted.run("init", "--workflow")

    assert network_of(uncommitted) == {"allow": []}
    assert "uses: servo/heartbeat/composite@" in (uncommitted.path / WORKFLOW).read_text()


def test_the_network_stays_open_for_the_docker_action_and_doctor_warns_if_it_is_closed_later(uncommitted):
    uncommitted.run("init", "--workflow")
    assert network_of(uncommitted) is None

    (uncommitted.path / ".servo/heartbeat.yml").unlink()
    assert "Docker action" in uncommitted.run("init").json["network"]["why_open"]

    check = sandbox_check(uncommitted.configure(network={"allow": ["pypi"]}))
    assert check["status"] == "warning"
    assert "closed, except for the meter, pypi. A workflow uses the Docker action" in check["detail"]
