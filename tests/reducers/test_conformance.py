"""The properties that every reducer must have."""

import pickle

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.reducers.base import create_fixed_order
from tests.reducers.textbook import assert_same_components
from tests.support import create_random_mixture

BUILT_IN_NAMES = ["ctd", "ctd-ise", "ctd-cs", "ctd-w2", "ctd-mkl", "runnalls", "salmond", "west", "williams"]
BUILT_IN_NAMES += ["wasserstein", "wasserstein-weighted", "gmrc", "min-ise", "prune", "prune-merge"]
SOFT_REGS = {"ctd": 0.3, "ctd-ise": 1e-3, "ctd-cs": 0.1, "ctd-w2": 0.5, "ctd-mkl": 1.0}
ALL_NAMES = BUILT_IN_NAMES + [f"{name}:soft" for name in SOFT_REGS]
MOMENT_PRESERVING_NAMES = [
    "ctd",
    "ctd-mkl",
    "runnalls",
    "salmond",
    "west",
    "prune-merge",
    "ctd:soft",
    "ctd-mkl:soft",
]
TOLERANCES = dict.fromkeys(["ctd-ise", "ctd-cs", "ctd-ise:soft", "ctd-cs:soft"], 1e-4) | {
    "ctd-w2": 1e-5,
    "gmrc": 1e-3,
    "min-ise": 1e-3,
}


class CustomReducer(gt.reducers.FixedOrder):
    def __call__(self, mixture):
        assert isinstance(mixture, gt.GaussianMixture)
        assert mixture.weights.sum() == pytest.approx(1)
        return gt.reducers.Runnalls(self.order)(mixture)


class CustomCTD(gt.reducers.CTD):
    def __call__(self, mixture):
        return super().__call__(gt.reducers.Prune(2 * self.order)(mixture))


def create_function_reducer(order):
    return create_fixed_order(lambda count: lambda mixture: gt.reducers.West(count)(mixture), order)


CUSTOM_FACTORIES = {"class": CustomReducer, "subclass": CustomCTD, "function": create_function_reducer}
COMPILED_NAMES = ["ctd", "runnalls", "salmond", "west", "prune"]


def create_reducer(name, order):
    """Return the custom or registered reducer `name`. The suffix ":soft" gives a CTD with λ > 0."""
    if name in CUSTOM_FACTORIES:
        return CUSTOM_FACTORIES[name](order)
    name, _, soft = name.partition(":")
    return gt.reducers.create(name, order, **({"reg": SOFT_REGS[name]} if soft else {}))


def transform_mixture(p, scale=1.0, shift=0.0, indices=slice(None)):
    """Return the components `indices` of `p`, with the state mapped to `scale` · x + `shift`."""
    scale = scale * np.ones(p.dim)
    covariances = p.covariances[indices] * np.outer(scale, scale)
    return gt.GaussianMixture(p.weights[indices], p.means[indices] * scale + shift, covariances)


def create_lattice():
    """Return a mixture with many tied costs: equal weights and covariances on a regular grid."""
    means = np.stack(np.meshgrid(np.arange(4.0), np.arange(3.0)), axis=-1).reshape(-1, 2)
    return gt.GaussianMixture(np.ones(12), 3 * means, np.tile(np.eye(2), (12, 1, 1)))


