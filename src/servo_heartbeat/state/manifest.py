"""The manifest that is saved with the state, the claim, and the names of their artifacts."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice

from msgspec import Struct, field

from servo_heartbeat.findings import digest

DEFAULT_ARTIFACT_NAME = "servo-triage"
MANIFEST_FILE = "memory.json"
CLAIM_FILE = "claim.json"
# The composite action cannot tell why an upload failed, and tries this many names. So any of them may be the
# only one in use.
NAMES_TRIED_BLINDLY = 3

_MAX_ARTIFACTS_PER_NAME = 50  # in one run
_SHARED_NAMES = 2
_MAX_WORKFLOWS = 4
_MAX_SETTLED_KEYS = 3000  # A run can be re-run for 30 days, and an hourly beat adds up to three keys.
_MAX_OWN_ARTIFACTS = 1000  # the 500 states that a search lists, and a claim for each
_NAME_SUFFIX = re.compile(r"(\.claim|\.triage-only)?(\.target-[0-9a-f]{16})?(\.[0-9]{1,2})?$")
_MEMBER_NAME = re.compile(r".+\.fleet\..+\.[0-9a-f]{16}")


class StateOwner(Struct, frozen=True):
    """What a state is about. Steps of one workflow may use one artifact name for different targets."""

    repository: str | None
    target: str
    # Whether it is the workflow's own repository, which stays true after a rename. None in earlier releases.
    hosts_workflow: bool | None = None


class StateLoss(Struct, frozen=True):
    """A record that saved state was lost, so that earlier spending is unknown."""

    cause: str
    until: datetime  # when any unrecorded spending has left the 24-hour window


class Examined(Struct, frozen=True):
    """The artifacts that a state includes, or that are known to be of no use to it."""

    before: datetime | None  # all that were created before this
    ids: list[int]  # and these
    # The workflows that were not seen to run heartbeat. Each still trusts its own artifacts among those.
    unrecognised: list[int] = field(default_factory=list)


class StateManifest(Struct):
    """Describes a saved state: whose it is, where it came from, and which spending it covers."""

    subject: StateOwner
    step: str = ""  # the job that restored the state; its later steps continue from the same folder
    origin: str = ""  # where the state came from, as a sentence for the report
    loss: StateLoss | None = None
    # The keys of the run attempts, claims and claim artifacts whose spending is in the ledger.
    settled: list[str] = field(default_factory=list, name="accounted")
    examined: Examined | None = None  # None in earlier releases, and if nothing was restored
    folder_id: str = ""  # the same in all states that the steps of one job save
    workflows: list[int] = field(default_factory=list)  # the ids of the last workflows that saved it
    # The ids of the subject's earlier states and claims. A target that shares the name need not read them.
    own_artifacts: list[int] = field(default_factory=list)
    former_targets: list[str] = field(default_factory=list)  # the target's paths before it was renamed

    def add_own_artifacts(self, ids: Iterable[int]) -> None:
        self.own_artifacts = sorted({*self.own_artifacts, *ids})[-_MAX_OWN_ARTIFACTS:]

    def add_workflows(self, *ids: int) -> None:
        newest_first = dict.fromkeys(reversed([*self.workflows, *ids]))
        self.workflows = list(newest_first)[:_MAX_WORKFLOWS][::-1]

    def mark_settled(self, *keys: str) -> None:
        """Record that the ledger covers these keys, so that they are not charged again."""
        self.settled = list(dict.fromkeys([*self.settled, *keys]))[-_MAX_SETTLED_KEYS:]


class Claim(Struct, frozen=True):
    """The most that a run may spend.

    It is uploaded before the first paid request, in case the runner is lost before it saves the ledger.
    """

    id: str
    subject: StateOwner
    attempt: str
    usd: Decimal


def attempt_key(run_id: object, attempt: int) -> str:
    """Return the key for one attempt of a workflow run. Each re-run is a new attempt."""
    return f"run-{run_id}-{attempt}"


def numbered_names(name: str) -> Iterator[str]:
    """Yield `name`, `name.2`, `name.3` and so on, because each artifact of a run needs its own name."""
    yield name
    yield from (f"{name}.{number}" for number in range(2, _MAX_ARTIFACTS_PER_NAME + 1))


def upload_names(name: str, target: str = ".") -> Iterator[str]:
    """Yield the names to try for an upload, in order.

    After the first two, a subfolder has names of its own. So the jobs of a matrix over `target` do not
    compete for names, and need not download each other's states.
    """
    if target == ".":
        yield from numbered_names(name)
    else:
        yield from islice(numbered_names(name), _SHARED_NAMES)
        yield from numbered_names(f"{name}.target-{digest(target)}")


def claim_name(name: str) -> str:
    return f"{name}.claim"


def triage_only_name(name: str) -> str:
    """Return the name for state that must never be restored, because it is not based on the newest state."""
    return f"{name}.triage-only"


def base_name(artifact: str) -> str:
    """Return the `artifact-name` input that an artifact was saved under, without any suffix or number."""
    return _NAME_SUFFIX.sub("", artifact, count=1)


def plan_name(name: str) -> str:
    """Return the artifact name of a fleet's plan."""
    return f"{name}.plan"


def member_name(name: str, repository: str) -> str:
    """Return the artifact name for one repository of a fleet.

    The digest keeps repositories that are named `x.2` or `x.claim` apart from `x`.
    """
    key = repository.lower()
    return f"{name}.fleet.{key.replace('/', '.')}.{digest(key)}"


def is_member_name(name: str) -> bool:
    return bool(_MEMBER_NAME.fullmatch(name))
