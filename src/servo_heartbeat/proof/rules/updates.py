"""The rule for the repair of a dependency update: undoing or weakening the update is no repair.

The update shows which packages it is about. A patch may raise their versions, give other files the same
versions, and change any other dependency.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from servo_heartbeat.proof.rules.base import Violation, text_of
from servo_heartbeat.proof.rules.manifests import is_lock_file, read_settings
from servo_heartbeat.proof.rules.table import Rule
from servo_heartbeat.system.git import Blob, Change, Patch
from servo_heartbeat.workspace.workspace import is_manifest

_Version = tuple[int, ...]

_NAME = r"[A-Za-z@][\w@./-]{0,200}"
_VERSION = re.compile(r"(?<![\w.])v?(\d{1,20}(?:\.\d{1,20}){0,5})")
# In TOML and JSON: the start of a key whose setting says what is installed.
_SECTION = re.compile(
    r"""(?:[^=]*?[.-])?(?:\w*[dD]ependenc[\w-]+ | requires?(?:-dev)? | overrides | resolutions | sources
    | patch\.[\w-]+ | replace | packages)(?=[.=])""",
    re.VERBOSE,
)
_ONLY_FEATURES = re.compile(r"[^=]*[.-](extras|features)=")
_NAME_AND_VERSION = re.compile(
    rf"""(?<![\w@./-])(?!version\b)({_NAME})(?:\[[^\]]*\])?["',:(\s<>=!~^]+(?=v?\d)"""
)
# A comment, an option of pip, the end of a line, or the comma between two strings of a list.
_BETWEEN_ENTRIES = re.compile(
    r"""(?:^|\s)(?:\#|//|--hash).* | \\?\r?\n | (?<=["']),\s*(?=["'][A-Za-z@])""", re.M | re.X
)
# An upper limit, an exclusion, a condition, a wildcard, or a place other than the registry.
_NOT_A_LOWER_LIMIT = re.compile(r"[<;*/:]|!=|=>")
_LOCKED = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf'^name = "({_NAME})"\s+version = "(\d[^"]*)',  # uv, Poetry, PDM and Cargo
        rf'"(?:node_modules/)?({_NAME})": \{{[^{{}}]*?"version": "=*(\d[^"]*)',  # npm and Pipenv
        rf'^ {{12}}"name": "({_NAME})",\s+"version": "v?(\d[^"]*)',  # Composer
        r'^"?(@?[\w./-]+)@.*:\s+version:? "?(\d[^"\s]*)',  # Yarn
        r"^  '?/?(@?[\w./-]+)@(\d[\w.-]*)",  # pnpm
        rf"^    ({_NAME}) \((\d[^)]*)\)",  # Bundler
    )
)
# Where a module of the project is imported in place of a package, and where packages are copied or patched.
_OWN_COPY = re.compile(
    r"(?:(?:src|lib|tests?)/)?(?P<module>\w+)(?:/__init__)?\.py"
    r"|(?:.*/)?(?:_?vendor(?:ed)?|third[_-]party|patches)/(?P<copy>[\w-]+)(?:[/.+@].*)?"
)


class _Requirement(Struct, frozen=True):
    """One entry of a manifest."""

    text: str
    section: str
    name: str  # empty if the entry does not show it, as in a pom.xml
    versions: str

    @property
    def numbers(self) -> list[_Version]:
        return _numbers(self.versions)


def check_update_is_kept(update: Patch, patch: Patch, prefix: str) -> Iterator[Violation]:
    """Yield a violation for each file in which the patch, which follows the update, undoes some of it."""
    added = {entry for change in update for entry in _added_entries(change)}
    targets = _new_versions(update, added)
    updated_files = {change.path for change in update}
    why: str | None
    for change in patch:
        if change.after is None and (change.path in updated_files or is_lock_file(change.path)):
            why = "Do not delete this file"
        elif is_lock_file(change.path):
            why = _check_lock(change, targets)
        elif is_manifest(change.path):
            why = _check_manifest(change, added, targets)
        else:
            why = _check_own_copy(change, targets, prefix)
        if why:
            yield Violation(Rule.UPDATE_UNDONE, change.path, f"{why}. Adapt the code to the update instead.")


