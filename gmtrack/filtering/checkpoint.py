"""A filter's state as a JSON file. Numbers are stored exactly, so a restored run continues bit for bit.

Version 1 holds each belief's covariances. Version 2 holds their factors, which is what a filter works with.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack._utils.files import write_atomically
from gmtrack.filtering.epochs import validate_time
from gmtrack.filtering.estimate import Estimate
from gmtrack.inference import create_step_statistics
from gmtrack.mixture import GaussianMixture, MixtureBatch, require_mixture

FORMAT = "gmtrack-filter"
VERSION = 2


def write_checkpoint(path: str | os.PathLike[str], setup: dict[str, Any], entries: dict[str, Any]) -> None:
    """Write the state `entries` of a filter with this `setup` to `path`, atomically."""
    document = {"format": FORMAT, "version": VERSION, "setup": setup} | entries
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False), encoding="utf-8")


def read_checkpoint[State](
    path: str | os.PathLike[str], setup: dict[str, Any], deserialize: Callable[[dict[str, Any]], State]
) -> State:
    """Return `deserialize(document)` for the file `path`, which must have been saved with this `setup`."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT or document["version"] not in range(1, VERSION + 1):
            raise ValueError(
                f"it is version {document['version']} of {document['format']}, not 1 to {VERSION} of {FORMAT}"
            )
        for key, value in json.loads(json.dumps(setup)).items():  # a tuple is saved as a list
            if document["setup"][key] != value:
                raise ValueError(
                    f"it was saved with {key} {document['setup'][key]}, but this filter has {value}"
                )
        return deserialize(document)
    except (LookupError, OverflowError, TypeError) as error:
        raise ValueError(f"cannot restore {path}: it is not a saved filter ({error!r})") from None
    except ValueError as error:
        raise ValueError(f"cannot restore {path}: {error}") from None


def read_array(entries: dict[str, Any], key: str, shape: tuple[int, ...], low: float = -math.inf) -> Floats:
    """Return `entries[key]`, which must be finite, have this `shape`, and be at least `low`."""
    values = validation.validate_finite_array(entries[key], key)
    if values.shape != shape and (values.size or math.prod(shape)):  # JSON drops an empty array's shape
        raise ValueError(f"{key} must have shape {shape}, got {values.shape}")
    if (values < low).any():
        raise ValueError(f"{key} must be at least {low:g}, got {values.min():g}")
    return values.reshape(shape)


def read_indices(entries: dict[str, Any], key: str, shape: tuple[int, ...], start: int, stop: int) -> Ints:
    """Return `entries[key]` as an array of this `shape`, of integers in `range(start, stop)`."""
    values = read_array(entries, key, shape)
    if (is_invalid := (values % 1.0 != 0.0) | (values < start) | (values >= stop)).any():
        raise ValueError(f"{key} must be integers from {start} to {stop - 1}, got {values[is_invalid][0]:g}")
    return values.astype(np.int64)


def serialize_estimate(estimate: Estimate) -> dict[str, Any]:
    """Return the time, log-likelihood and belief of `estimate` as JSON values."""
    return {
        "time": estimate.time,
        "log_likelihood": estimate.log_likelihood,
        "reduced": estimate.is_reduced,
        "belief": serialize_belief(estimate.beliefs),
    }


def deserialize_estimate(entries: dict[str, Any], setup: dict[str, Any]) -> Estimate:
    """Return the validated estimate in `entries`, for a filter with this `setup`."""
    statistics = create_step_statistics(read_array(entries, "log_likelihood", ()).item())
    beliefs = deserialize_belief(entries["belief"], setup)
    return Estimate(validate_time(entries["time"]), beliefs, statistics, entries.get("reduced", True))


def serialize_belief(belief: MixtureBatch) -> dict[str, Any]:
    """Return the batch of one `belief` as JSON values."""
    has_weight = belief.log_weights > -np.inf  # JSON has no infinity
    names = ("log_weights", "means", "factors", "modes")
    return {name: getattr(belief, name)[has_weight].tolist() for name in names}


def deserialize_belief(entries: dict[str, Any], setup: dict[str, Any]) -> MixtureBatch:
    """Return the validated batch of one in `entries` of either version, for a filter with this `setup`."""
    log_weights = validation.validate_vector(entries["log_weights"], "log_weights")
    weights = np.exp(np.minimum(log_weights, 1.0))
    if "factors" in entries:
        factors = validation.validate_finite_array(entries["factors"], "factors")
        covariances = factors * np.eye(factors.shape[-1])  # so that D and the shapes are validated
    else:
        covariances = entries["covariances"]
    belief = GaussianMixture(weights, entries["means"], covariances, modes=entries["modes"])
    require_mixture(belief, "its belief", setup["dimension"])
    if abs(weights.sum() - 1.0) > 1e-6:
        raise ValueError(f"a belief's weights must sum to 1, got {weights.sum():g}")
    if belief.modes.max() >= setup["modes"]:
        raise ValueError(f"a belief's modes must be below {setup['modes']}, got {belief.modes.max()}")
    if "factors" not in entries:
        factors = MixtureBatch.from_mixtures([belief]).factors
    return MixtureBatch.from_factors(log_weights, belief.means, factors, belief.modes, tuple(setup["angles"]))
