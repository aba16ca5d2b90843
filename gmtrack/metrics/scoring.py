"""Scores of one target's estimates against the truth: RMSE, NEES and log score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from gmtrack._kernels.batches import normalize_batch
from gmtrack._kernels.filtering.scores import score_components
from gmtrack._utils import angle_math, validation
from gmtrack._utils.arrays import Bools, Floats
from gmtrack._utils.naming import resolve_choice
from gmtrack.data.dataset import Dataset, Truth
from gmtrack.filtering import Track
from gmtrack.mixture import MixtureBatch, create_unchecked_mixture
from gmtrack.multitarget import TargetTracks


@dataclass(frozen=True)
class Scores:
    """Scores at each time, NaN where truth is unknown or the time is outside the scoring window.

    Below, a belief has the density p, the mean μ and the covariance P over the k states of the truth x.

    Attributes:
        states: The names of the k states of the truth.
        errors: e = μ − x, (T, k).
        squared_error: The sum of e² over the distance states, by default the position, (T,).
        nees: The normalized estimation error squared, eᵀ P⁻¹ e / k, (T,). A consistent filter's mean is 1.
        log_score: log p(x), (T,). Higher is better.
    """

    states: tuple[str, ...]
    errors: Floats
    squared_error: Floats
    nees: Floats
    log_score: Floats

    def __repr__(self) -> str:
        rmse, nees, log_score = compute_mean_scores(self).values()
        return f"<Scores: RMSE {rmse:.4g}, mean NEES {nees:.3g}, mean log score {log_score:.4g}>"


def compute_nan_mean(values: Floats) -> float:
    """Return the mean of the `values` that are not NaN, or NaN, without a warning, if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else float("nan")


def compute_mean_scores(scores: Scores) -> dict[str, float]:
    """Return the "rmse", the mean "nees" and the mean "log_score" of `scores` over the scored times."""
    mse, nees, log_score = map(compute_nan_mean, (scores.squared_error, scores.nees, scores.log_score))
    return {"rmse": mse**0.5, "nees": nees, "log_score": log_score}


