"""Gathers what the rules need to know about a base commit."""

from collections.abc import Collection
from functools import cache, partial

from servo_heartbeat.proof.rules.base import RuleContext, text_of
from servo_heartbeat.proof.rules.test_files import configured_tests
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.workspace.patch_store import PatchStore

_MAX_FILES_SEARCHED = 300  # of those that contain the text


def read_rule_context(
    store: PatchStore, *, prefix: str, protect: tuple[str, ...], oracle_text: str, secrets: Secrets
) -> RuleContext:
    """Return the context for patches on the store's base."""
    tracked = frozenset(store.entries)
    read = cache(partial(_read, store))
    tests = configured_tests(tracked, prefix, read)
    search = partial(_search, store)
    return RuleContext(
        protect, prefix, oracle_text, tracked, secrets, test_files=tests, search=search, read=read
    )


def _read(store: PatchStore, path: str) -> str:
    return text_of(store.blobs([store.entries[path]])[0]) if path in store.entries else ""


def _search(store: PatchStore, texts: Collection[str]) -> dict[str, str]:
    # Tests come first, because most searches are for them.
    paths = sorted(store.paths_with(texts), key=lambda path: "test" not in path and "spec" not in path)
    del paths[_MAX_FILES_SEARCHED:]
    blobs = store.blobs([store.entries[path] for path in paths])
    return {path: text_of(blob) for path, blob in zip(paths, blobs, strict=True)}
