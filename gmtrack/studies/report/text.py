"""A study's tables as text, for the terminal and the report."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from gmtrack.studies.labels import get_method_names
from gmtrack.studies.metrics import get_metric
from gmtrack.studies.study import Study

_TITLES = {
    "rmse_excess": "RMSE less the best's",
    "gospa_excess": "GOSPA less the best's",
    "verdict": "Verdict",
    "failed": "Failed",
    "diverged": "Diverged",
    "nees_in_band": "Steps with NEES in band",
    "second_divergence": "From the second reference",
    "reference_gap": "Between the references",
    "node": "Node",
    "check": "Checked by",
    "reference_kl": "KL from the grid to the reference",
    "mean_offset": "Offset of the means (sd)",
    "check_error": "Error of the check (sd)",
}


def format_cell(row: pd.Series, name: str, show_interval: bool = True) -> str:
    """Return the value `name` of `row` with its interval, to the digits that the interval supports."""
    value = row[name]
    if not isinstance(value, float):
        return str(value)
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    low, high = row.get(f"{name}_low", value), row.get(f"{name}_high", value)
    spec = ".0%" if name in ("lost", "nees_in_band") else _get_format_spec(value, high - low)
    if name == "lost" and row["runs"] > 100:
        spec = ".1%"
    if not (show_interval and high - low > 1e-6 * abs(value)):
        return format(value, spec)
    return f"{value:{spec}} [{low:{spec}}, {high:{spec}}]"


def _get_format_spec(value: float, width: float) -> str:
    scale = max(width if math.isfinite(width) else 0.0, 0.01 * abs(value))
    if scale == 0:
        return ".0f"
    digits = 1 - math.floor(math.log10(scale))
    return f",.{max(digits, 0)}f" if -5 < digits < 6 else ".2e"


def _get_title(name: str, study: Study | None) -> str:
    return _TITLES.get(name) or (study.label(name) if study else get_metric(name).title)


def format_table(
    table: pd.DataFrame, names: Sequence[str], study: Study | None = None
) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of those columns in `names` that `table` has.

    With the `study`, titles have its units.
    """
    present = [name for name in names if name in table and table[name].notna().any()]
    rows = zip(get_method_names(table), table.iterrows(), strict=True)
    header = ["Method", *(_get_title(name, study) for name in present)]
    return header, [[method, *(format_cell(row, name) for name in present)] for method, (_, row) in rows]


def describe_failures(runs: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each method in `runs` that failed, or whose reference did."""
    for column, consequence in (("error", "failed"), ("reference_error", "had no reference")):
        failures = runs[runs[column] != ""]
        for name, rows in failures.groupby(pd.Series(get_method_names(failures), failures.index), sort=False):
            run, error = rows[["run", column]].iloc[0]
            yield f"{name} {consequence} in {len(rows)} runs, which the means leave out. Run {run}: {error}"


def describe_convergence(case: Study) -> Iterator[str]:
    """Yield a sentence for each verdict that leaves a reference unconfirmed, in one `case` of a study."""
    for (verdict, check), rows in case.convergence.groupby(["verdict", "check"], sort=False):
        names = ", ".join(get_method_names(rows))
        worst = rows[["reference_kl", "mean_offset", "check_error"]].max()
        if verdict == "not converged":
            evidence = {
                "grid": f"it lies {worst['reference_kl']:.2g} nats from the grid filter",
                "particles": f"its means lie {worst['mean_offset']:.2g} sd from a particle filter's, "
                f"whose own error is {worst['check_error']:.2g} sd, or a second reference differs",
                "none": "a second reference differs from it",
            }[check]
            yield (
                f"The reference has not converged: {evidence}. Do not trust the divergence of {names}; raise "
                "the reference order."
            )
        elif verdict == "unclear":
            yield (
                f"The reference of {names} could not be confirmed: its means lie {worst['mean_offset']:.2g} "
                f"sd from a particle filter's, whose own error may be {worst['check_error']:.2g} sd."
            )
        elif verdict == "unchecked":
            yield f"The reference of {names} was not checked against a grid filter or particles."
