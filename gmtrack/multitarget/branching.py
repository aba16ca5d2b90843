"""The part of an update that all methods share: the single-target hypotheses, or *branches*, of a scan."""

import functools
from typing import NamedTuple

import numpy as np

from gmtrack import limits
from gmtrack._jit.function_pointers import get_function_pointer
from gmtrack._kernels.batches import normalize_batch
from gmtrack._kernels.filtering import kalman, step
from gmtrack._kernels.multitarget.gating import Scan, expand_branches
from gmtrack._kernels.multitarget.mixing import MIN_MASS
from gmtrack._utils import angle_math
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.exceptions import StateOverflowError
from gmtrack.inference import Linearized, Stepper
from gmtrack.mixture import MixtureBatch
from gmtrack.multitarget.pmb_state import PMBState
from gmtrack.sensors import Sensor

_UNLIMITED_VIEW = np.empty((0, 2))
_LARGE_COMPONENT_COUNT = 1000  # above this, arrays are large enough for `_raise_trim_threshold` to matter
_SMALL_SCAN_SIZE = 200  # up to this, selecting the best axis takes longer than searching along any


class Branches(NamedTuple):
    """H hypotheses on updating B mixtures with J detections: B misses, J first detections, then the pairs."""

    batch: MixtureBatch
    """(H,) normalized densities. That of a first detection is empty if no new target can have made it."""
    log_masses: Floats
    """(H,) the prior mass, times the probability of a miss or the likelihood ratio against clutter."""
    slots: Ints
    """(H,) the mixture that each updates, or B + j for the first detection j."""
    detections: Ints
    """(H,) −1 for a miss."""
    node_count: int
    """B + J, which is also the index of the first pair."""


def sort_scan(sensor: Sensor, z: Floats) -> Scan:
    """Return `z` (J, m) sorted along the axis on which a gate of `sensor` holds the fewest, and that axis."""
    if len(z) > limits.MAX_DETECTIONS:
        raise ValueError(f"a scan of {len(z):,} detections is past the limit of {limits.MAX_DETECTIONS:,}")
    axis = 0
    if len(z) > _SMALL_SCAN_SIZE:
        axes = [a for a in range(sensor.dim) if a not in sensor.angles] or [0]
        variances = sensor.noise.cov().diagonal()
        axis = max(axes, key=lambda a: float(z[:, a].var()) / (float(variances[a]) or 1.0))
    return z.take(z[:, axis].argsort(kind="stable"), axis=0), axis


def create_branches(
    prior: PMBState,
    stepper: Stepper,
    sensor: Sensor,
    scan: Scan,
    view: Floats | None,
    birth_components: MixtureBatch | None,
) -> Branches:
    """Return the branches of `prior` for one scan.

    Args:
        prior: The predicted state.
        stepper: Supplies the linearization.
        sensor: A `Cluttered` sensor.
        scan: From `sort_scan`.
        view: The sensor's field of view (m, 2), if it has one.
        birth_components: A mixture for each detection, which is added to the branch in which that is a
            target's first.
    """
    mixture_count, detection_count = len(prior.masses), len(scan[0])
    if mixture_count:
        batch, slots, detections = _gate_scan(prior, stepper, sensor, scan, view)
    else:
        batch = prior.batch.with_arrays(prior.batch._packed, np.zeros(detection_count + 1, np.int64))
        slots = detections = np.arange(detection_count)
    node_count = mixture_count + detection_count
    if birth_components is not None:
        bounds = np.pad(birth_components._bounds, (mixture_count, len(slots) - node_count), mode="edge")
        batch = batch.add_components(birth_components.with_arrays(birth_components._packed, bounds))
    log_masses = normalize_batch(batch._packed, batch._bounds)  # in place, since the batch is new
    batch = batch.align_angles(batch.angles) if batch.angles else batch
    return Branches(batch, log_masses, slots, detections, node_count)


def _gate_scan(
    prior: PMBState, stepper: Stepper, sensor: Sensor, scan: Scan, view: Floats | None
) -> tuple[MixtureBatch, Ints, Ints]:
    """Return the unnormalized densities, slots and detections of the branches of a non-empty `prior`."""
    assert sensor.association is not None
    batch, affine = _linearize_by_mass(prior, stepper, sensor, scan[0])
    if batch.component_count > _LARGE_COMPONENT_COUNT:
        _raise_trim_threshold()
    max_count = limits.get_max_component_count(batch.dim)
    try:
        packed, bounds, slots, detections = expand_branches(
            batch._packed,
            batch._bounds,
            prior.masses,
            prior.undetected_count,
            affine,
            sensor.noise._factors,
            scan,
            _UNLIMITED_VIEW if view is None else view,
            angle_math.encode_mask(sensor.angles),
            sensor.association[:],  # numba takes a plain tuple faster than a named one
            max_count,
            get_function_pointer(kalman.transform, step.TRANSFORM),
            get_function_pointer(kalman.innovate, step.INNOVATE),
        )
    except MemoryError:
        raise ValueError(
            f"the detections inside the gates would make more components than the limit of {max_count:,} in "
            f"{batch.dim} dimensions; narrow the gate, lower the order or raise prune"
        ) from None
    except StateOverflowError:
        raise ValueError("a target's predicted measurement is not finite") from None
    return batch.with_arrays(packed, bounds), slots, detections


def _linearize_by_mass(prior: PMBState, stepper: Stepper, sensor: Sensor, z: Floats) -> Linearized:
    """Linearize `sensor` over `prior`, with each mixture's priority for splitting scaled by its mass.

    Most mixtures come from false alarms, and are wide and very improbable. A birth site counts with a mass of
    one, since every new target comes from it, however low its rate.
    """
    if sensor.matrix(prior.batch.dim) is not None:
        return stepper.linearize(prior.batch, sensor, z)
    log_masses = np.log(prior.marginal_masses.clip(MIN_MASS, 1.0))
    log_masses[: prior.site_count] = 0.0
    batch, affine = stepper.linearize(prior.batch.scale_weights(log_masses), sensor, z)
    return Linearized(batch.scale_weights(-log_masses), affine)


@functools.cache
def _raise_trim_threshold() -> None:
    """Allocate and free one large block. It is never written, and so costs no memory.

    glibc returns freed memory to the system once that exceeds twice the largest block freed so far. A step's
    arrays are many and of one size, so each step would fault its pages in again: a third of its time.
    """
    np.empty(4_000_000)