def create_edge_cases(rng, dim):
    """Return the (weights, means, covariances) of 14 components in `dim` dimensions, by the case's name."""
    p = create_random_mixture(14, dim, rng)
    w = p.weights
    m = p.means
    c = p.covariances
    rotations = np.linalg.qr(rng.standard_normal((14, dim, dim)))[0]
    directions = rng.standard_normal((14, dim, 1))
    ill_conditioned = rotations * np.logspace(6, -6, dim) @ rotations.transpose(0, 2, 1)
    is_uncertain = np.arange(dim) > 0
    return {
        "nominal": (w, m, c),
        "zero weights": (w * (np.arange(14) % 2), m, c),
        "tiny weights": (np.where(np.arange(14) < 2, w, 1e-300), m, c),
        "geometric weights": (10.0 ** (-23.0 * np.arange(14)), m, c),
        "duplicates": (w, np.tile(m[:7], (2, 1)), np.tile(c[:7], (2, 1, 1))),
        "equal means": (w, 0 * m, c),
        "zero covariances": (w, m, 0 * c),
        "some zero covariances": (w, m, c * (np.arange(14) % 2)[:, None, None]),
        "rank-one covariances": (w, m, directions @ directions.transpose(0, 2, 1)),
        "zero-variance axis": (w, m * is_uncertain + 5, c * np.outer(is_uncertain, is_uncertain)),
        "common subspace": (w, m[:, :1] * directions[0].T, c[:, :1, :1] * (directions[0] @ directions[0].T)),
        "ill-conditioned": (w, m, ill_conditioned),
        "mixed covariance scales": (w, m, c * np.logspace(-12, 12, 14)[:, None, None]),
        "large offset": (w, m + 1e7, c),
        "large separation": (w, m * 1e7, c),
        "identical": (w, 0 * m + 1, np.tile(c[0], (14, 1, 1))),
    }


def test_suite_covers_all_built_in_reducers():
    assert gt.reducers.names()[: len(BUILT_IN_NAMES)] == BUILT_IN_NAMES


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize("name", ALL_NAMES)
def test_edge_cases_give_valid_mixture(name, dim, rng):
    for case, arrays in create_edge_cases(rng, dim).items():
        p = gt.GaussianMixture(*arrays)
        before = p._packed.copy()
        for order in (1, 4):
            q = create_reducer(name, order)(p)
            assert np.isfinite(q._packed).all(), case
            assert q.weights.sum() == pytest.approx(1, abs=1e-12), case
            assert (q.covariances == q.covariances.transpose(0, 2, 1)).all(), case
            eigenvalues = np.linalg.eigvalsh(q.covariances)
            assert (eigenvalues[:, 0] >= -1e-12 * eigenvalues[:, -1]).all(), case
            allows_fewer = (
                name == "prune-merge" or case == "identical" or (case, dim) == ("zero-variance axis", 1)
            )
            assert len(q) <= order if allows_fewer else len(q) == order, case
            if name in MOMENT_PRESERVING_NAMES and name != "prune-merge":
                scale = np.abs(p.cov()).max()
                np.testing.assert_allclose(q.mean(), p.mean(), 1e-14, 1e-9 * scale**0.5, err_msg=case)
                np.testing.assert_allclose(q.cov(), p.cov(), 0, 1e-9 * scale, err_msg=case)
        assert (p._packed == before).all(), case


@pytest.mark.parametrize("name", ALL_NAMES)
def test_result_is_permutation_invariant(name, rng):
    for p in [create_lattice(), *(create_random_mixture(20, dim, rng) for dim in (1, 2, 4))]:
        for order in (3, 5):
            reducer = create_reducer(name, order)
            for _ in range(4):
                assert_same_components(
                    reducer(transform_mixture(p, indices=rng.permutation(len(p)))),
                    reducer(transform_mixture(p)),
                )


@pytest.mark.parametrize("name", ALL_NAMES)
def test_result_is_translation_equivariant(name, rng):
    for p in [create_lattice(), *(create_random_mixture(20, dim, rng) for dim in (1, 2, 4))]:
        reducer = create_reducer(name, 5)
        assert_same_components(
            transform_mixture(reducer(transform_mixture(p, shift=1e7)), shift=-1e7),
            reducer(p),
            TOLERANCES.get(name, 1e-6),
        )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_result_is_scale_equivariant(name, scale, rng):
    zero_variance = gt.GaussianMixture(*create_edge_cases(rng, 3)["zero-variance axis"])
    for p in [
        create_lattice(),
        zero_variance,
        *(create_random_mixture(20, dim, rng) for dim in (1, 2, 4, 12)),
    ]:
        reducer = create_reducer(name, 5)
        assert_same_components(
            transform_mixture(reducer(transform_mixture(p, scale)), 1 / scale),
            reducer(p),
            TOLERANCES.get(name, 1e-8),
        )


