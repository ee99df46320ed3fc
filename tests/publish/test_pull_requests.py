import re

import pytest
from msgspec.structs import replace

from servo_heartbeat.config.environment import GitHubAccess, read_environment
from servo_heartbeat.findings import MERGED, SourceKind, Status, digest
from servo_heartbeat.github.access import remote_url, remote_variables
from servo_heartbeat.github.markers import PullMarker, read_marker
from servo_heartbeat.inbox.folder import attempt_name
from servo_heartbeat.report import Ending, SkillUse
from servo_heartbeat.sources.own_pulls import PROPOSED
from servo_heartbeat.system.secrets import Secrets
from tests.render.samples import finding
from tests.support.project import BROKEN, FIX, FIXED
from tests.support.publishing import lint, new_file, notices, write_kinds

pytestmark = pytest.mark.integration


OPENS = ["push", "open_pull_request"]
BRANCH = f"servo/heartbeat/{finding().finding_id}"
LATER = "2026-03-02T06:17:02.000000+00:00"
LATEST = "2026-03-03T06:17:02.000000+00:00"
SECRET = "made-up-key-0123456789"


def with_outcome(finding, **changes):
    return replace(finding, outcome=replace(finding.outcome, **changes))


def group(repo, *numbers, **options):
    """Return findings of one rule that share a patch. The first is the lead."""
    lead, *members = (repo.proven(lint(number), findings=len(numbers), **options) for number in numbers)
    return [lead, *(with_outcome(member, lead=lead.finding_id) for member in members)]


def test_a_proven_patch_becomes_one_pull_request_and_the_target_is_untouched(repo, hub, green):
    repo.save(repo.proven(skills=(SkillUse("pytest-idioms", "1.2", "It fits."),)))
    before = {path: path.read_bytes() for path in green.path.rglob("*") if path.is_file()}

    assert write_kinds(repo.publish(GITHUB_ACTIONS="true", GITHUB_RUN_ID="77")) == OPENS

    [pull] = hub.pulls
    assert (pull.head, pull.title) == (BRANCH, "Fix: Export loses row 1")
    shown = ("Closes #1\n", "is red on", "it is green", "test_counts", "pytest-idioms 1.2", "0.42 USD")
    assert [text for text in (*shown, "/actions/runs/77") if text not in pull.body] == []
    assert repo.remote.git("rev-parse", f"{BRANCH}^") == green.head
    assert repo.remote.git("diff", "--name-only", "main", BRANCH) == f"{finding().finding_id}.txt"
    assert {path: path.read_bytes() for path in green.path.rglob("*") if path.is_file()} == before
    assert write_kinds(repo.publish(GITHUB_ACTIONS="true", GITHUB_RUN_ID="78")) == []


def test_an_origin_on_this_disk_is_pushed_to_and_another_forge_is_not(repo, green):
    repo.save(repo.proven(1))
    green.git("remote", "add", "origin", repo.remote.path)
    assert write_kinds(repo.publish(GITHUB_SERVER_URL=repo.hub.storage_url)) == OPENS

    repo.save(repo.proven(2))
    green.git("remote", "set-url", "origin", f"{repo.hub.storage_url}/example-org/widget")
    assert write_kinds(repo.publish()) == OPENS


def test_an_enterprise_token_is_not_sent_to_github_com_when_the_server_url_is_unset(green):
    access = GitHubAccess(api_url="https://git.example/api/v3", repository="a/b", token="made-up")

    variables = remote_variables(access, read_environment(Secrets()))

    assert remote_url(green.path, access) == "https://git.example/a/b"
    assert variables["GIT_CONFIG_KEY_0"] == "http.https://git.example/.extraHeader"


def test_a_patch_proven_again_updates_its_pull_request_and_older_state_does_not(repo, hub, green):
    old = repo.proven()
    repo.save(old).publish()
    green.commit()
    repo.remote.receive()
    hub.pulls[0].title = "fix: a person's title"

    assert write_kinds(repo.save(repo.proven()).publish()) == ["push", "edit"]
    assert write_kinds(repo.save(old).publish()) == []
    assert write_kinds(repo.save(repo.proven(at=LATER)).publish()) == ["edit"]
    assert write_kinds(repo.save(repo.proven()).publish()) == []

    assert repo.remote.git("rev-parse", f"{BRANCH}^") == green.head
    assert [(green.head[:12] in pull.body, pull.title) for pull in hub.pulls] == [
        (True, "fix: a person's title")
    ]


