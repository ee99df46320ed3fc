"""Reads the dependencies that a project declares, and edits its manifests to keep one release out."""

import ast
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from servo_heartbeat.diagnosis.versions import PYTHON_NAME, python_name
from servo_heartbeat.findings import Ecosystem, VersionChange
from servo_heartbeat.system.git import Blob, Change, FileMode, Patch
from servo_heartbeat.workspace.factory import WorkspaceFactory

Manifests = Mapping[str, Blob]  # by their path in the repository

_MAX_MANIFESTS = 30
_MAX_MANIFEST_BYTES = 2**18
_MANIFEST = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|package\.json|(tests?/)?[^/]*requirements[^/]*\.txt|requirements/[^/]+\.txt"
)
_CLAUSE = r"(?:[<>]=?|[!=~]=)=? *[\w.*+!-]+"
# A requirement up to the end of its versions. One with a URL or a hash does not match.
_REQUIREMENT = rf"(?P<name>{PYTHON_NAME})(?: ?\[[\w, .-]*\])?(?P<versions> *{_CLAUSE}(?: *, *{_CLAUSE})*)?"
_IN_A_LINE = re.compile(rf"^[ \t]*{_REQUIREMENT}(?=[ \t]*(?:[;#]|\r?$))", re.MULTILINE)
_IN_A_STRING = re.compile(rf"""(?<=["']){_REQUIREMENT}(?= *[;"'])""")
_CFG_REQUIREMENTS = re.compile(
    r"^(?:install_requires|tests_require) *=.*\n(?:[ \t].*\n?)*"
    r"|^\[options\.extras_require\].*\n(?:[^\[\n].*\n?|\n)*",
    re.MULTILINE,
)
_PROJECT_DEPENDENCIES = re.compile(r"^\[project\](?:(?!^\[)[\s\S])*?^dependencies *= *\[(\s*)", re.MULTILINE)
_SETUP_KEYWORDS = ("install_requires", "extras_require", "tests_require")
_NPM_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies")
_NPM_RANGE = re.compile(r"(?:[\^~]|[<>]=?)?\d[\w.*-]*(?: +[<>]=?\d[\w.-]*)?")
_PARSE_ERRORS = (ValueError, SyntaxError, AttributeError, TypeError, RecursionError)


def read_manifests(workspaces: WorkspaceFactory) -> Manifests:
    """Return the target's own manifests on the base."""
    store, prefix = workspaces.patch_store, workspaces.base.prefix
    paths = [path for path in store.entries if path.startswith(prefix)]
    paths = [path for path in paths if _MANIFEST.fullmatch(path.removeprefix(prefix))][:_MAX_MANIFESTS]
    blobs = zip(paths, store.blobs([store.entries[path] for path in paths]), strict=True)
    return {
        path: blob
        for path, blob in blobs
        if blob and blob.mode is not FileMode.SYMLINK and len(blob.content) <= _MAX_MANIFEST_BYTES
    }


def declared_packages(manifests: Manifests) -> set[tuple[Ecosystem, str]]:
    found = (match for path, blob in manifests.items() for match in _requirements(path, text_of(blob)))
    declared = {(Ecosystem.PYTHON, python_name(match["name"])) for match in found}
    for blob in (blob for path, blob in manifests.items() if path.endswith("package.json")):
        with suppress(*_PARSE_ERRORS):
            sections = map(json.loads(text_of(blob)).get, _NPM_SECTIONS)
            declared |= {(Ecosystem.NPM, name) for section in sections if section for name in section}
    return declared


def pins(change: VersionChange, manifests: Manifests) -> list[Patch]:
    """Return patches that keep the bad release out, the narrowest first.

    The second is for when the releases between the good and the bad one fail too.
    """
    pin, not_bad = (_pin_npm, "<") if change.ecosystem is Ecosystem.NPM else (_pin_python, "!=")
    edits = (pin(change.package, limit, manifests) for limit in (not_bad + change.bad, f"<={change.good}"))
    return [_as_patch(texts, manifests) for texts in edits if texts]


def text_of(blob: Blob) -> str:
    return blob.content.decode(errors="surrogateescape")


def _as_patch(texts: Mapping[str, str], manifests: Manifests) -> Patch:
    return tuple(
        Change(path, manifests[path], Blob(manifests[path].mode, text.encode(errors="surrogateescape")))
        for path, text in sorted(texts.items())
    )


