"""What a repair may do to the dependencies. Each case is a file before the update, with it, and patched."""

import json

import pytest

from servo_heartbeat.proof.rules.updates import check_update_is_kept, describe_versions, updated_packages
from servo_heartbeat.proof.updates import lock_scripts
from servo_heartbeat.system.git import Change
from tests.proof.rules.samples import blob


def change(path, before, after):
    return Change(path, blob(before), blob(after))


def npm(version, **more):
    return json.dumps({"dependencies": {"foo": version}} | more)


def npm_lock(version, archive=None, **nested):
    foo = {"version": version, "resolved": f"https://example.org/foo/-/foo-{archive or version}.tgz"}
    others = {f"node_modules/{name}/node_modules/foo": {"version": each} for name, each in nested.items()}
    return json.dumps({"packages": {"node_modules/foo": foo, **others}}, indent=2)


def project(*requirements, more=""):
    return f"[project]\ndependencies = {json.dumps(requirements)}\n{more}"


def pom(version):
    return f"<dependency>\n<artifactId>foo</artifactId>\n<version>{version}</version>\n</dependency>\n"


# A manifest or a lock file, with a place for the version.
FORMS = {
    "requirements.txt": "bar==3\nFoo_Lib[extra]=={} \\\n    --hash=sha256:abc\n    # via baz\n",
    "setup.py": 'setup(install_requires=["bar>=1", "foo>={}", "baz"])\n',
    "setup.cfg": "[options]\ninstall_requires =\n    bar\n    foo>={}\n",
    "pyproject.toml": '[tool.poetry.group.dev.dependencies]\nfoo = {{ version = "^{}", extras = ["x"] }}\n',
    "Pipfile": '[dev-packages]\nfoo = "=={}"\n',
    "package.json": '{{"devDependencies": {{"@scope/foo.js": "~{}"}}}}',
    "Cargo.toml": '[workspace.dependencies]\nfoo = "{}"\n',
    "go.mod": "require (\n\texample.org/x/foo v{} // indirect\n)\n",
    "Gemfile": 'gem "foo", "~> {}"\n',
    "composer.json": '{{"require-dev": {{"vendor/foo": "^{}"}}}}',
    "build.gradle": "dependencies {{\n  implementation 'org.example:foo:{}'\n}}\n",
    "uv.lock": '[[package]]\nname = "foo"\nversion = "{}"\n',
    "Pipfile.lock": '{{"default": {{"foo": {{"hashes": ["sha256:abc"], "version": "=={}"}}}}}}',
    "composer.lock": '        {{\n            "name": "vendor/foo",\n            "version": "v{}",\n',
    "yarn.lock": '"@scope/foo@^1.0.0":\n  version "{}"\n',
    "pnpm-lock.yaml": "packages:\n\n  '@scope/foo@{}':\n    resolution: {{}}\n",
    "Gemfile.lock": "GEM\n  specs:\n    foo ({})\n      bar (>= 1)\n",
}


def broken_in(update, *patch):
    return [violation.path for violation in check_update_is_kept(tuple(update), patch, "")]


@pytest.mark.parametrize("path", FORMS)
def test_a_package_may_move_forward_but_not_back(path):
    old, between, new, newer = map(FORMS[path].format, ("1.9.0", "1.9.5", "1.10.0", "1.10.1"))
    update = [change(path, old, new)]
    assert [broken_in(update, change(path, new, text)) for text in (old, between, None)] == [[path]] * 3
    assert broken_in(update, change(path, new, newer)) == []
    [name] = updated_packages(tuple(update))
    assert "foo" in name


REQUIREMENTS = [change("requirements.txt", "foo==1.0\n", "foo==2.0\n")]
WIDENED = [change("pyproject.toml", project("foo>=1,<2"), project("foo>=1,<3"))]
NPM = [change("package.json", npm("^1.0.0"), npm("^2.0.0"))]
LOCKED = [change("package-lock.json", npm_lock("1.0.0"), npm_lock("2.0.0"))]
MAVEN = [change("pom.xml", pom("1.0"), pom("2.0"))]
GO = [change("go.mod", "require a.org/foo v1.0.0\n", "require a.org/foo v1.2.0\n")]


def patched(update, text):
    return change(update[0].path, update[0].after.content.decode(), text)