@pytest.mark.parametrize(
    "name", [name for name in BUILT_IN_NAMES if not name.startswith(("ctd-w2", "wasserstein"))]
)
def test_result_is_equivariant_to_per_axis_scaling(name, rng):
    p = create_random_mixture(20, 3, rng)
    reducer = create_reducer(name, 5)
    scales = np.array([1e-5, 1, 1e5])
    assert_same_components(
        transform_mixture(reducer(transform_mixture(p, scales)), 1 / scales),
        reducer(p),
        TOLERANCES.get(name, 1e-8),
    )


@pytest.mark.parametrize("name", ["ctd", "runnalls", "salmond", "west", "wasserstein-weighted"])
def test_weight_ratios_below_machine_epsilon_determine_merges(name, rng):
    for _ in range(10):
        q = create_reducer(name, 4)(gt.GaussianMixture(*create_edge_cases(rng, 4)["geometric weights"]))
        np.testing.assert_allclose(np.sort(q.weights), [1e-69, 1e-46, 1e-23, 1])


@pytest.mark.parametrize("mass", [1e-200, 0.3, 40.0])
@pytest.mark.parametrize("name", [*ALL_NAMES, *CUSTOM_FACTORIES])
def test_intensity_keeps_mass_and_reduces_like_its_density(name, mass, rng):
    p = create_random_mixture(12, 2, rng)
    intensity = gt.Intensity(mass * p.weights, p.means, p.covariances, angles=[1])
    for order in (3, 20):
        reduced = create_reducer(name, order)(intensity)
        assert isinstance(reduced, gt.Intensity)
        assert reduced.angles == (1,)
        assert reduced.mass == pytest.approx(mass, rel=1e-12, abs=0)
        assert_same_components(
            reduced.normalized(), create_reducer(name, order)(intensity.normalized()), 1e-12
        )


@pytest.mark.parametrize("name", [*ALL_NAMES, *CUSTOM_FACTORIES])
def test_zero_mass_intensity_reduces_to_empty(name, rng):
    p = create_random_mixture(6, 2, rng)
    reducer = create_reducer(name, 3)
    reduced = reducer(gt.Intensity(np.zeros(6), p.means, p.covariances))
    for result in (reduced, reducer(reduced)):
        assert (len(result), result.mass, result.dim) == (0, 0, 2)


@pytest.mark.parametrize("name", [*ALL_NAMES, *CUSTOM_FACTORIES])
def test_only_single_kernel_reducers_have_compiled_form(name):
    assert (create_reducer(name, 3)._get_compiled() is not None) == (name in COMPILED_NAMES)


@pytest.mark.parametrize("name", COMPILED_NAMES)
def test_compiled_kernel_matches_call_bitwise(name, rng):
    mixtures = [gt.GaussianMixture(*arrays) for arrays in create_edge_cases(rng, 3).values()]
    for p in [*mixtures, create_lattice(), create_random_mixture(150, 4, rng)]:
        for order in (1, 4):
            reducer = create_reducer(name, order)
            kernel, settings, *_ = reducer._get_compiled()
            reduced = kernel(p._remove_zero_weights()._packed, order, settings)
            assert reduced.tobytes() == reducer(p)._packed.tobytes()


@pytest.mark.parametrize("name", ALL_NAMES)
def test_zero_weights_are_removed(name):
    q = create_reducer(name, 2)(gt.GaussianMixture([1, 0, 0], [0, 50, 51], [1, 1, 1]))
    assert_same_components(q, gt.GaussianMixture.gaussian(0, 1))


