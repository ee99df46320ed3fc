"""A faulty or slow GitHub affects only the source that meets it, and never hangs a beat."""

import gzip
import time
from threading import Event

import pytest
from msgspec.structs import replace

from servo_heartbeat.github import connection, transport
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import GitHubError, LimitReached
from servo_heartbeat.github.transport import QuotaShare
from servo_heartbeat.sources.issue_trust import Confirmed, confirm_issue
from tests.standins.github.routes import Answer
from tests.support.discoveries import Discoveries

pytestmark = pytest.mark.integration


PATHS = {"issue": "/issues", "ci": "/actions/runs"}
PULL = {"number": 9, "title": "", "html_url": "", "updated_at": "2026-01-01T00:00:00Z", "pull_request": {}}
SLOW = {"body": b" " * 400, "drip": 0.01}


@pytest.fixture
def beats(hub, tmp_path, monkeypatch):
    """Return discoveries after a first beat, which found one CI failure and one issue."""
    hub.validates_replies = False
    hub.add_run("CI", "failure")
    hub.add_issue()
    beats = Discoveries(hub, tmp_path)
    beats.next()
    monkeypatch.setattr(connection, "MAX_REPLY_BYTES", 2**20)
    return beats


def assert_affects_only(source, cause, beats):
    known = beats.inbox.findings.keys()
    beats.next()
    assert [kind for kind in PATHS if beats.report.sources[kind] != "ok"] == [source]
    assert cause in beats.report.source_causes[source]
    assert beats.inbox.findings.keys() == known
    assert not beats.report.notices


@pytest.mark.parametrize("source", PATHS)
@pytest.mark.parametrize(
    ("status", "reply", "cause"),
    [
        (503, {}, "HTTP 503"),
        (403, {"headers": {"x-ratelimit-remaining": "0"}}, "rate limit is used up"),
        (429, {"headers": {"retry-after": "3000"}}, "for 3000 seconds"),
        (200, {"body": b"[", "headers": {"Content-Length": "999"}}, "cut off"),
        (200, {"body": b'[{"number": 1, "ti'}, "not what GitHub's API sends"),
        (200, {"body": b" " * 2**21}, "over 1 MiB"),
        (200, {"body": gzip.compress(b" " * 2**21), "headers": {"Content-Encoding": "gzip"}}, "over 1 MiB"),
    ],
)
def test_a_bad_reply_affects_only_its_own_source(hub, beats, source, status, reply, cause):
    hub.fail(f"{PATHS[source]}$", status, **reply)
    assert_affects_only(source, cause, beats)


@pytest.mark.parametrize("source", PATHS)
def test_a_slow_reply_ends_at_the_sources_time_limit(hub, beats, monkeypatch, source):
    monkeypatch.setattr(transport, "SOURCE_SECONDS", 1)
    hub.fail(f"{PATHS[source]}$", 200, **SLOW)
    assert_affects_only(source, "time limit of 1 seconds", beats)


def test_a_slow_reply_ends_at_the_requests_time_limit(hub, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 0.2)
    hub.fail("", 200, **SLOW)
    with pytest.raises(GitHubError, match="no usable answer within"):
        GitHub(hub.access()).repository()


def test_a_slow_download_is_abandoned(hub, monkeypatch):
    monkeypatch.setattr(transport, "_MAX_DOWNLOAD_SECONDS", 0.2)
    hub.fail("/logs$", 302, headers={"Location": f"{hub.url}/slow"})
    hub.fail("/slow$", 200, **SLOW)
    with pytest.raises(GitHubError, match="too slow"):
        GitHub(hub.access()).job_log(1)


def endless_pages(hub, next_page, pause=0):
    def answer(request):
        if request.path.endswith("/issues"):
            time.sleep(pause)
            page = next_page(int(request.query.get("page", 1)))
            return Answer(200, [PULL], {"Link": f'<{hub.url}{request.path}?page={page}>; rel="next"'})
        return None

    return answer


@pytest.mark.parametrize(
    ("next_page", "cause"),
    [(lambda page: page + 1, "request budget"), (lambda page: page % 2 + 1, "read before")],
)
def test_endless_pages_affect_only_their_own_source_and_only_while_they_last(
    hub, beats, monkeypatch, next_page, cause
):
    monkeypatch.setattr(transport, "BEAT_REQUESTS", 50)
    hub.before = endless_pages(hub, next_page)
    assert_affects_only("issue", cause, beats)
    assert beats.issue_requests <= 20
    assert isinstance(confirm_issue(beats.github, beats.issues[1], beats.config.issues), Confirmed)
    hub.before = lambda request: None
    hub.add_issue("New")
    hub.add_issue(number=9).state = "deleted"
    assert (beats.next(), beats.titles) == ("ok", beats.true_titles)


def test_many_timely_pages_end_at_the_sources_time_limit(hub, beats, monkeypatch):
    monkeypatch.setattr(transport, "SOURCE_SECONDS", 1)
    hub.before = endless_pages(hub, lambda page: page + 1, pause=0.1)
    assert_affects_only("issue", "time limit", beats)


def test_endless_redirects_end(hub):
    hub.before = lambda request: Answer(301, {}, {"Location": f"{hub.url}{request.path}/on"})
    with pytest.raises(GitHubError, match="Too many redirects"):
        GitHub(hub.access()).repository()
    assert len(hub.requests) == 4


def test_a_sources_request_budget_shrinks_with_the_remaining_rate_limit(hub):
    hub.headers = {"X-RateLimit-Remaining": "20"}
    github = GitHub(hub.access())
    issues = github.limited(QuotaShare.ISSUES)
    for _ in range(4):
        issues.fetch_repository()
    with pytest.raises(LimitReached, match="little of GitHub's rate limit"):
        issues.fetch_repository()
    assert github.limited(QuotaShare.CI).workflows() == github.open_pull_requests() == []


def test_clients_of_one_beat_have_one_budget(hub, monkeypatch):
    monkeypatch.setattr(transport, "BEAT_REQUESTS", 2)
    first = GitHub(hub.access())
    second = first.at(replace(hub.access(), token=None))
    assert first.repository() == second.repository() == first.at(hub.access()).repository()
    with pytest.raises(LimitReached):
        second.workflows()


def test_a_slow_source_is_cut_short_before_the_beats_deadline_so_that_the_others_are_kept(red, hub):
    hub.add_run("CI", "failure", sha=red.head)
    is_over = Event()

    def hang(request):
        if request.path.endswith("/issues"):
            is_over.wait(60)

    hub.before = hang
    done = red.configure(budget={"deadline": 6}).run("discover", env=hub.environment())
    is_over.set()

    assert (done.json["sources"]["ci"], done.json["sources"]["issue"]) == ("ok", "skipped")
    assert "deadline" not in done.notices
    assert red.finding("ci")["status"] == "open"