@pytest.mark.parametrize("options", [["-m", "Polish"], ["--amend", "--no-edit"]], ids=["on top", "amended"])
def test_a_persons_commit_is_never_overwritten(repo, green, options):
    repo.save(repo.proven()).publish()
    green.git("fetch", "--quiet", repo.remote.path, BRANCH)
    green.git("checkout", "--quiet", "FETCH_HEAD")
    green.git("commit", "--quiet", "--allow-empty", *options)
    repo.remote.receive(f"+HEAD:refs/heads/{BRANCH}")
    theirs = green.head
    green.git("checkout", "--quiet", "main")

    done = repo.save(repo.proven(diff=new_file("other.txt"))).publish()

    assert (write_kinds(done), repo.remote.branches()[BRANCH]) == ([], theirs)
    assert "A person has committed" in notices(done)["not_published"]


def test_a_saved_patch_is_checked_again_and_its_failure_stops_no_other(repo):
    why_by_diff = {
        new_file(".github/workflows/steal.yml"): "breaks the rule",
        new_file("migrations/1.sql"): "protected_path",
        new_file("key.txt", "ghs_made_up_token_for_the_stand_in"): "holds_secret",
        new_file("../outside"): "does not apply",
        new_file(".git/hooks/pre-push"): "does not apply",
        "rubbish": "does not apply",
    }
    repo.configure(protect=["migrations/**"])
    refused = [repo.proven(number, diff) for number, diff in enumerate(why_by_diff, 2)]

    done = repo.save(*refused, repo.proven(finding(priority=0))).publish()

    for each, why in zip(refused, why_by_diff.values(), strict=True):
        [notice] = [notice for notice in done.notices if each.finding_id in notice.text]
        assert (notice.code, why in notice.text) == ("not_published", True)
    assert (write_kinds(done), set(repo.remote.branches())) == (OPENS, {"main", BRANCH})


def test_a_base_must_be_on_the_default_branch_however_deep(repo, green):
    deep = green.head
    history = "commit refs/heads/main\ncommitter A <a@example.org> 1 +0000\ndata 0\n"
    green.git("fast-import", "--quiet", stdin=f"{history}from {deep}\n{history * 120}".encode())
    repo.remote.receive()
    aside = green.commit()
    repo.remote.receive("main:aside")

    done = repo.save(
        repo.proven(1, base=aside), repo.proven(2, base=deep), repo.proven(3, base="--all")
    ).publish()

    assert write_kinds(done) == OPENS
    assert sorted("is not on main" in notice.text for notice in done.notices) == [False, True]


def test_only_a_leads_saved_patch_is_published_and_its_pull_request_outlives_the_lead(repo, hub):
    lead = repo.proven(lint(1), findings=2)
    member = with_outcome(repo.proven(lint(2)), lead=lead.finding_id)
    merged = with_outcome(repo.proven(3), reason=MERGED)
    from_servo = finding(4, status=Status.PASSED)

    assert write_kinds(repo.save(lead, member, merged, from_servo).publish()) == OPENS
    [pull] = hub.pulls
    assert (pull.title, "Closes" in pull.body) == ("Fix 2 findings of lint F401", False)
    assert read_marker(pull.body, PullMarker).findings == (lead.finding_id, member.finding_id)

    member = with_outcome(member, lead=None)
    assert write_kinds(repo.save(replace(lead, status=Status.RESOLVED), member).publish()) == ["push", "edit"]
    assert (hub.pulls, len(repo.remote.branches()), write_kinds(repo.publish())) == ([pull], 2, [])


def test_a_groups_new_patch_keeps_its_pull_request_whichever_finding_leads(repo, hub):
    repo.save(*group(repo, 1, 2)).publish()

    assert write_kinds(repo.save(*group(repo, 3, 1, 2, at=LATER)).publish()) == ["push", "edit"]
    assert (len(hub.pulls), write_kinds(repo.publish())) == (1, [])


def test_a_finding_that_leaves_its_group_gets_its_own_pull_request_in_one_run(repo):
    repo.save(*group(repo, 1, 2)).publish()
    repo.save(repo.proven(lint(2, priority=3), at=LATER), *group(repo, 1))

    assert [write_kinds(repo.publish()), write_kinds(repo.publish())] == [["push", "edit", *OPENS], []]


def test_a_members_new_patch_does_not_replace_the_only_copy_of_the_groups(repo):
    lead, member = group(repo, 1, 2)
    repo.save(lead, member).publish()

    done = repo.save(with_outcome(lead, reason=PROPOSED), repo.proven(lint(2), at=LATER)).publish()

    assert (write_kinds(done), "already covers it" in notices(done)["not_proposed"]) == ([], True)