class Scorer:
    """Scores B runs at once: `add` their beliefs in chunks of steps, then `finish`. No belief is stored.

    Args:
        truths: The truth of each run, all with the same states.
        states: The names of the belief's coordinates.
        distance_states: The names of the states over which `squared_error` is summed.
        window: The (start, end) times that are scored, inclusive.

    Attributes:
        states: The names of the k states of the truth.
        distance_states: As passed.

    Examples:
        >>> from gmtrack import GaussianMixture
        >>> truth = Truth(times=np.array([0.0, 2.0]), values=np.array([[0.0], [4.0]]), names=("x",))
        >>> scorer = Scorer([truth], states=["x"], distance_states=["x"])
        >>> scorer.add(np.array([1.0]), MixtureBatch.from_mixtures([GaussianMixture.gaussian(3.0, 4.0)]))
        >>> (scores,) = scorer.finish()
        >>> scores.errors.tolist(), scores.nees.round(6).tolist()
        ([[1.0]], [0.25])
    """

    def __init__(
        self,
        truths: Sequence[Truth],
        states: Sequence[str],
        distance_states: Sequence[str],
        window: tuple[float, float] | None = None,
    ) -> None:
        self._truths = [(np.ascontiguousarray(truth.times), truth.values.T.copy()) for truth in truths]
        self._is_unwrapped = False
        self.states = truths[0].names
        is_aligned = all(np.array_equal(truth.times, truths[0].times) for truth in truths)
        self._aligned_truths = np.dstack([values for _, values in self._truths]) if is_aligned else None
        self._state_indices = np.array([states.index(name) for name in self.states], np.int64)
        self._distance_columns = [self.states.index(name) for name in distance_states]
        self._window = window or (-np.inf, np.inf)
        self.distance_states = tuple(distance_states)
        self._chunks: list[Floats] = []  # each (2 + k, S·B): the log score, k times the NEES, and the errors

    def add(self, times: Floats, beliefs: MixtureBatch) -> None:
        """Score the next S steps.

        Args:
            times: The time of each step, (S,). The truth is interpolated linearly to them.
            beliefs: S·B mixtures: the B runs of the first step, then those of the second, and so on.
        """
        truth = self._interpolate_truth(times, beliefs.angles)
        truth_arguments = (truth, self._state_indices, angle_math.encode_mask(beliefs.angles))
        mixture = beliefs.expand_factors()
        collapsed = beliefs.collapse_mixtures(mixture)
        if not np.isfinite(collapsed).all():
            raise ValueError(f"a belief between {times[0]:g} and {times[-1]:g} s is not finite")
        chunk = score_components(collapsed, np.arange(len(beliefs)), *truth_arguments)
        if collapsed is not mixture:  # row 0, the log score, needs the log-sum-exp over the components
            component_scores = score_components(mixture, beliefs.batch_indices, *truth_arguments)
            chunk[0] = normalize_batch(component_scores, beliefs._bounds)
        chunk[:2, np.isnan(truth).any(axis=0)] = np.nan
        self._chunks.append(chunk)

    def finish(self) -> list[Scores]:
        """Return each run's scores at all T added steps. Raise a ValueError if no step could be scored."""
        k = len(self.states)
        table = np.concatenate(self._chunks, axis=1).reshape(k + 2, -1, len(self._truths))
        errors = table[2:]
        if np.isnan(errors).all():
            times = self._truths[0][0]
            raise ValueError(
                "no estimate lies both in the scoring window and in the span of the truth, "
                f"{times[0]:g} to {times[-1]:g} s"
            )
        squares = (errors[self._distance_columns] ** 2).sum(axis=0)
        log_scores, nees = table[0], table[1] / k
        runs = zip(errors.T, squares.T, nees.T, log_scores.T, strict=True)
        return [Scores(self.states, *run) for run in runs]

    def in_window(self, times: Floats) -> Bools:
        """Return the mask of the `times` that are in the scoring window."""
        return (times >= self._window[0]) & (times <= self._window[1])

    def _interpolate_truth(self, times: Floats, angles: tuple[int, ...]) -> Floats:
        """Return the truth (k, S·B) at `times`, interpolated linearly and never extrapolated."""
        true_times = self._truths[0][0]
        first = int(true_times.searchsorted(times[0]))
        if self._aligned_truths is not None and np.array_equal(true_times[first : first + len(times)], times):
            values = self._aligned_truths[:, first : first + len(times)].copy()  # as in any simulation
        else:
            if not self._is_unwrapped:
                self._unwrap_angles(angles)
            values = np.empty((len(self.states), len(times), len(self._truths)))
            for run, (true_times, rows) in enumerate(self._truths):
                values[:, :, run] = [np.interp(times, true_times, row, np.nan, np.nan) for row in rows]
        values[:, ~self.in_window(times)] = np.nan
        return values.reshape(len(values), -1)

    def _unwrap_angles(self, angles: tuple[int, ...]) -> None:
        """Remove the 2π jumps from the true `angles`, so that interpolation follows the shorter arc."""
        for _, columns in self._truths:
            for column, index in zip(columns, self._state_indices, strict=True):
                if index in angles:
                    is_known = ~np.isnan(column)
                    column[is_known] = np.unwrap(column[is_known])
        self._is_unwrapped = True


@dataclass(frozen=True)
class TrackScore:
    """A track's scores, as means over the times at which the truth is known.

    Attributes:
        rmse: The root mean squared distance from the truth.
        nees: The normalized estimation error squared, per state. A consistent filter's is near 1.
        log_score: The log density of the belief at the truth.
        steps: The scores and the errors at each time.
    """

    rmse: float
    nees: float
    log_score: float
    steps: Scores = field(repr=False)


