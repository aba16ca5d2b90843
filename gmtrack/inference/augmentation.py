"""Appending the sensors' unknown errors to the motion's state."""

from collections.abc import Mapping

from gmtrack.mixture import GaussianMixture, require_mixture
from gmtrack.models.unknown import get_prior_variances, merge_unknowns
from gmtrack.motion import Motion
from gmtrack.motion.augmented import Augmented, append_error_priors
from gmtrack.sensors import Sensor


def augment_models(motion: Motion, sensors: Mapping[str, Sensor]) -> tuple[Motion, dict[str, Sensor]]:
    """Return `motion` with a state for each `Unknown` of `sensors`, and `sensors` with those states named."""
    if not isinstance(sensors, Mapping):
        raise ValueError(f"sensors must be a dict from names to sensors, not {type(sensors).__name__}")
    named_sensors = {}
    groups = [motion.unknowns]
    for name, sensor in sensors.items():
        if not isinstance(sensor, Sensor):
            raise ValueError(f"sensors[{name!r}] must be a Sensor, not {type(sensor).__name__}")
        named_sensors[name], unknowns = sensor._name_unknowns(str(name))
        groups.append(unknowns)
    added = {name: unknown for name, unknown in merge_unknowns(groups).items() if name not in motion.unknowns}
    return (Augmented(motion, added) if added else motion), named_sensors


def augment_prior(prior: GaussianMixture, motion: Motion) -> GaussianMixture:
    """Return `prior` over the state of `motion`. It may lack all error states, or those added by sensors."""
    missing_dim = motion.dim - require_mixture(prior, "prior").dim
    if not missing_dim:
        return prior
    base_dim = motion.dim - len(motion.unknowns)
    if prior.dim != base_dim and not (isinstance(motion, Augmented) and prior.dim == motion.base.dim):
        alternative = f", or {motion.dim} with the error states" if motion.unknowns else ""
        raise ValueError(f"prior must have dimension {base_dim}{alternative}, not {prior.dim}")
    return append_error_priors(prior, get_prior_variances(motion.unknowns)[-missing_dim:])
