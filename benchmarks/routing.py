"""Measures the skill router through the real `heartbeat skills route --batch`.

    python benchmarks/routing.py [DATA]

DATA holds catalog.jsonl, of {id, name, description}, and queries.jsonl, of {id, text, gold, kind, exclude}.
A kind is `skill` (answerable), `gap` (its skills are excluded) or `none` (needs no skill).
The model-labelled cases in routing_cases.yaml are always measured.
"""

import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

CASES = Path(__file__).with_name("routing_cases.yaml")
COLUMNS = (
    "Queries | Answerable | Hit@1 | Recall@3 | Any@3 | Get a skill | False: gap | False: no-tool | At 80%"
)
BODY = "Do the next step, and check its result.\n" * 200  # of a usual length, as files are read and digested
PASSED_ON = ("PATH", "PYTHONPATH", "HEARTBEAT_CACHE", "SSL_CERT_FILE", "HF_")
COLD_RUNS = 7


class Project:
    def __init__(self, folder, catalog):
        self.folder = Path(folder)
        self.names = {skill["id"]: skill["name"] for skill in catalog}
        for skill in catalog:
            front = yaml.safe_dump({key: skill[key] for key in ("name", "description")}, width=10**6)
            file = self.folder / ".claude/skills" / skill["id"] / "SKILL.md"
            file.parent.mkdir(parents=True)
            file.write_text(f"---\n{front}---\n{BODY}")
        subprocess.run(["git", "init", "--quiet", folder], check=True)
        self.skills("approve", "--all")

    def skills(self, step, *options):
        variables = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
        variables["HOME"] = str(self.folder / "home")  # one without skills
        command = [sys.executable, "-m", "servo_heartbeat", "skills", step, self.folder, *options, "--json"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def routed(self, queries):
        batch = self.folder / "batch.jsonl"
        tasks = (query | {"exclude": [self.names[it] for it in query["exclude"]]} for query in queries)
        batch.write_text("\n".join(map(json.dumps, tasks)))
        routes = map(json.loads, self.skills("route", "--batch", batch).splitlines())
        return [
            query | route | {"gold": {self.names[it] for it in query["gold"]}}
            for query, route in zip(queries, routes, strict=True)
        ]

    def cold_seconds(self, task):
        started = time.perf_counter()
        self.skills("route", "--task", task)
        return time.perf_counter() - started


def row(title, results):
    answerable, gaps, needless = ([it for it in results if it["kind"] == k] for k in ("skill", "gap", "none"))
    # The fit that 80% of answerable queries reach, to compare methods apart from their thresholds.
    bar = sorted(map(best_fit, answerable))[len(answerable) // 5]
    figures = [
        f"{statistics.fmean(found(it, 1) for it in answerable):.2f}",
        f"{statistics.fmean(found(it, 3) / min(3, len(it['gold'])) for it in answerable):.2f}",
        f"{statistics.fmean(found(it, 3) > 0 for it in answerable):.2f}",
        *(share(bool(it["selected"]) for it in group) for group in (answerable, gaps, needless)),
        ", ".join(share(best_fit(it) >= bar for it in group) for group in (gaps, needless)),
    ]
    print(f"| {title} | {len(answerable)} | {' | '.join(figures)} |", flush=True)


def found(result, first):
    return sum(candidate["name"] in result["gold"] for candidate in result["candidates"][:first])


def best_fit(result):
    return max((candidate["fit"] for candidate in result["candidates"]), default=0)


def share(flags):
    flags = list(flags)
    return f"{statistics.fmean(flags):.0%}" if flags else "-"


def is_for_tuning(query):
    """By task, so that the variants of one task are on one side."""
    return hashlib.sha256(query["id"].partition("#")[0].encode()).digest()[0] % 2 == 0


def among(size, query, ids):
    """The query with a catalog of its own: its skills, and others at random."""
    others = sorted(set(ids) - {*query["gold"], *query["exclude"]})
    random.Random(query["id"]).shuffle(others)
    kept = {*query["gold"], *others[: max(size - len(query["gold"]), 0)]}
    return query | {"exclude": [it for it in ids if it not in kept]}


def measure_data(data, folder):
    catalog, queries = (
        [json.loads(line) for line in (data / name).read_text(encoding="utf-8").split("\n") if line]
        for name in ("catalog.jsonl", "queries.jsonl")
    )
    project = Project(folder, catalog)
    for size in (len(catalog), 30, 5):
        results = project.routed([among(size, query, project.names) for query in queries])
        row(f"{size} skills, all", results)
        row(f"{size} skills, tuning half", [it for it in results if is_for_tuning(it)])
        row(f"{size} skills, held-out half", [it for it in results if not is_for_tuning(it)])
    seconds = [project.cold_seconds(queries[0]["text"]) for _ in range(COLD_RUNS)]
    print(f"\nA cold route over {len(catalog)} skills: {statistics.median(seconds):.2f} s (median)")


def measure_cases(folder):
    document = yaml.safe_load(CASES.read_text(encoding="utf-8"))
    catalog = [{"id": name, "name": name, "description": text} for name, text in document["skills"].items()]
    queries = []
    for case in document["cases"]:
        gold = case.get("gold", [])
        queries.append(case | {"gold": gold, "exclude": [], "kind": "skill" if gold else "none"})
        if gold:
            queries.append(case | {"gold": [], "exclude": gold, "kind": "gap"})
    row(f"{len(catalog)} skills, logs, issues and findings", Project(folder, catalog).routed(queries))


def main():
    print(f"| {COLUMNS} |\n{'|---' * len(COLUMNS.split('|'))}|")
    with tempfile.TemporaryDirectory() as folder:
        measure_cases(Path(folder, "cases"))
        if sys.argv[1:]:
            measure_data(Path(sys.argv[1]), Path(folder, "data"))


if __name__ == "__main__":
    main()
