import pytest

from servo_heartbeat.config.environment import GitHubAccess
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.commits import is_own_commit, write_commit
from servo_heartbeat.github.pulls import Identity
from servo_heartbeat.system.git import FORMER_AUTHOR, Author, Git
from tests.render.samples import finding
from tests.standins.github.routes import USER_ID
from tests.support.publishing import new_file, notices, write_kinds

pytestmark = pytest.mark.integration


BRANCH = f"servo/heartbeat/{finding().finding_id}"
MESSAGE = "Fix: Café\n\nHeartbeat-Finding: 0123456789abcdef\n"
ADA = Author("ada", f"{USER_ID}+ada@users.noreply.github.com")
ACTIONS = "github-actions[bot] <41898282+github-actions[bot]@users.noreply.github.com>"
OPENS = ["push", "open_pull_request"]
REFUSAL = "GH013: Commits must have verified signatures."


def git_as(project, author, **dates):
    variables = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": author.name, "EMAIL": author.email, **dates}.items()
    }
    return Git(project.path, **variables)


def first_release_commit(project):
    """Return a commit on the project's head, made with the command that ab1753f used."""
    git = git_as(project, FORMER_AUTHOR, DATE=project.git("log", "-1", "--format=@%ct +0000"))
    return git.text("commit-tree", "HEAD^{tree}", "-p", "HEAD", stdin=MESSAGE.encode())


@pytest.mark.parametrize(
    ("login", "configured", "author"),
    [
        ("github-actions[bot]", None, ACTIONS),
        ("github-actions[bot]", "ada", ACTIONS),
        ("ada", None, str(ADA)),
        ("helper[bot]", "helper[bot]", "helper[bot] <helper[bot]@users.noreply.github.com>"),
    ],
)
def test_a_commit_has_the_identity_of_the_token(repo, hub, login, configured, author):
    hub.login = login
    repo.configure({"identity": configured} if configured else {})

    repo.save(repo.proven()).publish()

    assert repo.remote.git("log", "-1", "--format=%an <%ae>%n%cn <%ce>", BRANCH).splitlines() == [author] * 2


def test_an_enterprise_server_has_addresses_of_its_own():
    github = GitHub(GitHubAccess(server_url="https://git.example", repository="a/b"))
    assert Identity(github, None).commit_author.email == "github-actions[bot]@users.noreply.git.example"


def test_a_branch_is_still_updated_after_a_change_of_token(repo, hub):
    repo.save(repo.proven()).publish()
    hub.login = "ada"
    assert write_kinds(repo.save(repo.proven(diff=new_file("other.txt"))).publish()) == ["push", "edit"]


def test_a_commit_of_the_first_release_is_replaced(repo, green):
    repo.remote.receive(f"{first_release_commit(green)}:refs/heads/{BRANCH}")
    assert write_kinds(repo.save(repo.proven()).publish()) == OPENS


@pytest.mark.parametrize("change", ["tree", "message", "parent"])
def test_a_changed_commit_is_a_persons_even_with_the_same_author_and_date(green, change):
    git, base = Git(green.path), green.head
    own = write_commit(git, green.git("rev-parse", "HEAD^{tree}"), base, MESSAGE, ADA)
    later = green.write({"more.txt": "more"}).commit()
    parent = later if change == "parent" else base
    message = git.text("log", "-1", "--format=%B", own).replace(
        "Fix", "fix" if change == "message" else "Fix"
    )
    person = git_as(green, ADA, DATE=git.text("log", "-1", "--format=@%ct +0000", parent))
    tree = f"{later if change == 'tree' else base}^{{tree}}"

    changed = person.text("commit-tree", tree, "-p", parent, stdin=message.encode())

    assert (is_own_commit(git, own), is_own_commit(git, changed)) == (True, False)


def test_the_author_of_the_first_release_does_not_make_a_commit_heartbeats(green):
    person = git_as(green, FORMER_AUTHOR, DATE="@1000000000 +0000")
    commit = person.text("commit-tree", "HEAD^{tree}", "-p", "HEAD", stdin=MESSAGE.encode())
    assert not is_own_commit(Git(green.path), commit)


def is_signed(repo):
    return "\ngpgsig " in repo.remote.git("cat-file", "commit", BRANCH)


def test_a_signed_commit_has_exactly_the_patch_and_is_updated_like_any_other(repo, hub, green):
    hub.requires_signatures = "ruleset"
    base = green.write({"old.txt": "old"}).commit()
    repo.remote.receive()
    green.write({"run.sh": "echo é\r\n", "empty": ""})
    (green.path / "run.sh").chmod(0o755)
    (green.path / "old.txt").unlink()
    (green.path / "data.bin").write_bytes(b"\0\xff")
    (green.path / "link").symlink_to("run.sh")
    green.git("add", "run.sh", "empty", "old.txt", "data.bin", "link")
    diff, tree = Git(green.path).run("diff", "--cached", "--binary").decode(), green.git("write-tree")
    green.git("reset", "--quiet", "--hard")

    assert write_kinds(repo.save(repo.proven(diff=diff, base=base)).publish()) == OPENS
    assert (is_signed(repo), repo.remote.git("rev-parse", f"{BRANCH}^{{tree}}")) == (True, tree)

    assert write_kinds(repo.save(repo.proven(diff=new_file("other"))).publish()) == ["push", "edit"]
    assert is_signed(repo)


@pytest.mark.parametrize("shown_by", ["protection", "refusal"])
def test_a_commit_is_signed_however_the_requirement_shows(repo, hub, shown_by):
    hub.requires_signatures = shown_by
    if shown_by == "refusal":
        repo.remote.refuse_pushes(REFUSAL, unless_signed=True)

    done = repo.save(repo.proven()).publish()

    assert (write_kinds(done), notices(done), is_signed(repo)) == (OPENS, {}, True)


def test_a_persons_token_cannot_sign_and_the_notice_says_so(repo, hub):
    hub.requires_signatures, hub.login = "ruleset", "ada"

    done = repo.save(repo.proven()).publish()

    assert (write_kinds(done), list(notices(done)), is_signed(repo)) == (OPENS, ["unsigned_commit"], False)