def _pin_python(package: str, limit: str, manifests: Manifests) -> dict[str, str]:
    """Return the new text of each manifest that declares the package, or else of one that can."""
    edited = {}
    for path, blob in manifests.items():
        text = text_of(blob)
        for match in reversed(_requirements(path, text)):
            if python_name(match["name"]) == package:
                added = f",{limit}" if match["versions"] else limit
                edited[path] = text = text[: match.end()] + added + text[match.end() :]
    return edited or _add_python_requirement(package + limit, manifests)


def _add_python_requirement(requirement: str, manifests: Manifests) -> dict[str, str]:
    """Declare a package that only another dependency asks for."""
    for path in sorted(manifests, key=lambda path: (not path.endswith(".txt"), len(path))):
        text = text_of(manifests[path])
        if path.endswith(".txt"):
            newline = "\r\n" if "\r\n" in text else "\n"
            return {path: f"{text.rstrip()}{newline}{requirement}{newline}".lstrip()}
        if path.endswith(".toml") and (start := _PROJECT_DEPENDENCIES.search(text)):
            return {path: f'{text[: start.end()]}"{requirement}",{start[1] or " "}{text[start.end() :]}'}
    return {}


def _requirements(path: str, text: str) -> list[re.Match[str]]:
    """Return the place of each Python requirement in a manifest, in order."""
    with suppress(*_PARSE_ERRORS):
        match PurePosixPath(path).suffix:
            case ".txt":
                return list(_IN_A_LINE.finditer(text))
            case ".cfg":
                blocks = _CFG_REQUIREMENTS.finditer(text)
                return [found for block in blocks for found in _IN_A_LINE.finditer(text, *block.span())]
            case ".toml" | ".py":
                # A string is a requirement if the parser sees a change to it as one.
                read = _pyproject_strings if path.endswith(".toml") else _setup_strings
                declared = list(read(text))
                return [
                    match
                    for match in _IN_A_STRING.finditer(text)
                    if any(string.startswith(match[0]) for string in declared)
                    and list(read(f"{text[: match.end()]}_{text[match.end() :]}")) != declared
                ]
    return []


def _pyproject_strings(text: str) -> Iterator[str]:
    document = tomllib.loads(text)
    project = document.get("project", {})
    groups = [
        *project.get("optional-dependencies", {}).values(),
        *document.get("dependency-groups", {}).values(),
    ]
    for group in (project.get("dependencies", []), *groups):
        yield from (item for item in group if isinstance(item, str))


def _setup_strings(text: str) -> Iterator[str]:
    """Yield the strings in the lists of `setup`'s keywords, and of variables that are named like them."""
    for node in ast.walk(ast.parse(text)):
        is_keyword = isinstance(node, ast.keyword) and node.arg in _SETUP_KEYWORDS
        is_variable = isinstance(node, ast.Assign) and "require" in ast.unparse(node.targets[0]).lower()
        if is_keyword or is_variable:
            lists = (inner for inner in ast.walk(node) if isinstance(inner, ast.List | ast.Tuple))
            items = (item for inner in lists for item in inner.elts)
            yield from (str(item.value) for item in items if isinstance(item, ast.Constant))


def _pin_npm(package: str, limit: str, manifests: Manifests) -> dict[str, str]:
    """Narrow the package's range in package.json, or add an override if only a dependency asks for it."""
    for path in (path for path in manifests if path.endswith("package.json")):
        text = text_of(manifests[path])
        with suppress(*_PARSE_ERRORS):
            document = json.loads(text)
            ranges = {document.get(section, {}).get(package) for section in _NPM_SECTIONS} - {None}
            if not ranges:
                document.setdefault("overrides", {})[package] = limit
                indent = re.search(r"^[ \t]+", text, re.MULTILINE)
                return {path: json.dumps(document, indent=indent and indent[0], ensure_ascii=False) + "\n"}
            for old in ranges:
                text = _with_range(text, package, old, _narrowed(old, limit))
            return {path: text} if text != text_of(manifests[path]) else {}
    return {}


def _narrowed(versions: str, limit: str) -> str:
    """Return an npm range with the limit. A URL, an alias or a tag of its own is left as it is."""
    if versions in ("", "*", "x", "latest"):
        return limit
    parts = [part.strip() for part in versions.split("||")]
    if not all(map(_NPM_RANGE.fullmatch, parts)):
        return versions
    return " || ".join(f"{part} {limit}" for part in parts)


def _with_range(text: str, package: str, old: str, new: str) -> str:
    entry = re.compile(rf'("{re.escape(package)}"\s*:\s*)"{re.escape(old)}"')
    return entry.sub(lambda match: f'{match[1]}"{new}"', text)
