"""A faulty pack from another package raises its health alert, and the beat goes on."""

import asyncio
import json
import sys

import pytest
from msgspec.structs import replace

from servo_heartbeat.config.settings import WatcherSettings
from servo_heartbeat.errors import Reason, Refusal
from servo_heartbeat.system.signals import Interrupted
from servo_heartbeat.watchers.pack import Hit, Pack, Scan
from servo_heartbeat.watchers.shell import ScanFailed, Shell
from servo_heartbeat.watchers.watcher import Watcher
from tests.support.publishing import lint
from tests.support.watching import PlainCheckout

PACK = Pack(program=None, domain="lint", guidance="", units=("*.py",), scan=lambda *_: Scan())
MODULE = """
import asyncio
import sys
from servo_heartbeat.watchers.pack import Hit, Pack, Scan
from servo_heartbeat.watchers.shell import ScanFailed

def throw(error):
    raise error

def scan(shell, units):
    return Scan([Hit(rule="R1", message="Bad", path="calc.py", line=1)], set(units))

PACK = Pack(**dict(program=None, domain="lint", guidance="", units=("*.py",), scan=scan) | dict({}))
"""
WORKING = MODULE.format("")


@pytest.fixture
def shell(tmp_path):
    return Shell(PlainCheckout(tmp_path, tmp_path), 60)


def watcher_with(**changes):
    return Watcher("own", replace(PACK, **changes), WatcherSettings())


def raising(error):
    def function(*_):
        raise error

    return function


def run_with_packs(project, modules):
    """Install each module as the pack of a watcher with the same name, and run a beat."""
    site = project.home / "site"
    (info := site / "outside-1.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: outside\nVersion: 1\n")
    entry_points = "".join(f"{name} = pack_{name}:PACK\n" for name in modules)
    (info / "entry_points.txt").write_text(f"[servo_heartbeat.packs]\n{entry_points}")
    for name, code in modules.items():
        (site / f"pack_{name}.py").write_text(code)
    project.configure(watchers={name: {"pack": name} for name in modules})
    return project.run("run", env={"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"})


def open_alerts(project):
    """Return the detail of each open health alert, by its title."""
    alerts = project.findings("health")
    return {alert["title"]: alert["detail"] for alert in alerts if alert["status"] == "open"}


def statuses(project):
    return {finding["finding_id"]: finding["status"] for finding in project.findings("watcher")}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"scan": raising(RuntimeError("boom"))}, "boom"),
        ({"scan": raising(OSError("boom"))}, "boom"),
        ({"scan": lambda *_: sys.exit(3)}, "SystemExit"),
        ({"scan": raising(asyncio.CancelledError())}, "CancelledError"),
        ({"scan": raising(GeneratorExit())}, "GeneratorExit"),
        ({"scan": raising(BaseExceptionGroup("tasks", [asyncio.CancelledError()]))}, "tasks"),
        ({"scan": raising(ScanFailed("bad \udcff"))}, r"^bad \?$"),
        ({"scan": raising(ValueError("bad \udcff"))}, r"bad \?$"),
        ({"scan": None}, "not callable"),
        ({"scan": lambda *_: None}, "NoneType instead of a Scan"),
        ({"scan": lambda *_: Scan(["text"])}, "hits"),
        ({"scan": lambda *_: Scan([Hit(rule=None, message="m")])}, "rule"),
        ({"scan": lambda *_: Scan([Hit(rule="r", message="m", severity="high")])}, "severity"),
        ({"scan": lambda *_: Scan(failures={"a.py": None})}, "failures"),
        ({"units": ("a\\",)}, "`units` is invalid"),
        ({"units": "*.py"}, "`units` is invalid"),
        ({"settings": ("!",)}, "`settings` is invalid"),
        ({"interval": "daily"}, "`interval` is invalid"),
        ({"guidance": None}, "`guidance` is invalid"),
    ],
)
def test_any_fault_of_a_pack_is_a_failed_scan(shell, changes, cause):
    with pytest.raises(ScanFailed, match=cause):
        watcher_with(**changes).scan(shell, [])


@pytest.mark.parametrize(
    "fix",
    [
        raising(RuntimeError()),
        raising(asyncio.CancelledError()),
        sys.exit,
        lambda *_: "tool --fix",
        lambda *_: None,
        lambda *_: ["a\0b"],
        lambda *_: ["\ud800"],
    ],
)
def test_any_fault_of_a_fixer_is_reported(fix):
    with pytest.raises(ScanFailed, match="`fix` function failed"):
        watcher_with(fix=fix).fix_argv([lint(1)])