def test_a_declined_group_stays_declined_under_another_lead(repo, hub):
    repo.save(*group(repo, 1, 2)).publish()
    hub.close(hub.pulls[0])

    done = repo.save(*group(repo, 3, 1, 2, at=LATER)).publish()

    assert (write_kinds(done), "closed by a person" in notices(done)["not_proposed"]) == ([], True)


def test_a_groups_pull_request_is_closed_though_its_lead_was_lost_with_the_state(repo):
    lead, member = group(repo, 1, 2)
    repo.save(lead, member).publish()

    assert write_kinds(repo.save(replace(member, status=Status.RESOLVED)).publish()) == ["comment", "close"]


def test_a_body_that_a_person_rewrote_is_kept_and_closing_it_still_declines_the_patch(repo, hub):
    repo.save(repo.proven()).publish()
    hub.pulls[0].body = "In my own words."
    repo.save(repo.proven(at=LATER))

    assert write_kinds(repo.publish()) == []
    hub.close(hub.pulls[0])
    assert write_kinds(repo.publish()) == []


def test_an_invalid_attempt_record_is_not_published_and_stops_no_other(repo):
    forged = repo.proven(1, reason=Ending.STALLED), repo.proven(2)
    name = attempt_name(forged[1].finding_id)
    repo.folder.write(name, repo.folder.read(name).replace(b"0.42", b'"sNaN"'))

    done = repo.save(*forged, repo.proven(3)).publish()

    assert (write_kinds(done), ["damaged" in notice.text for notice in done.notices]) == (OPENS, [True, True])


def test_a_resolved_finding_closes_its_pull_request_but_lost_state_does_not(repo, hub):
    proven = repo.proven()
    gone = replace(proven, status=Status.RESOLVED)
    repo.save(proven).publish()

    assert write_kinds(repo.save().publish()) == []
    assert write_kinds(repo.save(gone, notices=[("only_triages", "")]).publish()) == []
    assert write_kinds(repo.save(gone).publish()) == ["comment", "close"]
    [pull] = hub.pulls
    assert (pull.state, "is gone" in pull.comments[0]["body"]) == ("closed", True)

    assert write_kinds(repo.save(proven).publish()) == []
    assert write_kinds(repo.save(repo.proven(diff=new_file("again.txt"), at=LATER)).publish()) == OPENS


def test_an_older_runs_results_do_not_close_a_pull_request_with_a_later_base(repo, green):
    older = green.head
    green.commit()
    repo.remote.receive()
    proven = repo.proven()
    repo.save(proven).publish()
    gone = replace(proven, status=Status.RESOLVED)

    assert write_kinds(repo.save(gone, base_commit=older).publish()) == []
    assert write_kinds(repo.save(gone, base_commit=green.head).publish()) == ["comment", "close"]


@pytest.mark.parametrize("merged", [False, True])
def test_a_closed_pull_request_is_not_opened_again_however_long_ago(repo, hub, merged):
    repo.save(repo.proven()).publish()
    hub.close(hub.pulls[0], merged=merged)
    hub.page_size = 1
    hub.close(hub.add_pull_request("topic"))

    assert write_kinds(repo.publish()) == []
    assert write_kinds(repo.save(repo.proven(at=LATER)).publish()) == (
        ["open_pull_request"] if merged else []
    )


def test_no_more_are_opened_than_max_open(repo, hub):
    repo.configure({"max_open": 1})
    repo.save(repo.proven(1), repo.proven(2))

    assert write_kinds(repo.publish(dry_run=True)) == OPENS
    done = repo.publish()

    assert (write_kinds(done), len(repo.remote.branches())) == (OPENS, 2)
    assert "max_open" in notices(done)["not_proposed"]


@pytest.mark.parametrize(
    ("priority", "path", "max_open", "opened"),
    [(0, "fix", 5, 1), (3, "pin", 1, 2)],
    ids=["equal to the fix", "before the fix, at max_open"],
)
def test_a_dry_run_treats_a_stopgap_as_a_real_run_does(repo, priority, path, max_open, opened):
    repo.configure({"max_open": max_open})
    stopgap = finding(2, source=SourceKind.STOPGAP, priority=priority)
    repo.save(repo.proven(finding(priority=2), new_file("fix")), repo.proven(stopgap, new_file(path)))

    assert write_kinds(repo.publish(dry_run=True)) == write_kinds(repo.publish()) == OPENS * opened


def test_if_actions_may_not_open_pull_requests_the_branch_is_pushed_and_a_link_is_given(repo, hub):
    hub.actions_may_propose = False

    done = repo.save(repo.proven()).publish()

    assert (write_kinds(done), BRANCH in repo.remote.branches()) == (["push"], True)
    assert "Allow GitHub Actions to create" in notices(done)["pull_requests_not_allowed"]
    assert done.compare_links[BRANCH].endswith(f"/example-org/widget/compare/main...{BRANCH}?expand=1")

    hub.add_pull_request(BRANCH)
    assert "is open from its branch" in notices(repo.publish())["not_proposed"]


