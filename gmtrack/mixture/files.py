"""Conversion of mixtures to and from JSON files and scikit-learn."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.mixture import GaussianMixture as SklearnMixture

from gmtrack._utils import validation
from gmtrack._utils.files import write_atomically
from gmtrack._utils.naming import resolve_keys
from gmtrack.mixture.gaussian import GaussianMixture, require_mixture

_REQUIRED_KEYS = ("weights", "means", "covariances")
_KEYS = (*_REQUIRED_KEYS, "angles", "modes")


def save_mixture(mixture: GaussianMixture, path: str | os.PathLike[str]) -> None:
    """Write `mixture` to the JSON file `path`, atomically.

    The format is `{"weights": [...], "means": [...], "covariances": [...]}`, with "angles" and "modes" if the
    mixture has any.
    """
    fields = {key: getattr(require_mixture(mixture, "mixture"), key).tolist() for key in _REQUIRED_KEYS}
    if mixture.angles:
        fields["angles"] = mixture.angles
    if mixture.modes.any():
        fields["modes"] = mixture.modes.tolist()
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in fields.items())
    with write_atomically(path) as temporary:
        temporary.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def load_mixture(path: str | os.PathLike[str]) -> GaussianMixture:
    """Return the mixture in the file `path`, in the format of `save_mixture`. Keys are case-insensitive."""
    try:
        fields = json.loads(Path(path).read_bytes(), object_pairs_hook=partial(resolve_keys, choices=_KEYS))
        if not isinstance(fields, dict):
            raise ValueError(f"expected a JSON object with {_REQUIRED_KEYS}, got a {type(fields).__name__}")
        if unknown := [key for key in fields if key not in _KEYS]:
            raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(_KEYS)}")
        if missing := [key for key in _REQUIRED_KEYS if key not in fields]:
            raise ValueError(f"the key {missing[0]!r} is missing")
        return GaussianMixture(**fields)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def from_sklearn(model: Any) -> GaussianMixture:
    """Return the mixture of `model`, a fitted scikit-learn `GaussianMixture` of any covariance type."""
    if not all(hasattr(model, name) for name in ("weights_", "means_", "covariances_", "covariance_type")):
        raise ValueError(f"model must be a fitted scikit-learn GaussianMixture, not {model!r}")
    count, d = model.means_.shape
    covariances = validation.validate_finite_array(model.covariances_, "covariances_")
    if model.covariance_type in ("diag", "spherical"):
        covariances = covariances.reshape(count, -1, 1) * np.eye(d)
    return GaussianMixture(model.weights_, model.means_, np.broadcast_to(covariances, (count, d, d)))


def to_sklearn(mixture: GaussianMixture) -> Any:
    """Return a fitted scikit-learn `GaussianMixture` of the positive-weight components of `mixture`.

    Its `fit` starts from those components. Angles become ordinary coordinates, and a singular covariance is
    an error.
    """
    is_positive = require_mixture(mixture, "mixture").weights > 0.0
    weights, means, covariances = (getattr(mixture, key)[is_positive] for key in _REQUIRED_KEYS)
    try:
        roots = np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1)
    except np.linalg.LinAlgError:
        raise ValueError("mixture has a singular covariance, which scikit-learn does not support") from None
    precisions = roots @ roots.transpose(0, 2, 1)
    model = SklearnMixture(len(weights), weights_init=weights, means_init=means, precisions_init=precisions)
    model.weights_ = weights.copy()
    model.means_ = means.copy()
    model.covariances_ = covariances
    model.precisions_ = precisions
    model.precisions_cholesky_ = roots
    model.n_features_in_ = mixture.dim
    return model
