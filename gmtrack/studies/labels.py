"""The labels of methods and swept keys in tables and figures."""

import re

import pandas as pd


def get_method_names(table: pd.DataFrame) -> list[str]:
    """Return "method order" for each row of `table`."""
    pairs = zip(table["method"], table["order"], strict=True)
    return [method if pd.isna(order) else f"{method} {order}" for method, order in pairs]


def wrap_title(title: str, width: int) -> list[str]:
    """Return `title` in one line or, if it is longer than `width`, in two of about equal length.

    Examples:
        >>> wrap_title("RMSE of surviving tracks (m)", 20)
        ['RMSE of surviving', 'tracks (m)']
    """
    spaces = [match.start() for match in re.finditer(" ", title)]
    if len(title) <= width or not spaces:
        return [title]
    middle = min(spaces, key=lambda index: abs(index - len(title) / 2 - 1))
    return [title[:middle], title[middle + 1 :]]


def shorten_keys(keys: list[str]) -> list[str]:
    """Return swept `keys` as labels. One with a `*` is shortened to its last part, if that is unique.

    Examples:
        >>> shorten_keys(["sensors.*.noise.sd", "motion.q"])
        ['sd', 'motion.q']
    """
    ends = [key.rpartition(".")[2] for key in keys]
    pairs = zip(keys, ends, strict=True)
    return [end if "*" in key and end.isidentifier() and ends.count(end) == 1 else key for key, end in pairs]