@pytest.mark.parametrize("name", [name for name in ALL_NAMES if name != "prune-merge"])
def test_mixture_within_order_is_unchanged(name, rng):
    p = create_random_mixture(5, 2, rng)
    np.testing.assert_array_equal(create_reducer(name, 5)(p)._packed, p._packed)


@pytest.mark.parametrize("name", [name for name in ALL_NAMES if name != "prune"])
def test_angles_merge_across_wraparound(name):
    p = gt.GaussianMixture([1, 1], np.radians([179, -179]), np.radians([1, 1]) ** 2, angles=[0])
    q = create_reducer(name, 1)(p)
    assert q.angles == (0,)
    assert abs(np.degrees(q.means[0, 0])) == pytest.approx(180)
    if name in MOMENT_PRESERVING_NAMES:
        assert q.covariances[0, 0, 0] == pytest.approx(2 * np.radians(1) ** 2)


@pytest.mark.parametrize("name", [*MOMENT_PRESERVING_NAMES, "williams"])
def test_merge_is_exact_for_large_means_and_singular_covariances(name):
    distant = create_reducer(name, 1)(gt.GaussianMixture([1, 1], [6378137, 6378137.02], [1e-4, 1e-4]))
    assert distant.covariances[0, 0, 0] == pytest.approx(2e-4, rel=1e-7)
    singular = create_reducer(name, 1)(gt.GaussianMixture([1, 1], [[0, 0], [1, 0]], [np.diag([1, 0])] * 2))
    assert_same_components(singular, gt.GaussianMixture.gaussian([0.5, 0], [1.25, 0]), 1e-14)


@pytest.mark.parametrize("name", ALL_NAMES)
def test_zero_variance_axis_is_preserved(name, rng):
    q = create_reducer(name, 3)(gt.GaussianMixture(*create_edge_cases(rng, 3)["zero-variance axis"]))
    assert (q.means[:, 0] == 5).all()
    assert not q.covariances[:, 0].any()


@pytest.mark.parametrize("name", ALL_NAMES)
def test_reducer_supports_pickle_and_with_order(name, rng):
    p = create_random_mixture(12, 2, rng)
    reducer = create_reducer(name, 6)
    assert_same_components(pickle.loads(pickle.dumps(reducer.with_order(3)))(p), create_reducer(name, 3)(p))
    assert reducer.order == 6


@pytest.mark.parametrize("name", ALL_NAMES)
def test_repr_is_short_and_recreates_reducer(name):
    reducer = create_reducer(name, 3)
    assert len(repr(reducer)) <= 40
    assert vars(eval(repr(reducer), vars(gt.reducers).copy())) == vars(reducer)


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_invalid_argument_error_names_parameter(name):
    for order in (0, 2.5, "3", None, True):
        with pytest.raises(ValueError, match="order"):
            create_reducer(name, order)
    with pytest.raises(ValueError, match="mixture must be a GaussianMixture"):
        create_reducer(name, 2)([1, 2, 3])


@pytest.mark.parametrize("name", [name for name in ALL_NAMES if name != "prune"])
def test_input_above_size_limit_is_rejected(name):
    p = gt.GaussianMixture(np.ones(30_000), np.arange(30_000), np.ones(30_000))
    with pytest.raises(ValueError, match="limit"):
        create_reducer(name, 20_000)(p)


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_reducer_works_in_filter(name):
    noise = gt.GaussianMixture([0.8, 0.2], [0, 0], [0.1, 25])
    prior = gt.GaussianMixture.gaussian(0, 1)
    sensors = {"z": gt.sensors.Linear([[1]], noise)}
    tracker = gt.GaussianSumFilter(
        prior, gt.motion.RandomWalk(1, 0.1), sensors, reducer=create_reducer(name, 3)
    )
    track = tracker.run([(t, "z", [z]) for t, z in enumerate([1, 1, 1, 12, 1, 1, 1], 1)])
    assert len(tracker.belief) <= 3
    assert np.abs(track.means[1:] - 1).max() < 0.25
