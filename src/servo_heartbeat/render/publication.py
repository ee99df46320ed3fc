"""What `publish` did: for a terminal, and as a job summary."""

from collections.abc import Iterator

from rich.console import Group

from servo_heartbeat.records.publication import Act, Publication, Write
from servo_heartbeat.render.escape import fenced, link, shorten
from servo_heartbeat.render.lines import Line, Verbatim
from servo_heartbeat.render.markdown import bullets, folded, notice_list, page, section
from servo_heartbeat.render.words import counted

_ROWS = 50  # With bodies cut to their length below, a summary stays under GitHub's 1 MiB.
_BODY = 4000
_ACTS = {
    Act.PUSH: "Push",
    Act.OPEN_PULL_REQUEST: "Propose",
    Act.OPEN_ISSUE: "Open",
    Act.EDIT: "Edit",
    Act.CLOSE: "Close",
    Act.REOPEN: "Reopen",
    Act.COMMENT: "Comment",
}


def publication_view(publication: Publication) -> Group:
    lines = [Line(_headline(publication), "bold")]
    for write in publication.writes:
        lines.append(Line(f"{write.title} {write.url or ''}", label=_ACTS[write.act].ljust(10)))
        if publication.dry_run:
            lines.append(Verbatim(write.body, "dim", " " * 10))
    lines += [Verbatim(url, label="To open".ljust(10)) for url in publication.compare_links.values()]
    return Group(*lines)


def publication_summary(publication: Publication) -> str:
    links = [link(branch, url) for branch, url in publication.compare_links.items()]
    return page(
        [
            f"## {_headline(publication)}",
            *([fenced(shorten(publication.complaint, _BODY))] if publication.exit_code else []),
            *(block for write in publication.writes[:_ROWS] for block in _write(write, publication.dry_run)),
            *section("Pull requests for a person to open", bullets(links[:_ROWS])),
            *section("Notices", notice_list(publication.notices[:_ROWS], 500)),
        ]
    )


def _headline(publication: Publication) -> str:
    changes = counted(len(publication.writes), "change")
    if publication.exit_code:
        return f"Publishing was refused after {changes}"
    if not publication.writes:
        return "Nothing was published"
    return f"A dry run: {changes} would be made" if publication.dry_run else f"Published {changes}"


def _write(write: Write, with_body: bool) -> Iterator[str]:
    yield f"- **{_ACTS[write.act]}:** {link(write.title, write.url)}"
    if with_body:
        yield folded("Its text", fenced(shorten(write.body, _BODY), "markdown"))
