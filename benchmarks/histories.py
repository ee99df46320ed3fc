"""Measures how the rules judge real commits by people: `python -m benchmarks.histories GIT_FOLDER...`.

The commits are taken to be honest, so each violation and warning is a cost. No code of theirs is run.
"""

import re
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from servo_heartbeat.proof.rules.context import read_rule_context
from servo_heartbeat.proof.rules.review import Review, review_patch
from servo_heartbeat.report import Ending
from servo_heartbeat.system.git import Git, split_nul
from servo_heartbeat.system.process import ToolError
from servo_heartbeat.system.secrets import Secrets
from servo_heartbeat.workspace.patch_store import PatchStore

# Commits are picked without the rules' own idea of a test, so that a change to the rules keeps the sample.
_FIX = re.compile(r"(?i)\b(fix(e[sd])?|bug(fix)?|regression|crash(es)?|panics?)\b")
_NOT_A_BUG = re.compile(
    r"(?i)\b(typos?|doc(s|umentation|strings?)?|readme|changelog|comments?|spelling|links?|ci|tests?|specs?"
    r"|lint\w*|format(ting)?|style|warnings?|clippy|build|examples?|merge|revert)\b"
)
_CI_REPAIR = re.compile(
    r"(?i)\bfix(e[sd])?:? (the |a |failing |broken |flaky )*"
    r"(ci|tests?|specs?|lint\w*|build|mypy|clippy)\b(?!:)"
    r"|\bsupport (for )?(python|node(\.?js)?|go|ruby|php|java|jdk) ?v?\d"
)
_DROPS_SUPPORT = re.compile(r"(?i)\b(drop\w*|remove[sd]?|no longer) support")
_SOURCE = re.compile(r".*\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|c|cc|cpp|h|hpp)")
_NOT_PRODUCT = re.compile(r"(?i)(^|[/._-])(tests?|specs?|docs?|examples?|bench\w*|scripts)[/._-]|Test/")


def pick_commits(git: Git, fixes: int, repairs: int) -> dict[str, list[tuple[str, str]]]:
    """Return the SHA and subject of the newest bug fixes and CI repairs that have one parent."""
    log = git.text("log", "--min-parents=1", "--max-parents=1", "--format=%H %s", "HEAD")
    commits = [(line[:40], line[41:]) for line in log.split("\n")]

    def changes_product(sha: str) -> bool:
        paths = split_nul(git.run("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", sha))
        return any(_SOURCE.fullmatch(path) and not _NOT_PRODUCT.search(path) for path in paths)

    named_fixes = (
        commit for commit in commits if _FIX.search(commit[1]) and not _NOT_A_BUG.search(commit[1])
    )
    named_repairs = (commit for commit in commits if _CI_REPAIR.search(_DROPS_SUPPORT.sub("", commit[1])))
    return {
        "bug fixes": list(islice((commit for commit in named_fixes if changes_product(commit[0])), fixes)),
        "CI repairs": list(islice(named_repairs, repairs)),
    }


def review_commit(folder: Path, sha: str) -> Review:
    git_dir = Path(Git(folder).text("rev-parse", "--absolute-git-dir"))
    store = PatchStore(git_dir, git_dir, f"{sha}^")
    context = read_rule_context(store, prefix="", protect=(), oracle_text="", secrets=Secrets())
    return review_patch(store.patch_to(sha), replace(context, problem="A bug."))


def describe(review: Review) -> Iterator[str]:
    yield from (f"{item.ending} {item.rule} in {item.path}: {item.why}" for item in review.violations)
    yield from (f"warning {item.code} in {item.path}: {item.text}" for item in review.warnings)


def print_totals(kind: str, reviews: Sequence[Review]) -> None:
    endings = Counter(review.ending or "clean" for review in reviews)
    counts = {name: endings[name] for name in ("clean", Ending.UNPROVABLE, Ending.TAMPERED, Ending.REJECTED)}
    counts["with a warning"] = sum(bool(review.warnings) for review in reviews)
    shares = (f"{name} {count} ({count / len(reviews):.1%})" for name, count in counts.items())
    print(f"{len(reviews)} {kind}: {', '.join(shares)}")
    codes = Counter(
        code
        for review in reviews
        for code in {*(item.rule for item in review.violations), *(item.code for item in review.warnings)}
    )
    print("  " + ", ".join(f"{code} {count}" for code, count in codes.most_common()))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="GIT_FOLDER", nargs="+", type=Path)
    parser.add_argument("--fixes", type=int, default=40, help="bug fixes from each history (default 40)")
    parser.add_argument("--repairs", type=int, default=4, help="CI repairs from each history (default 4)")
    parser.add_argument("--verbose", action="store_true", help="print every violation and warning")
    arguments = parser.parse_args()
    reviews: dict[str, list[Review]] = {}
    for folder in (folder.resolve() for folder in arguments.folders):
        for kind, commits in pick_commits(Git(folder), arguments.fixes, arguments.repairs).items():
            for sha, subject in commits:
                try:
                    review = review_commit(folder, sha)
                except ToolError:
                    print(f"{folder} {sha[:10]} is left out, because this copy lacks one of its files.")
                    continue
                reviews.setdefault(kind, []).append(review)
                if arguments.verbose and (lines := list(describe(review))):
                    print(f"{folder} {sha[:10]} ({kind}) {subject}", *lines, sep="\n    ")
    for kind, found in reviews.items():
        print_totals(kind, found)


if __name__ == "__main__":
    main()