def describe_versions(update: Patch) -> list[str]:
    """Return each entry of a manifest that the update changes, and then each locked version."""
    lines = []
    for change in sorted(update, key=lambda change: is_lock_file(change.path)):
        lines.append(f"{change.path}:")
        if is_lock_file(change.path):
            old, new = _locked(change.before), _locked(change.after)
            lines += (
                f"  {name}: {', '.join(sorted(old.get(name, ['none'])))} -> {', '.join(sorted(versions))}"
                for name, versions in new.items()
                if versions != old.get(name)
            )
        else:
            before, after = _entries(change.path, change.before), _entries(change.path, change.after)
            lines += sorted(f"  before: {entry.text}" for entry in before - after)
            lines += sorted(f"  now: {entry.text}" for entry in after - before)
    return lines


def updated_packages(update: Patch) -> tuple[str, ...]:
    """Return the packages whose entries in manifests change or, if there are none, whose locks change."""
    added = {entry for change in update for entry in _added_entries(change)}
    return tuple(sorted({entry.name for entry in added} - {""} or _new_versions(update, added)))


def _new_versions(update: Patch, added: Collection[_Requirement]) -> dict[str, _Version]:
    """Return the packages that the update is about, each with the highest version that it names."""
    named = [(entry.name, number) for entry in added if entry.name for number in entry.numbers[:1]]
    # An update that only raises an upper limit is about the versions just below that limit.
    named += [(entry.name, _highest_old_version(entry, update)) for entry in added if entry.name]
    for change in (change for change in update if is_lock_file(change.path)):
        old = _locked(change.before)
        for name, versions in _locked(change.after).items():
            named += [(name, _number(version)) for version in versions - old.get(name, versions)]
    return dict(sorted(named))


def _highest_old_version(entry: _Requirement, update: Patch) -> _Version:
    """Return the highest version that the entry's package had in a manifest before the update."""
    before = (old for change in update for old in _entries(change.path, change.before))
    return max((number for old in before if old.name == entry.name for number in old.numbers), default=())


def _check_manifest(
    change: Change, by_update: Collection[_Requirement], targets: Mapping[str, _Version]
) -> str | None:
    before, after = _entries(change.path, change.before), _entries(change.path, change.after)
    added = after - before
    for entry in sorted(added, key=lambda entry: entry.text):
        for name in _names_in(entry.text) & targets.keys():
            as_updated = [other.versions for other in by_update if other.name == name]
            if entry.name != name or not _is_no_earlier(entry.versions, as_updated, targets[name]):
                return f"Undo `{entry.text[:80]}`: it can keep the new version of {name} out"
    replaced = {(entry.section, entry.name) for entry in added if entry.name}
    for entry in sorted(before - after, key=lambda entry: entry.text):
        if (entry in by_update or entry.name in targets) and (entry.section, entry.name) not in replaced:
            return f"Keep `{entry.text[:80]}`"
    return None


def _is_no_earlier(versions: str, as_updated: Collection[str], target: _Version) -> bool:
    """Return whether a range is the update's own, or adds only a lower limit at `target` or later."""
    known = {clause.strip() for each in as_updated for clause in each.split(",")}
    new = ",".join(clause for clause in versions.split(",") if clause.strip() not in known)
    numbers = _numbers(new)
    return versions in as_updated or (
        bool(numbers) and min(numbers) >= target and not _NOT_A_LOWER_LIMIT.search(new)
    )


