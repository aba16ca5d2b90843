"""`tune`: maximum-likelihood fitting of a scenario's noise, from the measurements alone."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from gmtrack._utils.arrays import Floats
from gmtrack._utils.validation import validate_seed
from gmtrack.data.dataset import Dataset, select_rows
from gmtrack.logs.discovery import find_run_directories
from gmtrack.scenario.builders import BAYES, build_estimator
from gmtrack.scenario.document import set_values
from gmtrack.scenario.loader import load_scenario, parse_scenario
from gmtrack.scenario.output import write_text
from gmtrack.scenario.results_directory import ResultsDirectory
from gmtrack.scenario.scenario import Scenario
from gmtrack.tuning import collapse
from gmtrack.tuning.parameters import decode_point, find_parameters
from gmtrack.tuning.search import SearchProgress, find_maximum, format_result, report_passes


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes:
        scenario: The scenario with the fitted values; its text keeps the original's comments.
        values: The fitted values by dotted key.
        log_likelihood: The log-likelihood of the measurements under the fitted values.
        initial_log_likelihood: The same under the original values.
        converged: Whether a restart of the search from the result gained less than 3 nats.
        datasets: The runs that were fitted.
        unresolved: The keys whose values the data cannot distinguish from zero. Each is set as close to its
            initial value as the data allow.
    """

    scenario: Scenario
    values: dict[str, float]
    log_likelihood: float
    initial_log_likelihood: float
    converged: bool
    datasets: list[Dataset]
    unresolved: tuple[str, ...] = ()

    def __repr__(self) -> str:
        summary = format_result(self.values, self.log_likelihood, self.converged, self.unresolved)
        return f"<Tuning of {self.scenario.name}: {summary}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tuned scenario to `path`, with `log.folder` adjusted so that it still finds its log.

        It replaces only an earlier tuned file that has not been edited since.
        """
        target = Path(path)
        inputs = [self.scenario.source, *(file for dataset in self.datasets for file in dataset.sources)]
        text = _set_toml_values(self.scenario.text, _compute_relocation(self.scenario, target.parent))
        with ResultsDirectory(target.parent, target.name, inputs=inputs).stage_files() as staging:
            write_text(staging / target.name, text)


def tune(
    scenario: Scenario | str | os.PathLike[str],
    parameters: Sequence[str] = (),
    *,
    data: str | Path | Dataset | None = None,
    seed: int | np.random.Generator | None = None,
    fraction: float = 1.0,
    progress: SearchProgress = False,
) -> Tuning:
    """Find the noise under which the measurements are most likely. Truth is never used.

    It maximizes Σₖ log p(zₖ | z₁, …, zₖ₋₁) over the values. That is the likelihood under the Bayes product,
    whatever fusion rule the scenario has: a rule that may exclude measurements would be rewarded for it.

    Args:
        scenario: A scenario, its file or a bundled name. The search starts from its values.
        parameters: Dotted keys, such as "motion.q" or "sensors.*.noise". By default, every sd, q and weight.
        data: The path of the log, or a dataset. All runs that are found are fitted together.
        seed: For a simulated scenario: an integer or a numpy `Generator`; by default the scenario's.
        fraction: Use only this leading fraction of each run's rows.
        progress: True for a progress bar that counts the passes over the data, or a function that is called
            after each pass with its number and the best log-likelihood so far.

    Returns:
        The fitted values, and the scenario that has them.

    Raises:
        ValueError: If a sensor's noise collapses to zero, or to the quantization of its values.

    Examples:
        >>> fit = tune("glint", ["sensors.*.noise"], seed=1)
        >>> fit.log_likelihood >= fit.initial_log_likelihood
        True
    """
    scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    if scenario.has_many_targets:
        raise ValueError(f"tune takes a scenario of one target, and {scenario.name} has a [targets] table")
    if not 0 < fraction <= 1:
        raise ValueError(f"fraction must be above 0 and at most 1, not {fraction}")
    tunable = find_parameters(scenario, [parameters] if isinstance(parameters, str) else parameters)
    if not tunable:
        raise ValueError(f"{scenario.name} has no noise to tune")
    seed = None if seed is None else validate_seed(seed)
    datasets = [data] if isinstance(data, Dataset) else scenario.datasets(data, seed)
    history: list[float] = []

    def evaluate_scenario(candidate: Scenario) -> float:
        history.append(sum(_compute_log_likelihood(candidate, dataset, fraction) for dataset in datasets))
        return history[-1]

    with report_passes(evaluate_scenario, progress, "tune") as log_likelihood:

        def evaluate_point(point: Floats) -> float:
            return log_likelihood(scenario.with_values(decode_point(tunable, point)))

        dim = sum(len(parameter.coordinate_keys) for parameter in tunable)
        point, best, converged = find_maximum(evaluate_point, dim)
        values = decode_point(tunable, point)
        collapse.check_noise_is_nonzero(scenario.with_values(values), list(values), log_likelihood, best)
        point, unresolved = collapse.restore_unresolved(evaluate_point, point, tunable)
        values = decode_point(tunable, point)
        tuned = parse_scenario(_set_toml_values(scenario.text, values), scenario.source)
        collapse.check_noise_exceeds_quantization(tuned, list(values), datasets)
        final = log_likelihood(tuned)
    return Tuning(tuned, values, final, history[0], converged, datasets, tuple(unresolved))


def _compute_log_likelihood(scenario: Scenario, dataset: Dataset, fraction: float) -> float:
    """Return the log-likelihood of the first `fraction` of `dataset`, with the Bayes product as fusion."""
    start = scenario.start(dataset)
    rows = start.rows
    if fraction < 1:
        rows = select_rows(rows, np.arange(len(rows)) < fraction * len(dataset))
    settings = scenario.settings.filter.model_copy(update={"fusion": BAYES})
    estimator = build_estimator(settings, start, scenario.motion, scenario.sensors, scenario.build_reducer())
    (last,) = deque(estimator.iterate_chunks(rows), maxlen=1)
    return float(last.after.log_likelihood)


def _set_toml_values(text: str, values: dict[str, Any]) -> str:
    """Return the TOML `text` with `values` set by dotted key, and its comments preserved."""
    return tomlkit.dumps(set_values(tomlkit.parse(text), values))


def _compute_relocation(scenario: Scenario, directory: Path) -> dict[str, str]:
    """Return the `log.folder` that `scenario` needs in `directory`, if its log is relative to its file."""
    log = scenario.settings.log
    base = scenario._problem.directory.resolve()
    if log is None or base == directory.resolve() or not find_run_directories(log, base):
        return {}
    log_directory = base / log.folder if (base / log.folder).is_dir() else base
    return {"log.folder": Path(os.path.relpath(log_directory, directory.resolve())).as_posix()}
