"""python -m reproduce.pages: regenerate the tables in the README and docs/ from the recorded results.

Each table is delimited by `<!-- STUDY: title prefix -->` and `<!-- end -->`.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from nkd._utils.files import write_atomically
from nkd.report import Table

_BLOCK_PATTERN = re.compile(
    r"(?P<start><!-- (?P<study>\w+): (?P<selector>.+?) -->\n).*?(?P<end><!-- end -->)", re.DOTALL
)


def refresh_page(page: str) -> str:
    """Return the Markdown text `page` with each delimited table regenerated from the recorded results."""
    return _BLOCK_PATTERN.sub(_render_block, page)


def _render_block(block: re.Match[str]) -> str:
    """Return the replacement text for one match of `_BLOCK_PATTERN`."""
    table = _select_table(block["study"], block["selector"])
    return f"{block['start']}{table.to_markdown()}\n{block['end']}"


def _select_table(study_name: str, selector: str) -> Table:
    """Return the table that `selector` identifies.

    `selector` is a title prefix, optionally followed by the first value of each row to keep, separated by ` | `.
    """
    title_prefix, *row_names = selector.split(" | ")
    matches = [table for full_title, table in _load_tables(study_name).items() if full_title.startswith(title_prefix)]
    (table,) = matches  # raises ValueError unless exactly one title has the prefix
    if not row_names:
        return table
    return Table(table.headings, [row for row in table.rows if row[0] in row_names])


@cache
def _load_tables(study_name: str) -> dict[str, Table]:
    """Return the tables of the recorded results of `study_name`, by title."""
    study = import_module(f"reproduce.{study_name}").STUDY
    return dict(study.build_tables(study.load_recorded_results()))


if __name__ == "__main__":
    for path in (Path("README.md"), *Path("docs").rglob("*.md")):
        write_atomically(path, refresh_page(path.read_text(encoding="utf-8")))
