"""Aggregating the stored runs of one case into tables, with only a few numbers per run in memory."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gmtrack._utils.arrays import Floats
from gmtrack.studies import convergence, metrics, statistics
from gmtrack.studies.metrics import METRICS, filter_metrics, get_metric
from gmtrack.studies.records import ERROR_FIELDS, NODE_FIELDS, REFERENCE_FIELDS, TIMING_FIELDS, Record
from gmtrack.studies.statistics import CONFIDENCE_LEVEL, Interval, Sums, compute_paired_test

PAIRED_METRICS = {"rmse", "log_score", "lost", "track_life", "divergence", "disagreement", "microseconds"}
PAIRED_METRICS |= {"gospa", "switches"}
"""Those in differences.csv, in addition to each block's RMSE."""
TIE_TOLERANCE = 0.1
"""A tie also needs the interval to exclude an RMSE that is this fraction above the best."""


class _Timeline(NamedTuple):
    """The sums (methods, T) of each metric, over runs that have the same `times` (T,)."""

    times: Floats
    sums: dict[str, Sums]


class CaseTables:
    """Aggregates the runs of one case. Each table of `Study` has a method `build_` with its name.

    Args:
        methods: A row for each method, with the columns that begin every table.
        case: Its entry in study.json.
        runs: The number of each of `records`.
        records: They are read one at a time.
        unranked: The indices of the methods, such as the oracle, that cannot be the best.
    """

    def __init__(
        self,
        methods: pd.DataFrame,
        case: Mapping[str, Any],
        runs: list[int],
        records: Iterable[Record],
        unranked: list[int],
    ) -> None:
        self._methods = methods
        self._method_count = len(methods)
        self._case = case
        self._unranked = np.isin(np.arange(len(methods)), unranked)
        self._run_numbers = runs
        self._timelines: list[_Timeline] = []
        """One for a simulation, and one for each recording of a log."""
        self._run_values: dict[str, Floats] = defaultdict(lambda: np.full((len(runs), len(methods)), np.nan))
        self._errors = {name: np.full((len(runs), len(methods)), "", object) for name in ERROR_FIELDS}
        self._reference_totals: list[Floats] = []
        self._run_fields: dict[str, list[Floats]] = defaultdict(list)
        self._metric_counts: dict[str, int] = defaultdict(int)
        untimed = set(case.get("untimed", ()))
        # These ran in batches of another size. If all did, their times agree with each other and are kept.
        self._untimed = set() if untimed.issuperset(runs) else untimed
        for index, record in enumerate(records):
            self._add_record(index, record)
        self._ranking_metric = metrics.get_ranking_metric(self._run_values)
        self._has_nees = "nees" in self._run_values
        self._failure_counts = (self._errors["error"] != "").sum(axis=0)
        # Runs of an earlier release lack these, and a mean over the other runs alone would mislead.
        for name, count in self._metric_counts.items():
            if count < len(runs) and (name not in METRICS or name == "reduction_loss"):
                del self._run_values[name]

    def _add_record(self, index: int, record: Record) -> None:
        """Add the `record` of the run at `index` to the sums at each step, and store its per-run metrics."""
        fields = record.dtype.names or ()
        if "time" in fields:
            self._timelines.append(_Timeline(record["time"][0].copy(), {}))
        elif not self._timelines:
            case = self._case
            times = case.get("times") or case["start"] + case["dt"] * np.arange(case["steps"])
            self._timelines.append(_Timeline(np.asarray(times), {}))
        timeline = self._timelines[-1]
        steps = metrics.compute_step_metrics(record, self._case["lost"])
        if self._run_numbers[index] in self._untimed:
            steps |= {name: np.full_like(steps[name], np.nan) for name in TIMING_FIELDS if name in steps}
        for name, values in steps.items():
            if name not in timeline.sums:
                timeline.sums[name] = Sums(values.shape)
            timeline.sums[name].add(values)
            self._metric_counts[name] += 1
        for name, values in metrics.compute_run_metrics(steps, timeline.times).items():
            self._run_values[name][index] = values
        for name, messages in self._errors.items():
            messages[index] = record[name]
        for name in fields:
            if name.startswith("run:"):
                self._run_values[name.removeprefix("run:")][index] = record[name][:, 0]
            elif ":" in name:
                self._run_fields[name].append(record[name].copy())
        if set(REFERENCE_FIELDS) <= set(fields):
            series = np.array([record[name] for name in REFERENCE_FIELDS])
            totals = np.where(np.isnan(series[..., -1]), np.nan, np.nansum(series, axis=-1))
            self._reference_totals.append(totals)

    def _create_table(self, indices: Any, columns: Mapping[str, Any]) -> pd.DataFrame:
        """Return the rows of `methods` at `indices`, followed by `columns`."""
        method_columns = {name: column.array[indices] for name, column in self._methods.items()}
        return pd.DataFrame(method_columns | dict(columns))

    def _get_recording_column(self, indices: Any) -> dict[str, Any]:
        """For a log, return a column with the names of the runs at `indices`."""
        if "recordings" not in self._case:
            return {}
        return {"recording": np.array(self._case["recordings"], object)[self._run_numbers][indices]}

    def build_summary(self) -> pd.DataFrame:
        """Return a row for each method."""
        columns: dict[str, Any] = {"runs": len(self._run_numbers), "failed": self._failure_counts}
        if self._has_nees:
            columns["diverged"] = self._run_values["diverged"].sum(axis=0).astype(int)
        for name in filter_metrics(self._run_values):
            columns |= _summarize_runs(name, self._run_values[name])
        if self._has_nees:
            columns["nees_in_band"] = self._compute_fraction_in_band()
        columns |= self._compare_with_best(columns[self._ranking_metric])
        return self._create_table(slice(None), columns)

    def _compute_fraction_in_band(self) -> Floats:
        means = np.hstack([timeline.sums["nees"].mean for timeline in self._timelines])
        counts = np.hstack([timeline.sums["nees"].count for timeline in self._timelines])
        low, high = statistics.compute_nees_band(counts, self._case["states"])
        fraction: Floats = ((low <= means) & (means <= high)).sum(axis=1) / (counts > 0).sum(axis=1)
        return fraction

    def _compare_with_best(self, errors: Floats) -> dict[str, Any]:
        """Return the verdicts on `errors`, the RMSE or GOSPA. The best is among those that failed least."""
        best = np.lexsort((errors, self._failure_counts, self._unranked))[0]
        squares = self._run_values[self._ranking_metric]
        level = 1 - (1 - CONFIDENCE_LEVEL) / max(len(errors) - 1, 1)  # Bonferroni's correction
        excess, p_values = compute_paired_test(squares, squares[:, [best]], is_rms=True, level=level)
        conditions = {  # the first that holds gives the verdict
            "yardstick": self._unranked,
            "best": (np.arange(len(errors)) == best) & ~np.isnan(errors),
            "fails": (self._failure_counts > self._failure_counts[best]) | np.isnan(errors),
            "worse": p_values < 1 - level,
            "tied": excess.high <= TIE_TOLERANCE * errors[best],
        }
        verdicts = np.select(list(conditions.values()), list(conditions), "unclear")
        return excess.to_columns(f"{self._ranking_metric}_excess") | {"verdict": verdicts}

    def build_steps(self) -> pd.DataFrame:
        """Return a row for each method and step, and for a log each recording."""
        tables = []
        for index, (times, sums) in enumerate(self._timelines):
            run_counts = sums[self._ranking_metric].count.ravel().astype(int)
            columns = self._get_recording_column(index)
            columns |= {"time": np.tile(times, self._method_count), "runs": run_counts}
            for name in filter_metrics(name for name in sums if name in self._run_values):
                columns |= get_metric(name).compute_step_interval(sums[name]).to_columns(name)
            if self._has_nees:
                band = statistics.compute_nees_band(run_counts, self._case["states"])
                columns["nees_band_low"], columns["nees_band_high"] = band
            tables.append(self._create_table(np.arange(self._method_count).repeat(len(times)), columns))
        return pd.concat(tables, ignore_index=True)

    def build_runs(self) -> pd.DataFrame:
        """Return a row for each run and method."""
        run_indices, method_indices = np.indices((len(self._run_numbers), self._method_count)).reshape(2, -1)
        columns = {"run": np.array(self._run_numbers)[run_indices]} | self._get_recording_column(run_indices)
        for name in filter_metrics(self._run_values):
            values = self._run_values[name].ravel()
            columns[name] = values**0.5 if get_metric(name).interval == "rms" else values
        if self._has_nees:
            columns["diverged"] = self._run_values["diverged"].ravel() > 0
        columns |= {name: messages.ravel() for name, messages in self._errors.items()}
        return self._create_table(method_indices, columns)

    def build_differences(self) -> pd.DataFrame:
        """Return a row for each metric and pair of methods: the first minus the other, paired by run."""
        unpaired = METRICS.keys() - PAIRED_METRICS
        names = [name for name in filter_metrics(self._run_values) if name not in unpaired]
        tests = []
        for name in names:
            values, is_rms = self._run_values[name], get_metric(name).interval == "rms"
            for first in range(self._method_count):
                interval, p_values = compute_paired_test(values[:, [first]], values[:, first + 1 :], is_rms)
                tests.append([*interval, p_values])
        *bounds, p_values = np.concatenate(tests, axis=1)
        first_indices, other_indices = np.tile(np.triu_indices(self._method_count, 1), len(names))
        columns = {f"other_{key}": self._methods[key].array[other_indices] for key in ("method", "order")}
        columns["metric"] = pd.array(np.repeat(names, math.comb(self._method_count, 2)), "str")
        columns |= Interval(*bounds).to_columns("difference")
        columns |= {"p_value": p_values, "distinct": p_values < 1 - CONFIDENCE_LEVEL}
        return self._create_table(first_indices, columns)

    def _compute_reference_interval(self, field: str) -> Interval:
        totals = np.reshape(self._reference_totals, (-1, len(REFERENCE_FIELDS), self._method_count))
        return Sums.from_samples(totals[:, REFERENCE_FIELDS.index(field)]).compute_student_interval()

    def build_reference(self) -> pd.DataFrame:
        """Return each method's divergence from both references, over the runs that have both."""
        columns: dict[str, Any] = {"runs": len(self._reference_totals)}
        for field in REFERENCE_FIELDS:
            columns |= self._compute_reference_interval(field).to_columns(field)
        table = self._create_table(slice(None), columns)
        return table if self._reference_totals else table.head(0)

    def build_convergence(self) -> pd.DataFrame:
        """Return a row for each method that has a reference, which says whether that has converged."""
        shape = (-1, self._method_count)
        kls, offsets, errors = (np.reshape(self._run_fields[key], shape) for key in convergence.CHECK_FIELDS)
        divergence = Sums.from_samples(np.reshape(self._run_values.get("divergence", []), shape)).mean
        kl = Sums.from_samples(kls).mean
        offset, error = (np.sqrt(Sums.from_samples(values**2).mean) for values in (offsets, errors))
        step_count = float(np.mean([len(timeline.times) for timeline in self._timelines]))
        mutual_kl = self._compute_reference_interval("reference_gap").low
        columns = {
            "runs": (~np.isnan(offsets)).sum(axis=0),
            "check": np.select([~np.isnan(kl), ~np.isnan(offset)], ["grid", "particles"], "none"),
            "divergence": divergence,
            "reference_kl": kl,
            "mean_offset": offset,
            "check_error": error,
            "verdict": convergence.classify_convergence(kl, offset, error, mutual_kl, divergence, step_count),
        }
        return self._create_table(slice(None), columns)[~np.isnan(divergence) & ~self._unranked]

    def build_nodes(self) -> pd.DataFrame:
        """Return a row for each node of each method that is a network."""
        nodes = self._case.get("nodes", [])
        columns: dict[str, Any] = {"node": pd.array(nodes * self._method_count, "str")}
        for field in NODE_FIELDS:
            samples = self._run_fields[f"node:{field}"] or np.empty((0, self._method_count, len(nodes)))
            columns |= _summarize_runs("rmse" if field == "squared_error" else field, np.array(samples))
        table = self._create_table(np.arange(self._method_count).repeat(len(nodes)), columns)
        return table[~np.isnan(columns["rmse"])]


def _summarize_runs(name: str, samples: Floats) -> dict[str, Floats]:
    """Return the columns of the metric `name` with its interval, from its `samples` (runs, ...)."""
    return get_metric(name).compute_run_interval(Sums.from_samples(samples)).to_columns(name)