@pytest.mark.parametrize(
    ("update", "edit"),
    [
        (REQUIREMENTS, "foo\n"),
        (REQUIREMENTS, "foo>=1.0\n"),
        (REQUIREMENTS, "# foo==2.0\n"),
        (REQUIREMENTS, 'foo==2.0; sys_platform == "none"\n'),
        (REQUIREMENTS, "foo==2.0\nfoo @ https://example.org/foo-2.0.zip\n"),
        (REQUIREMENTS, change("constraints.txt", None, "FOO<2\n")),
        (REQUIREMENTS, change("requirements/dev.txt", "", "foo==1.0\n")),
        (REQUIREMENTS, change("foo.py", None, "def total(): ...\n")),
        (REQUIREMENTS, change("app/_vendor/foo/core.py", None, "")),
        (WIDENED, project("foo>=1,<2.0.0")),
        (WIDENED, project("foo>=1,<3,!=2.*")),
        (WIDENED, project("foo>=1,<3", "foo==1.5")),
        (WIDENED, project(more='optional-dependencies.x = ["foo>=1,<3"]\n')),
        (WIDENED, project("foo>=1,<3", more='[tool.uv]\noverride-dependencies = ["foo==1.0"]\n')),
        (WIDENED, project("foo>=1,<3", more='[tool.uv.sources]\nfoo = { path = "old" }\n')),
        (NPM, npm("^2.0.0 || ^1.0.0")),
        (NPM, npm("npm:other@2.0.0")),
        (NPM, npm("^2.0.0", overrides={"bar": {"foo": "1.0.0"}})),
        (NPM, npm("^2.0.0", resolutions={"**/foo": "1.0.0"})),
        (NPM, npm("^2.0.0", devDependencies={"old": "npm:foo@1.0.0"})),
        (NPM, change("patches/foo+2.0.0.patch", None, "")),
        (LOCKED, npm_lock("2.0.0", archive="1.0.0")),
        (LOCKED, npm_lock("1.0.0", bar="2.0.0")),
        (LOCKED, change("package.json", npm("*"), npm("1.0.0"))),
        (LOCKED, change("package.json", npm("*"), "{}")),
        (MAVEN, pom("1.0")),
        (GO, "require a.org/foo v1.2.0\nreplace a.org/foo => a.org/foo v1.0.0\n"),
    ],
)
def test_weakening_the_update_is_no_repair(update, edit):
    edit = patched(update, edit) if isinstance(edit, str) else edit
    assert broken_in(update, edit) == [edit.path]


@pytest.mark.parametrize(
    ("update", "edit"),
    [
        (REQUIREMENTS, "foo==2.0  # needs foo-settings\nfoo-settings==0.1\n"),
        (REQUIREMENTS, "foo[email]==2.0\n"),
        (REQUIREMENTS, change("requirements/dev.txt", "foo==1.0\nbar==2\n", "foo==2.0\nbar==1\n")),
        (REQUIREMENTS, change("app/compat/foo.py", None, "")),
        (NPM, Change("src/file-lock.ts", blob("export {};\n"), None)),
        (WIDENED, project("foo>=2,<3")),
        (WIDENED, project("bar", "foo>=1,<3", more='[tool.foo]\nselect = ["foo"]\n')),
        (WIDENED, change("uv.lock", *map(FORMS["uv.lock"].format, ("1.5", "2.4")))),
        (NPM, npm("^2.0.0", devDependencies={"@types/foo": "^1.0.0", "foo-dom": "^1.0.0"})),
        (NPM, change("package-lock.json", npm_lock("1.0.0"), npm_lock("2.3.0", bar="1.0.0"))),
        (MAVEN, pom("2.0") + pom("0.5").replace("foo", "bar")),
    ],
)
def test_a_repair_may_change_other_dependencies_and_bring_other_files_into_line(update, edit):
    assert broken_in(update, patched(update, edit) if isinstance(edit, str) else edit) == []


def test_the_versions_are_described_with_the_manifests_first():
    assert describe_versions((*LOCKED, *NPM)) == [
        "package.json:",
        "  before: dependencies.foo=^1.0.0",
        "  now: dependencies.foo=^2.0.0",
        "package-lock.json:",
        "  foo: 1.0.0 -> 2.0.0",
    ]


def test_a_manifests_lock_file_is_refreshed_in_the_nearest_folder_that_has_one():
    tracked = {"uv.lock", "Cargo.lock", "web app/package-lock.json", "package-lock.json"}
    scripts = lock_scripts(
        ["libs/a/pyproject.toml", "web app/package.json", "requirements.txt"], tracked, "libs/"
    )
    assert {lock: script.split(" --")[0] for lock, script in scripts.items()} == {
        "uv.lock": "cd ./.. && uv lock",
        "web app/package-lock.json": "cd './../web app' && npm install",
    }