def test_a_copied_marker_on_a_forks_or_another_users_pull_request_is_ignored(repo, hub):
    body = repo.save(repo.proven()).publish(dry_run=True).writes[1].body
    hub.add_pull_request(BRANCH, body=body, author=hub.login, fork=True)
    hub.close(hub.add_pull_request(BRANCH, body=body, author="stranger"))

    assert write_kinds(repo.publish()) == OPENS


def test_a_fix_beside_a_hard_coded_secret_is_published_as_it_was_proven(repo, hub, green):
    key = f'KEY = "{SECRET}"\n'
    green.with_agent(FIX, publish={"dashboard": False}).write({"calc.py": key + BROKEN}).commit()
    green.git("push", "--quiet", repo.remote.path, "main")
    branch = green.run("run", env={"ANTHROPIC_API_KEY": SECRET}).attempt["branch"]

    assert write_kinds(repo.publish(ANTHROPIC_API_KEY=SECRET)) == ["push", "open_pull_request"]

    assert repo.remote.git("show", f"{branch}:calc.py") == (key + FIXED).strip()
    assert SECRET not in hub.pulls[0].body


def retitled(title):
    return replace(finding(), title=title)


def make_legacy(pull, title):
    """Give the pull request a marker without a digest of its title, as older versions wrote it."""
    pull.title, pull.body = title, re.sub(r',"title":"\w+"', "", pull.body)


@pytest.mark.parametrize(
    ("title", "is_legacy"), [("Fix: the export", False), ("Mend: Export loses row 1 (urgent)", True)]
)
def test_a_persons_title_survives_every_update(repo, hub, title, is_legacy):
    repo.save(repo.proven()).publish()
    [pull] = hub.pulls
    pull.title = title
    if is_legacy:
        make_legacy(pull, title)

    for time in (LATER, LATEST):
        assert write_kinds(repo.save(repo.proven(at=time)).publish()) == ["edit"]
        assert pull.title == title


def test_heartbeats_own_title_follows_the_finding_even_if_it_was_redacted(repo, hub):
    repo.save(repo.proven(retitled(f"Leaks {hub.token}"))).publish()
    assert hub.pulls[0].title == "Fix: Leaks [redacted]"

    for time, title in ((LATER, "Second"), (LATEST, "Third")):
        repo.save(repo.proven(retitled(title), at=time)).publish()
        assert hub.pulls[0].title == f"Fix: {title}"


def test_a_legacy_pull_request_is_untouched_until_its_patch_changes(repo, hub):
    repo.save(repo.proven()).publish()
    make_legacy(hub.pulls[0], "Mend: Export loses row 1")

    assert write_kinds(repo.publish()) == []

    repo.save(repo.proven(at=LATER)).publish()
    assert (hub.pulls[0].title, write_kinds(repo.publish())) == ("Fix: Export loses row 1", [])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Mend 2 findings of lint F401", "Fix 2 findings of lint F401"),
        ("Mend 7 findings of lint F401", "Mend 7 findings of lint F401"),
    ],
)
def test_a_legacy_title_of_a_group_must_match_exactly(repo, hub, before, after):
    repo.save(*group(repo, 1, 2)).publish()
    make_legacy(hub.pulls[0], before)
    repo.save(*group(repo, 1, 2, at=LATER)).publish()

    assert hub.pulls[0].title == after


def test_findings_with_the_same_patch_share_one_pull_request_even_if_they_come_one_by_one(repo, hub):
    twins = [
        repo.proven(11, new_file("a")),
        repo.proven(12, new_file("a")),
        repo.proven(13, new_file("a"), at=LATER),
    ]

    assert write_kinds(repo.save(*twins[:2]).publish()) == OPENS
    assert write_kinds(repo.save(*twins).publish()) == ["edit"]

    [pull] = hub.pulls
    assert sorted(re.findall(r"Closes #(\d+)", pull.body)) == ["11", "12", "13"]
    assert write_kinds(repo.publish()) == []
    hub.close(pull)
    done = repo.save(repo.proven(14, new_file("a"))).publish()
    assert (write_kinds(done), "has the same patch" in notices(done)["not_proposed"]) == ([], True)