def score(
    track: Track,
    truth: ArrayLike | Truth | Dataset,
    *,
    times: ArrayLike | None = None,
    states: Sequence[str] | None = None,
    distance: Sequence[str] | None = None,
    window: tuple[float, float] | None = None,
    angles: Iterable[int] | None = None,
) -> TrackScore:
    """Score a track, as `gmtrack run` does. The truth is interpolated to its times, and never extrapolated.

    Args:
        track: From any single-target filter.
        truth: A `Truth`, a dataset with a truth, or true values (n, k), with NaN where they are unknown.
        times: The times (n,) of an array of true values; by default those of `track`.
        states: The names of their k columns. They may be omitted if the columns are the whole state, or all
            of its positions.
        distance: The states that the RMSE is over; by default the position, or else all that the truth has.
        window: The (start, end) times that are scored; by default the dataset's.
        angles: The indices of the states that are angles. Only a track without beliefs needs them, and it
            is scored as a Gaussian at each time.

    Returns:
        The RMSE, mean NEES and mean log score, and the scores at each time.

    Examples:
        >>> import gmtrack as gt
        >>> f = gt.GaussianSumFilter(gt.GaussianMixture.gaussian(0, 3), gt.motion.RandomWalk(1, 1), {})
        >>> result = score(f.run([(1, None, None)]), truth=[3.0])
        >>> result.rmse, round(result.nees, 6)
        (3.0, 2.25)
    """
    if isinstance(track, TargetTracks):
        raise ValueError("score is for one target; score the tracks of many with gt.metrics.score_targets")
    if not len(track):
        raise ValueError("the track is empty")
    beliefs = _get_belief_batch(track, angles)
    names = track.state_names
    if isinstance(truth, Dataset):
        window = window or truth.window
        if truth.truth is None:
            raise ValueError("the dataset has no truth")
        truth = truth.truth
    if not isinstance(truth, Truth):
        truth = _build_truth(track, truth, times, states)
    elif times is not None or states is not None:
        raise ValueError(f"times and states apply only if truth is an array, not a {type(truth).__name__}")
    true_names = tuple(resolve_choice("state", name, names) for name in truth.names)
    distance_names = [resolve_choice("true state", name, true_names) for name in distance or ()]
    positions = [name for name in _get_position_names(track) if name in true_names]
    truth = Truth(truth.times, truth.values, true_names)
    scorer = Scorer([truth], names, distance_names or positions or true_names, window)
    scorer.add(track.times, beliefs)
    (steps,) = scorer.finish()
    return TrackScore(**compute_mean_scores(steps), steps=steps)


def _get_position_names(track: Track) -> list[str]:
    block_names = [track.state_names[index] for index in track.position_block]
    return block_names or [name for name in track.state_names if name in ("x", "y", "z")]


def _get_belief_batch(track: Track, angles: Iterable[int] | None) -> MixtureBatch:
    """Return the beliefs of `track`, or Gaussians of its moments with these `angles` if it has none."""
    if len(beliefs := track.beliefs):
        if angles is not None:
            raise ValueError(f"omit {angles=}, since the track's beliefs define their angles")
        return beliefs if isinstance(beliefs, MixtureBatch) else MixtureBatch.from_mixtures(beliefs)
    if angles is None:
        raise ValueError("the track kept no beliefs, so say which coordinates are angles; angles=() for none")
    angle_indices = validation.validate_indices(angles, "angles", len(track.state_names))
    gaussians = create_unchecked_mixture(np.zeros(len(track)), track.means, track.covariances)
    batch = MixtureBatch.from_mixtures([gaussians])
    return MixtureBatch(batch._packed, np.arange(len(track) + 1), batch.dim, angle_indices)


def _build_truth(
    track: Track, values: ArrayLike, times: ArrayLike | None, states: Sequence[str] | None
) -> Truth:
    """Return the `Truth` of the `values`, `times` and `states` that were passed to `score`."""
    true_times = track.times if times is None else validation.validate_vector(times, "times")
    if (np.diff(true_times) <= 0.0).any():
        raise ValueError(f"the truth's times must increase, got a step of {np.diff(true_times).min():g}")
    table = validation.validate_real_array(values, "truth")
    if table.ndim not in (1, 2) or len(table) != len(true_times):
        raise ValueError(f"truth needs a row for each of the {len(true_times)} times, got {table.shape}")
    table = table.reshape(len(true_times), -1)
    choices = [track.state_names, _get_position_names(track)] if states is None else [states]
    for names in choices:
        if len(names) == table.shape[1]:
            return Truth(true_times, table, tuple(names))
    raise ValueError(f"name the truth's {table.shape[1]} columns in states, from {track.state_names}")
