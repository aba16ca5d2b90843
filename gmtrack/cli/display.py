"""Output to the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

# Markup and emoji codes are off, so that users' names are printed literally.
console = Console(markup=False, emoji=False, highlight=False)
error_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_line(text: str) -> None:
    """Print `text` without wrapping, so that a path in it can be copied."""
    console.print(text, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], is_numeric: bool = True) -> None:
    """Print `rows` under `header`. No cell is truncated, since a truncated number is a wrong one."""
    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), pad_edge=False, collapse_padding=is_numeric)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if is_numeric and index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    if is_numeric:
        table.width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.print(table, crop=False)
