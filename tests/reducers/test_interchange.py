"""Converting mixtures to and from JSON files and scikit-learn models."""

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.mixture.files import from_sklearn, load_mixture, save_mixture, to_sklearn
from tests.reducers.textbook import assert_same_components
from tests.support import create_random_mixture

VALID_JSON = '{"weights": [1, 3],\n"means": [0, 2],\n"covariances": [1, 4]}'


def test_save_and_load_round_trip(tmp_path, rng):
    p = create_random_mixture(4, 3, rng)
    p = gt.GaussianMixture([1, 2, 0, 1e-300], p.means, p.covariances, angles=[2], modes=[0, 1, 1, 0])
    save_mixture(p, tmp_path / "p.json")
    q = load_mixture(tmp_path / "p.json")
    np.testing.assert_allclose(q._packed, p._packed, rtol=1e-15)
    assert q.angles == (2,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_ignores_encoding_line_endings_and_key_case(tmp_path, encoding):
    (tmp_path / "p.json").write_text(VALID_JSON.title(), encoding=encoding, newline="\r\n")
    assert_same_components(
        load_mixture(tmp_path / "p.json"), gt.GaussianMixture([0.25, 0.75], [0, 2], [1, 4])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_JSON[:-1], "not valid JSON.*line 3"),
        ("[1, 2]", "JSON object"),
        (VALID_JSON.replace("means", "mean"), "unknown key 'mean'"),
        (VALID_JSON.replace("means", "Weights"), "twice"),
        ('{"weights": [1], "means": [0]}', "'covariances' is missing"),
        (VALID_JSON.replace("4", "-4"), r"covariances\[1\]"),
        (VALID_JSON.replace("2", "null"), "means"),
        (VALID_JSON.replace("[0, 2]", "[[0, 1], [2]]"), "means"),
        (VALID_JSON.replace("}", ', "angles": null}'), "angles"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(ValueError, match=f"p.json.*{message}"):
        load_mixture(tmp_path / "p.json")


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_sklearn_conversion_preserves_density(covariance_type, rng):
    mixture = pytest.importorskip("sklearn.mixture")
    points = create_random_mixture(3, 3, rng).sample(200, rng)
    model = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(points)
    p = from_sklearn(model)
    np.testing.assert_allclose(p.logpdf(points), model.score_samples(points))
    converted = to_sklearn(p)
    np.testing.assert_allclose(converted.score_samples(points), model.score_samples(points))
    assert converted.sample(5)[0].shape == (5, 3)
    assert converted.fit(points).score(points) >= model.score(points)


def test_sklearn_conversion_rejects_unfitted_and_singular():
    mixture = pytest.importorskip("sklearn.mixture")
    with pytest.raises(ValueError, match="fitted"):
        from_sklearn(mixture.GaussianMixture(2))
    with pytest.raises(ValueError, match="singular"):
        to_sklearn(gt.GaussianMixture.gaussian([0, 0], [1, 0]))