@pytest.mark.parametrize("error", [Refusal(Reason.INVALID_INPUT, "no"), Interrupted("SIGTERM")])
@pytest.mark.parametrize("is_in_group", [False, True])
def test_refusals_and_signals_pass_through(shell, error, is_in_group):
    raised = BaseExceptionGroup("tasks", [ValueError(), error]) if is_in_group else error
    watcher = watcher_with(scan=raising(raised), fix=raising(raised))

    with pytest.raises(type(error)):
        watcher.scan(shell, [])
    with pytest.raises(type(error)):
        watcher.fix_argv([lint(1)])


def test_other_collections_and_unusual_file_names_are_accepted(shell):
    hit = Hit(rule="r", message="m", path="\udcff.py", line=10**30, severity=2)
    returned = Scan((hit,), {"a.py": 1}.keys(), {"\udcfe.py": "unreadable"})

    scan = watcher_with(units=["*.py"], scan=lambda *_: returned).scan(shell, [])

    assert (scan.hits, scan.scanned) == ([replace(hit, path="?.py", line=None)], {"a.py"})


def test_texts_that_cannot_be_saved_as_utf_8_are_repaired(shell):
    bad = "a\udcff"
    returned = Scan([Hit(rule=bad, message=bad, hint=bad, url=f"https://{bad}")], failures={"b.py": bad})
    watcher = watcher_with(domain=bad, guidance=bad, scan=lambda *_: returned)

    scan = watcher.scan(shell, [])

    assert scan.hits == [Hit(rule="a?", message="a?", hint="a?", url="https://a?")]
    assert scan.failures == {"b.py": "a?"}
    assert (watcher.domain, watcher.guidance) == ("a?", "a?")


@pytest.mark.integration
def test_a_beat_goes_on_and_the_alert_lasts_until_the_pack_works(green):
    faults = {
        "error": ("scan=lambda *_: 1 / 0", "cannot scan"),
        "cancelled": ("scan=lambda *_: throw(asyncio.CancelledError())", "cannot scan"),
        "surrogate": ("scan=lambda *_: throw(ScanFailed(chr(0xDCFF)))", "cannot scan"),
        "program": ("program='a' + chr(0)", "cannot scan"),
        "units": ("units=('!',)", "cannot scan"),
        "fix_surrogate": ("fix=lambda *_: throw(ScanFailed(chr(0xDCFF)))", "cannot run its fixer"),
        "fix_exit": ("fix=lambda *_: sys.exit(1)", "cannot run its fixer"),
    }
    modules = {name: MODULE.format(changes) for name, (changes, _) in faults.items()}
    titles = {f"The watcher {name} {what}" for name, (_, what) in faults.items()}

    for _ in range(2):
        assert (run_with_packs(green, modules).code, set(open_alerts(green))) == (0, titles)

    run_with_packs(green, dict.fromkeys(faults, WORKING))
    assert (green.findings("health"), list(statuses(green).values())) == ([], ["open"] * len(faults))


@pytest.mark.integration
def test_a_pack_that_does_not_load_raises_its_alert_and_closes_nothing(green):
    faults = {
        "missing": ("import missing_dependency", "No module named 'missing_dependency'"),
        "cancelled": ("raise asyncio.CancelledError", "CancelledError"),
        "number": ("PACK = 7", "int instead of a Pack"),
    }
    run_with_packs(green, dict.fromkeys(faults, WORKING))
    before = statuses(green)
    assert list(before.values()) == ["open"] * len(faults)

    done = run_with_packs(green, {name: WORKING + last_line for name, (last_line, _) in faults.items()})

    assert (done.code, statuses(green)) == (0, before)
    for name, (_, cause) in faults.items():
        assert cause in open_alerts(green)[f"The watcher {name} cannot scan"]

    run_with_packs(green, dict.fromkeys(faults, WORKING))
    assert (green.findings("health"), statuses(green)) == ([], before)


@pytest.mark.integration
def test_what_a_pack_prints_goes_to_stderr_and_leaves_the_json_valid(green):
    changes = "scan=lambda *args: print('in scan') or scan(*args), fix=lambda *_: print('in fix') or ()"

    done = run_with_packs(green, {"own": MODULE.format(changes) + "print('on import')"})

    assert json.loads(done.stdout)["exit_code"] == 0
    assert {"on import", "in scan", "in fix"} <= set(done.stderr.splitlines())
