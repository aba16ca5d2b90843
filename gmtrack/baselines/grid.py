"""The point-mass filter and smoother, which are exact up to the error of their quadrature."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats
from gmtrack._utils.progress import Progress, ProgressCallback, open_progress
from gmtrack.baselines.grid_steps import Likelihood, Stage, predict_grid, smooth_stage, update_grid
from gmtrack.baselines.lattice import (
    SPLINE_WIDTH,
    Grid,
    Lattice,
    compute_bounding_box,
    compute_spacing,
    discretize_density,
)
from gmtrack.data.series import Row
from gmtrack.filtering import Estimate, SingleTargetFilter, Track
from gmtrack.filtering.epochs import Control, Epoch
from gmtrack.inference import add_sensor_context, create_step_statistics
from gmtrack.mixture import GaussianMixture, MixtureBatch
from gmtrack.motion import Motion, Transition
from gmtrack.sensors import Sensor


class GridEstimate(Estimate):
    """An estimate with the `grid` that its belief summarizes, and the `stages` since the previous one."""

    __slots__ = ("grid", "stages")

    def __init__(self, time: float, statistics: Floats, grid: Grid, stages: Sequence[Stage] = ()) -> None:
        belief = GaussianMixture.gaussian(*grid.moments())
        super().__init__(time, MixtureBatch.from_mixtures([belief]), statistics)
        self.grid = grid
        self.stages = stages


class GridFilter(SingleTargetFilter[GridEstimate]):
    """The posterior of a state with one or two coordinates, by quadrature (Bucy and Senne, 1971).

    It has only the models in common with `GaussianSumFilter`. A prediction maps each point's mass through f,
    and adds the noise as a product of Fourier transforms, so the noise may be far narrower than a cell. The
    grid follows the density, and is refined until the density's spectrum has decayed.

    `belief` and the tracks hold a Gaussian with the posterior's moments, and `densities` returns the full
    posterior. It has every method of `Filter`; `save` stores the grid. A step raises a ValueError if the grid
    would exceed 4 million points, or if a measurement lies about six standard deviations out.

    Args:
        prior: The belief at `time`. It must not be singular.
        motion: How the state moves. It may not have angles, switching modes or bounds.
        sensors: By name. Their gates are not applied.
        time: Of the prior, in the unit of the motion model.
        window: How many steps back a late measurement may fall. The filter keeps the grids of up to that many
            steps, so 0 saves memory.

    Examples:
        >>> import gmtrack as gt
        >>> prior = gt.GaussianMixture.gaussian(0, 1)
        >>> f = GridFilter(prior, gt.motion.RandomWalk(1, q=1), {"meter": gt.sensors.Position(2)})
        >>> (posterior,) = f.densities([(1, "meter", 3)])
        >>> abs(posterior.kl(gt.GaussianMixture.gaussian(1.5, 1))) < 1e-6
        True
    """

    def __init__(
        self,
        prior: GaussianMixture,
        motion: Motion,
        sensors: Mapping[str, Sensor],
        time: float = 0.0,
        *,
        window: int = 100,
    ) -> None:
        super().__init__(prior, motion, sensors, None, time, window=window)
        if self.motion.dim > 2 or self._angles or self.stepper.mode_count > 1:
            raise ValueError(
                "the grid filter needs one or two states, with no angle and no switching motion; got "
                f"{self.motion.dim} states, angles {list(self._angles)} and {self.stepper.mode_count} mode(s)"
            )
        belief = self._prior.belief
        spacing = compute_spacing(belief)
        if not spacing.all():
            raise ValueError("the grid filter needs a prior that has a density, but prior is singular")
        grid = discretize_density(
            lambda lattice: belief.pdf(lattice.points), *compute_bounding_box(belief), spacing
        )
        self._prior = GridEstimate(self._prior.time, self._prior.statistics, grid.compact())

    def serialize_state(self, state: GridEstimate) -> dict[str, Any]:
        """Return `state` as JSON values, with its grid."""
        low, spacing, _ = state.grid.lattice
        grid = {"low": low.tolist(), "spacing": spacing.tolist(), "density": state.grid.density.tolist()}
        return super().serialize_state(state) | {"grid": grid}

    def deserialize_state(self, document: dict[str, Any]) -> GridEstimate:
        """Return the validated state in a saved `document`."""
        summary = super().deserialize_state(document)
        if "grid" not in document:
            raise ValueError("it holds only the moments of the density, and no grid; make a new filter")
        entries, d = document["grid"], self.motion.dim
        low, spacing = (validation.validate_vector(entries[name], name) for name in ("low", "spacing"))
        density = validation.validate_finite_array(entries["density"], "density")
        if len(low) != d or len(spacing) != d or spacing.min() <= 0:
            raise ValueError(f"low and a positive spacing must have length {d}, got {low} and {spacing}")
        if density.ndim != d or min(density.shape) <= 2 * SPLINE_WIDTH:
            raise ValueError(f"density must be a {d}-D grid with margins, got shape {density.shape}")
        grid = Grid(Lattice(low, spacing, density.shape), density)
        if abs(grid.mass - 1.0) > 1e-6:
            raise ValueError(f"density must integrate to 1, got {grid.mass:g}")
        return GridEstimate(summary.time, summary.statistics, grid)

    def compute_next_state(self, before: GridEstimate, epoch: Epoch) -> GridEstimate:
        """Return the estimate after the grid of `before` is predicted and updated through `epoch`."""
        grid = before.grid
        stages: list[Stage] = []
        for step in self.motion.steps_with_control(before.time, epoch.time, epoch.control):
            stages.append(Stage(grid.compact() if stages else grid, step.transitions[0]))
            grid = predict_grid(stages[-1].before, step.transitions[0])
        if stages:
            stages[-1] = stages[-1]._replace(measurements=epoch.measurements)
        elif epoch.measurements:  # discrete motion takes no step between times that differ only by rounding
            no_noise = GaussianMixture.gaussian(np.zeros(self.motion.dim), 0.0)
            stages.append(Stage(grid, Transition(np.eye(self.motion.dim), no_noise), epoch.measurements))
        log_likelihood = before.log_likelihood
        if epoch.measurements:
            try:
                grid, log_evidence = update_grid(grid, epoch.measurements)
            except ValueError as error:
                raise add_sensor_context(error, epoch.measurements[0].name, epoch.time) from error
            log_likelihood += log_evidence
        return GridEstimate(epoch.time, create_step_statistics(log_likelihood, 1), grid.compact(), stages)

    def densities(
        self,
        rows: Iterable[Row],
        smooth: bool = False,
        control: Control = None,
        *,
        progress: Progress = False,
    ) -> list[Grid]:
        """Return the posterior at each distinct time of `rows`, and leave the filter unchanged.

        Args:
            rows: As for `run`. They start from the filter's current belief.
            smooth: Whether each posterior is given all rows, or only those up to its time.
            control: As for `run`.
            progress: As for `run`. With `smooth`, each step counts twice, once in each direction.
        """
        epochs = self._read_epochs(rows, control)
        with open_progress(progress, "densities", "step") as report:
            if smooth:
                return [estimate.grid for estimate in self._smooth_epochs(epochs, report)]
            return [state.grid for state in self._compute_states(self._state, epochs, report, len(epochs))]

    def smooth(self, rows: Iterable[Row], control: Control = None, *, progress: Progress = False) -> Track:
        """Return the moments of `densities(rows, smooth=True)` as a track, and leave the filter unchanged.

        Args:
            rows: As for `run`. They start from the filter's current belief.
            control: As for `run`.
            progress: As for `run`. Each step counts twice, once in each direction.
        """
        epochs = self._read_epochs(rows, control)
        with open_progress(progress, "smooth", "step") as report:
            track = self.collect_track(self._smooth_epochs(epochs, report))
        return self._attach_innovations(track, self._state, epochs.__iter__)

    def _smooth_epochs(self, epochs: Sequence[Epoch], report: ProgressCallback) -> list[GridEstimate]:
        """Return the smoothed estimate of each of `epochs`, by the two-filter formula (Kitagawa, 1994).

        p(x | all) ∝ p(x | so far) β(x), with β(x) = ∫ p(x′ | x) p(z′ | x′) β′(x′) dx′.
        """
        filtered = list(self._compute_states(self._state, epochs, report, 2 * len(epochs)))
        smoothed = filtered[-1:]
        beta: Likelihood = _compute_unit_likelihood
        for estimate, next_estimate in zip(filtered[-2::-1], filtered[:0:-1], strict=True):
            report(len(epochs) + len(smoothed), 2 * len(epochs))
            grid = smoothed[-1].grid
            for stage in reversed(next_estimate.stages):
                grid, beta = smooth_stage(stage, grid, beta)
            smoothed.append(GridEstimate(estimate.time, estimate.statistics, grid))
        report(2 * len(epochs), 2 * len(epochs))
        return smoothed[::-1]


def _compute_unit_likelihood(states: Floats) -> Floats:
    return np.ones(len(states))
