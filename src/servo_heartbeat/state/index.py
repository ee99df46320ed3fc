"""Lists and downloads the artifacts that may hold one owner's state and claims."""

import heapq
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from copy import copy
from functools import cache, partial
from itertools import chain, islice, pairwise, tee
from pathlib import Path

from msgspec.structs import replace

from servo_heartbeat.config.environment import Runner
from servo_heartbeat.github.client import GitHub
from servo_heartbeat.github.errors import Forbidden, NotFound, TooLarge
from servo_heartbeat.github.models import Artifact
from servo_heartbeat.github.transport import run_in_background
from servo_heartbeat.state.artifact import MAX_ARCHIVE_BYTES, SIZE_LIMIT_MESSAGE, UnreadableArtifact, unpack
from servo_heartbeat.state.manifest import (
    NAMES_TRIED_BLINDLY,
    StateOwner,
    numbered_names,
    upload_names,
)
from servo_heartbeat.state.trust import TrustedRuns

_MAX_LISTED_ARTIFACTS = 500


class ArtifactIndex:
    """The repository's artifacts at one moment. Any method may raise GitHubError."""

    def __init__(self, github: GitHub, runner: Runner, owner: StateOwner, workspace: Path) -> None:
        self._github = github.limited()
        self._listings: dict[str, Future[Iterator[Artifact] | None]] = {}
        self._downloads = 0
        self._name_now = cache(self._fetch_repository_name)
        self.owner, self.workspace = owner, workspace
        self.runs = TrustedRuns(self._github, runner, workspace)
        self.former_targets: set[str] = set()  # the paths that the owner's target had before it was renamed
        self._subjects: dict[int, StateOwner] = {}  # by artifact id, as far as they are known

    @property
    def requests(self) -> int:
        """How many requests were made about single artifacts and their runs."""
        return self._downloads + self.runs.requests

    def prefetch(self, name: str, count: int = NAMES_TRIED_BLINDLY) -> None:
        """Start the requests for the first names, in parallel. Errors surface when a result is used."""
        run_in_background(self._github.repository)
        run_in_background(self._github.workflows)
        for upload_name in islice(upload_names(name, self.owner.target), count):
            self._request_listing(upload_name)

    def list_named(self, name: str) -> Iterator[Artifact]:
        """Return the artifacts that were saved as `name`, numbered or not, newest first, without forks'.

        It reads the names that were prefetched, and further ones until one is unused. Check the run of each
        artifact with `runs.get` before using it.
        """
        names: dict[str, None] = {}
        # Earlier releases numbered the artifacts of every target in one series.
        for series in (upload_names(name, self.owner.target), numbered_names(name)):
            for each, following in pairwise([*series, ""]):
                names[each] = None
                if not self._exists(each) and following not in self._listings:
                    break
        listings = [copy(listing) for each in names if (listing := self._request_listing(each).result())]
        newest_first = heapq.merge(*listings, key=lambda artifact: artifact.creation_order, reverse=True)
        return islice(
            (artifact for artifact in newest_first if artifact.is_from_own_run), _MAX_LISTED_ARTIFACTS
        )

    def is_taken(self, name: str) -> bool:
        """Return whether this run has recently uploaded an artifact of exactly this name."""
        newest = islice(copy(self._request_listing(name).result()) or (), 100)
        return any(self.runs.is_this_run(artifact.run_id) for artifact in newest)

    def is_own(self, subject: StateOwner) -> bool:
        """Return whether a state or a claim about `subject` is the owner's."""
        return subject.target in (self.owner.target, *self.former_targets) and self.is_own_repository(subject)

    def is_project(self, target: str) -> bool:
        """Return whether the checkout has a project at this path."""
        return (self.workspace / target / "oracle.sh").exists()

    def add_former_targets(self, targets: Iterable[str]) -> None:
        """Count the artifacts of these paths as the owner's, unless another project is there now."""
        self.former_targets.update(target for target in targets if not self.is_project(target))

    def note_subject(self, artifact_ids: Iterable[int], subject: StateOwner) -> None:
        """Remember whose these artifacts are. A listing does not show it, and each download is a request."""
        self._subjects.update(dict.fromkeys(artifact_ids, subject))

    def own_artifact_ids(self) -> list[int]:
        """Return the ids of the artifacts that are known to be the owner's."""
        return [artifact_id for artifact_id, subject in self._subjects.items() if self.is_own(subject)]

    def is_foreign(self, artifact: Artifact) -> bool:
        """Return whether the artifact is known to be another target's or another repository's."""
        return artifact.id in self._subjects and not self.is_own(self._subjects[artifact.id])

    def is_own_repository(self, subject: StateOwner) -> bool:
        """Return whether `subject` is in the owner's repository, under its present name or a former one."""
        own_name, name = ((each.repository or "").lower() for each in (self.owner, subject))
        if name == own_name:
            return True
        if subject.hosts_workflow and self.owner.hosts_workflow:
            return True
        # Either name may be a former one, because the input `repository` is not renamed with the repository.
        name_now = self._name_now(name) if name and own_name else None
        return name_now is not None and (name_now == own_name or name_now == self._name_now(own_name))

    def download(self, artifact: Artifact) -> dict[str, bytes]:
        """Return the artifact's files by name, or raise UnreadableArtifact."""
        if artifact.expired:
            raise UnreadableArtifact("has expired")
        if artifact.size_in_bytes > MAX_ARCHIVE_BYTES:
            raise UnreadableArtifact(SIZE_LIMIT_MESSAGE)
        self._downloads += 1
        try:
            return unpack(self._github.download_artifact(artifact.id, MAX_ARCHIVE_BYTES))
        except NotFound as error:
            raise UnreadableArtifact("is gone") from error
        except TooLarge as error:
            raise UnreadableArtifact(SIZE_LIMIT_MESSAGE) from error

    def _exists(self, name: str) -> bool:
        return self._request_listing(name).result() is not None

    def _request_listing(self, name: str) -> Future[Iterator[Artifact] | None]:
        if name not in self._listings:
            self._listings[name] = run_in_background(partial(self._fetch_first_page, name))
        return self._listings[name]

    def _fetch_first_page(self, name: str) -> Iterator[Artifact] | None:
        """Return a lazy listing of the artifacts of this name, or None if there are none.

        Each `copy` of the listing starts at the beginning, and no page is fetched twice.
        """
        artifacts = self._github.artifacts(name)
        first = next(artifacts, None)
        return tee(chain([first], artifacts), 1)[0] if first else None

    def _fetch_repository_name(self, name: str) -> str | None:
        """Return a repository's present name in lower case. GitHub redirects from a former one."""
        try:
            repository = self._github.at(replace(self._github.access, repository=name)).repository()
        except (NotFound, Forbidden):
            return None
        return (repository.full_name or name).lower()
