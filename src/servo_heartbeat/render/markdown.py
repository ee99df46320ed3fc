"""Parts of the Markdown pages. A part that may be empty is a list of blocks, so empty sections disappear."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from servo_heartbeat.findings import Finding
from servo_heartbeat.notices import Notice, NoticeLevel
from servo_heartbeat.render import words
from servo_heartbeat.render.escape import cell, code, inline, link, one_line

_MAX_CELL_CHARACTERS = 400
_MAX_ID_CHARACTERS = 64
_MAX_NOTICE_CODE_CHARACTERS = 60


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(blocks) + "\n"


def section(heading: str, blocks: Sequence[str]) -> list[str]:
    return [f"### {heading}", *blocks] if blocks else []


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return a table, or no block if there are no rows. The caller escapes the cells' text."""
    body = [_table_row(map(cell, row)) for row in rows]
    if not body:
        return []
    return ["\n".join([_table_row(header), _table_row([":--"] * len(header)), *body])]


def bullets(items: Iterable[str]) -> list[str]:
    lines = [f"- {item}" for item in items]
    return ["\n".join(lines)] if lines else []


def folded(label: str, block: str, *, is_open: bool = False) -> str:
    """Return a block that the reader can expand and collapse."""
    opening_tag = "<details open>" if is_open else "<details>"
    return f"{opening_tag}<summary>{label}</summary>\n\n{block}\n\n</details>"


def omitted_note(omitted: int, file_name: str) -> list[str]:
    """Return a note on how many items were left out, and which file has them."""
    return [f"And {omitted:,} more, in `{file_name}`."] if omitted > 0 else []


def inline_notice(notice: Notice, limit: int = 200) -> str:
    """Return a notice as one line of Markdown. Its text is cut at `limit`, but its code is kept."""
    shortened = replace(notice, text=one_line(notice.text, limit))
    return inline(shortened.text_with_code, limit + _MAX_NOTICE_CODE_CHARACTERS)


def notice_list(notices: Iterable[Notice], limit: int) -> list[str]:
    """Return the notices as bullets, with each text cut at `limit` characters."""
    items = []
    for notice in notices:
        prefix = "**Warning:** " if notice.level is NoticeLevel.WARNING else ""
        items.append(prefix + inline_notice(notice, limit))
    return bullets(items)


def findings_table(
    findings: Sequence[Finding],
    max_rows: int,
    column: str = "Why",
    describe: Callable[[Finding], str] = words.why,
) -> list[str]:
    """Return a table of the first findings. `column` names the middle column, and `describe` fills it."""
    rows = [
        (
            link(words.title_with_line(finding), words.url(finding)),
            inline(describe(finding), _MAX_CELL_CHARACTERS),
            code(finding.finding_id, _MAX_ID_CHARACTERS),
        )
        for finding in findings[:max_rows]
    ]
    return table(("Finding", column, "Id"), rows) + omitted_note(len(findings) - max_rows, "inbox.jsonl")


def _table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