def _check_lock(change: Change, targets: Mapping[str, _Version]) -> str | None:
    before, after = _locked(change.before), _locked(change.after)
    for name in sorted(targets.keys() & after.keys()):
        old, new = before.get(name, set()), after[name]
        lowest_allowed = max(map(_number, old), default=targets[name])
        if any(_number(version) < lowest_allowed for version in [*(new - old), max(new, key=_number)]):
            return f"Do not lock an earlier version of {name}"
        if others := _archives(name, change.after) - _archives(name, change.before) - set(map(_number, new)):
            return f"Do not point {name} at the files of version {'.'.join(map(str, min(others)))}"
    return None


def _check_own_copy(change: Change, targets: Collection[str], prefix: str) -> str | None:
    found = None if change.before else _OWN_COPY.fullmatch(change.path.removeprefix(prefix))
    name = _normal_name(found["module"] or found["copy"]) if found else ""
    return f"Remove this file: it takes the place of {name}" if name in targets else None


def _added_entries(change: Change) -> set[_Requirement]:
    return _entries(change.path, change.after) - _entries(change.path, change.before)


def _entries(path: str, blob: Blob | None) -> set[_Requirement]:
    """Return the entries of a manifest that may say what is installed. A lock file has none."""
    name, text = posixpath.basename(path), text_of(blob)
    if is_lock_file(path):
        return set()
    if not name.endswith((".toml", ".json", "Pipfile")):
        lines = (line.strip().rstrip(",") for line in _BETWEEN_ENTRIES.split(text))
        return {_requirement(line, "", "", line) for line in lines if line}
    settings = read_settings("pyproject.toml" if name == "Pipfile" else name, text) or ()
    sections = ((setting, _SECTION.match(setting)) for setting in settings)
    return {
        _requirement(setting, section[0], *setting[section.end() :].split("=", 1))
        for setting, section in sections
        if section and not _ONLY_FEATURES.match(setting)
    }


def _requirement(text: str, section: str, key: str, value: str) -> _Requirement:
    """Read an entry. The package's name starts the value, as in `foo>=2`, or else it is the key."""
    if found := _NAME_AND_VERSION.search(value):
        versions = value[found.end(1) :]
        if versions.startswith("["):  # Skip the extras in `foo[extra]>=2`.
            versions = versions.rpartition("]")[2]
        return _Requirement(text, section + key, _normal_name(found[1]), versions.strip("\"',:()] "))
    return _Requirement(text, section, _normal_name(key.removeprefix(".").removesuffix(".version")), value)


def _locked(blob: Blob | None) -> dict[str, set[str]]:
    """Return the versions of each package in a lock file."""
    text, versions = text_of(blob), defaultdict(set)
    for pattern in _LOCKED:
        for name, version in pattern.findall(text):
            versions[_normal_name(name)].add(version)
    return dict(versions)


def _archives(name: str, blob: Blob | None) -> set[_Version]:
    """Return the versions in the names of the package's files that a lock file points to."""
    stem = "[-_.]".join(map(re.escape, posixpath.basename(name).split("-")))
    return set(map(_number, re.findall(rf"(?i)/{stem}-(\d[\d.]*)", text_of(blob))))


def _names_in(text: str) -> set[str]:
    """Return everything in an entry that could be a package's name, as in `overrides.bar.foo=1`."""
    words = re.findall(r"@[\w.-]+/[\w.-]+|[\w.-]+(?:/[\w.-]+)*", text)
    parts = (word.split(".") for word in words)
    return {
        _normal_name(".".join(each[start:end]))
        for each in parts
        for start in range(min(len(each), 10))
        for end in range(start + 1, min(len(each), 10) + 1)
    }


def _normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _numbers(text: str) -> list[_Version]:
    """Return the versions in a text, without trailing zeros, so that 2 and 2.0 are equal."""
    return [tuple(map(int, re.sub(r"(\.0+)+$", "", found).split("."))) for found in _VERSION.findall(text)]


def _number(version: str) -> _Version:
    return next(iter(_numbers(version)), ())
