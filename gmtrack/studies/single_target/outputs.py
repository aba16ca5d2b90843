"""Validating what an estimator returns for an entire run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack._utils.validation import validate_finite_array
from gmtrack.filtering import Track
from gmtrack.fusion import NodeTrack
from gmtrack.mixture import GaussianMixture, MixtureBatch, create_unchecked_mixture, require_mixture
from gmtrack.mixture.components import validate_covariances


class Output(NamedTuple):
    """One track's T beliefs, and the metrics (T,) that it recorded itself."""

    beliefs: MixtureBatch
    series: dict[str, Floats]


def validate_outputs(
    result: Any, times: Floats, nodes: Sequence[str], angles: tuple[int, ...]
) -> list[Output]:
    """Validate a track, or a network's tracks by node, and return an output for each.

    Args:
        result: A `Track`, anything with `times`, `means` and `covariances`, or a dict of those.
        times: (T,) at which estimates are expected. All methods are scored at the same times.
        nodes: The names of the sensors.
        angles: The coordinates of the state that are angles.
    """
    if not isinstance(result, Mapping):
        return [_validate_track(result, times, angles)]
    if set(result) != set(nodes):
        raise ValueError(f"run's dict must hold a track for each of {list(nodes)}, not for {list(result)}")
    return [_validate_track(result[name], times, angles) for name in nodes]


def _validate_track(track: Any, times: Floats, angles: tuple[int, ...]) -> Output:
    if not all(hasattr(track, name) for name in ("times", "means", "covariances")):
        raise ValueError(f"run must return a Track, or times, means and covariances, not {type(track)}")
    actual_times = validate_finite_array(track.times, "times")
    tolerance = 1e-6 * np.diff(times).min(initial=1.0)
    if actual_times.shape != times.shape or np.abs(actual_times - times).max() > tolerance:
        raise ValueError(
            f"run must give one estimate at each of the rows' {len(times)} distinct times, from {times[0]:g} "
            f"to {times[-1]:g}, but its {actual_times.size} times differ"
        )
    series = {}
    if isinstance(track, Track):
        series = {name: getattr(track, name) for name in ("components_before", "components_after")}
    if isinstance(track, NodeTrack):
        series |= {"disagreement": track.disagreement**2, "numbers_sent": track.numbers_sent}
    elif isinstance(track, Track):  # A node's loss would omit the reductions within its pools.
        series["reduction_loss"] = track.reduction_loss
    beliefs: Any = getattr(track, "beliefs", ())
    if len(beliefs) == 0:
        beliefs = _create_gaussians(track, len(times))
    elif len(beliefs) != len(times):
        raise ValueError(f"beliefs must hold a mixture for each of {len(times)} times, not {len(beliefs)}")
    if not isinstance(beliefs, MixtureBatch):
        dim = require_mixture(beliefs[0], "beliefs[0]").dim
        beliefs = MixtureBatch.from_mixtures(
            [require_mixture(belief, "each of beliefs", dim) for belief in beliefs]
        )
    return Output(beliefs.align_angles(tuple(sorted({*angles, *beliefs.angles}))), series)


def _create_gaussians(track: Any, count: int) -> list[GaussianMixture]:
    means = validate_finite_array(track.means, "means")
    covariances = validate_finite_array(track.covariances, "covariances")
    if means.shape == covariances.shape == (count,):  # a scalar state needs no axes
        means, covariances = means[:, None], covariances[:, None, None]
    if means.ndim != 2 or len(means) != count or covariances.shape != (*means.shape, means.shape[1]):
        raise ValueError(
            f"means and covariances must have the shapes ({count}, d) and ({count}, d, d), not "
            f"{means.shape} and {covariances.shape}"
        )
    pairs = zip(means[:, None], validate_covariances(covariances, "covariances")[:, None], strict=True)
    return [create_unchecked_mixture(np.zeros(1), mean, covariance) for mean, covariance in pairs]