def test_the_title_the_commit_and_the_body_follow_the_agent_and_the_repository(repo, hub, green):
    template = "## Summary\n\nDescribe it.\n\n## Checklist\n\n- [x] I have read the guide\n"
    green.write({".github/pull_request_template.md": template, ".commitlintrc": "{}"}).commit()
    repo.remote.receive()
    hub.requires_sign_off = True
    issue = hub.add_issue("Rows", "### What happened\n\nA row is lost.\n\n### Version\n\n_No response_")
    found = finding(evidence_digest=digest(issue.title, issue.body))
    said = {"agent_title": "Count the last row", "summary": "Count the last row\n\nThe loop ended early."}

    repo.save(repo.proven(found, **said)).publish()

    [pull] = hub.pulls
    commit = repo.remote.git("log", "-1", "--format=%s%n%an <%ae>%n%(trailers:key=Signed-off-by)", BRANCH)
    subject, author, sign_off = commit.splitlines()
    assert (pull.title, subject, sign_off) == (
        "fix: count the last row",
        pull.title,
        f"Signed-off-by: {author}",
    )
    order = [
        "> **What happened**",
        "## Summary",
        "ended early",
        "Closes #1",
        "- [ ] I have",
        "Proof",
        "0.42 USD",
    ]
    assert sorted(order, key=pull.body.index) == order
    assert [text for text in ("No response", "[x]", "Describe it") if text in pull.body] == []


def test_an_issue_that_was_edited_after_the_attempt_is_not_quoted_as_it_is_now(repo, hub):
    hub.add_issue("Rows", "Edited since.")
    repo.save(
        repo.proven(finding(detail="As trusted.", evidence_digest=digest("Rows", "As trusted.")))
    ).publish()

    assert ("As trusted." in hub.pulls[0].body, "Edited" in hub.pulls[0].body) == (True, False)


def test_pull_requests_keep_their_branches_when_the_prefix_changes(repo, hub):
    for number, prefix in enumerate(("servo/heartbeat/", "bot", "fix-"), 11):
        repo.configure({"branch_prefix": prefix})
        repo.save(*(repo.proven(each) for each in range(11, number + 1))).publish()

    assert [pull.head[:-16] for pull in hub.pulls] == ["servo/heartbeat/", "bot/", "fix-"]
    repo.save(*(repo.proven(number, new_file(f"{number}"), at=LATER) for number in (11, 12, 13)))
    assert (write_kinds(repo.publish()), len(repo.remote.branches())) == (["push", "edit"] * 3, 4)


def test_labels_are_added_once_and_one_that_a_person_removed_stays_off(repo, hub):
    repo.configure({"labels": ["automated", "needs review"]})

    assert write_kinds(repo.save(repo.proven()).publish()) == [*OPENS, "label"]
    assert hub.pulls[0].labels == ["automated", "needs review"]
    hub.pulls[0].labels.remove("needs review")
    assert write_kinds(repo.publish()) == []


def test_a_patch_proven_on_another_branch_is_not_published(repo, green):
    green.git("checkout", "--quiet", "-b", "release")
    green.commit()

    done = repo.save(repo.proven()).publish()

    assert (write_kinds(done), "another branch, as with `--base`" in notices(done)["not_published"]) == (
        [],
        True,
    )


def test_a_branch_left_over_from_a_merged_pull_request_blocks_nothing_and_is_kept(repo, hub, green):
    repo.save(repo.proven(11)).publish()
    [merged] = hub.pulls
    theirs = repo.remote.git("commit-tree", "main^{tree}", "-p", merged.head, "-m", "Polish")
    repo.remote.git("update-ref", f"refs/heads/{merged.head}", theirs)
    hub.close(merged, merged=True)

    assert write_kinds(repo.save(repo.proven(11, new_file("again"), at=LATER)).publish()) == OPENS

    assert (hub.pulls[1].head, repo.remote.branches()[merged.head]) == (f"{merged.head}-1", theirs)
    assert write_kinds(repo.save(repo.proven(11, new_file("more"), at=LATEST)).publish()) == ["push", "edit"]


def test_after_a_close_by_a_bot_only_a_new_patch_gets_a_new_pull_request(repo, hub):
    repo.save(repo.proven(11)).publish()
    hub.close(hub.pulls[0], by="stale[bot]")

    assert "was closed by bot" in notices(repo.publish())["not_proposed"]
    assert write_kinds(repo.save(repo.proven(11, new_file("again"), at=LATER)).publish()) == OPENS


def test_a_pull_request_names_the_patches_that_conflict_with_it(repo, hub):
    repo.save(repo.proven(11, conflicts_with=("0123456789abcdef",))).publish()

    assert "cannot be applied together with the patch for 0123456789abcdef" in hub.pulls[0].body.replace(
        "`", ""
    )
