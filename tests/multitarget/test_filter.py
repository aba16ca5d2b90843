"""The multi-target filter, through its public interface."""

import json
import pickle

import numpy as np
import pytest

import gmtrack as gt
from gmtrack.inference import Stepper
from gmtrack.mixture import MixtureBatch
from gmtrack.multitarget import METHODS, PMBM, FromDetections, TargetTracks
from gmtrack.multitarget.branching import _linearize_by_mass
from gmtrack.multitarget.pmb_state import PMBState
from tests.multitarget.problems import (
    MOTION,
    F,
    Q,
    compute_rms_gospa,
    create_radar,
    create_wide_intensity,
    simulate_targets,
)

CERTAIN_TARGET = gt.GaussianMixture.gaussian([0, 0, 0, 0], 1.0)
POSITION_WITH_UNKNOWN_BIAS = gt.sensors.Position(np.eye(2)).with_errors(bias=gt.Unknown(sd=1.0))


def create_filter(method="pmb", **options):
    options = {"birth": create_wide_intensity(0.01), "initial": create_wide_intensity(5)} | options
    return gt.MultiTargetFilter(
        options.pop("motion", MOTION), {"radar": create_radar()}, method=method, **options
    )


def assert_same_targets(first, second):
    for name in ("labels", "means", "covariances", "existence"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize("method", METHODS)
def test_method_tracks_targets_with_stable_labels(rng, method):
    errors = []
    idf1_scores = []
    for _ in range(5):
        truth, rows = simulate_targets(rng)
        tracks = create_filter(method).run(rows)
        errors.append(compute_rms_gospa(truth, tracks))
        frames = [(targets.labels, targets.means[:, :2]) for targets in tracks]
        idf1_scores.append(gt.metrics.identity_scores([(range(5), x) for x in truth], frames, cutoff=5).idf1)
        assert np.unique(tracks.labels).tolist() == list(range(1, tracks.labels.max() + 1))
        assert all((np.diff(targets.labels) > 0).all() for targets in tracks)
    assert np.mean(errors) < (8 if method == "phd" else 5)  # one target that is always missed costs 7
    assert np.mean(idf1_scores) > (0.75 if method == "phd" else 0.9)


def test_reported_existence_and_covariances_are_calibrated(rng):
    """Births, motion and deaths are simulated from the filter's model."""
    expected = []
    counts = []
    nees = []
    for _ in range(20):
        f = create_filter(birth=create_wide_intensity(0.3, 20), initial=None, survival=0.95)
        states = np.empty((0, 4))
        for time in range(1, 41):
            states = states[rng.random(len(states)) < 0.95]
            states = states @ F.T + rng.multivariate_normal(np.zeros(4), Q, len(states))
            states = np.vstack([states, rng.normal(0, [20, 20, 1, 1], (rng.poisson(0.3), 4))])
            detected = states[rng.random(len(states)) < 0.9, :2]
            scan = np.vstack(
                [detected + rng.normal(size=detected.shape), rng.uniform(-150, 150, (rng.poisson(90), 2))]
            )
            targets = f.step(time, {"radar": scan})
            expected.append(f.intensity.mass)
            counts.append(len(states))
            for mean, covariance in zip(
                targets.means[targets.existence > 0.99],
                targets.covariances[targets.existence > 0.99],
                strict=True,
            ):
                errors = states - mean
                nees.append(
                    min(np.einsum("ni,ni->n", errors, np.linalg.solve(covariance, errors.T).T), default=99)
                )
    assert np.mean(expected) == pytest.approx(np.mean(counts), rel=0.05)
    assert np.median(nees) == pytest.approx(3.36, rel=0.15)  # of χ² with four degrees of freedom


def test_variational_step_avoids_jpda_track_coalescence(rng):
    errors = {"pmb": [], "jpda": []}
    for _ in range(10):
        separation = np.maximum(abs(np.arange(1, 61) - 25) - 10, 0) * 0.4
        truth = np.stack([np.c_[np.arange(60), side * separation] for side in (-1, 1)], axis=1)
        rows = [(time, "radar", x + rng.normal(size=(2, 2))) for time, x in enumerate(truth, 1)]
        for method, method_errors in errors.items():
            f = create_filter(method, motion=gt.motion.ConstantVelocity(2, 0.01), reducer=gt.reducers.CTD(1))
            method_errors.append(compute_rms_gospa(truth, f.run(rows), skip=35))
    assert np.mean(errors["pmb"]) < 0.85 * np.mean(errors["jpda"])


@pytest.mark.parametrize("method", METHODS)
def test_late_scans_checkpoints_and_pickles_give_identical_results(rng, tmp_path, method):
    _, rows = simulate_targets(rng, steps=12, side=20, clutter_rate=1)
    expected_tracks = create_filter(method).run(rows)
    late = create_filter(method)
    for time, name, scan in [*rows[:4], *rows[5:8], rows[4]]:
        targets = late.step(time, {name: scan[::-1]})
    assert_same_targets(targets, expected_tracks[7])
    late.save(tmp_path / "saved.json")
    restored = create_filter(method)
    restored.restore(tmp_path / "saved.json")
    for f in (restored, pickle.loads(pickle.dumps(late))):
        forecast = f.forecast(9.5)
        assert len(forecast)
        assert_same_targets(f.run(rows[8:])[-1], expected_tracks[-1])
        assert f.log_likelihood == expected_tracks.log_likelihoods[-1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("birth", [None, create_wide_intensity(0), create_wide_intensity(1)])
def test_empty_scans_and_empty_states_are_supported(tmp_path, method, birth):
    f = gt.MultiTargetFilter(MOTION, {"radar": create_radar()}, birth, method=method)
    for time, scans in enumerate(
        [{"radar": []}, {}, {"radar": [[1e6, 0]]}, {"radar": []}, {"radar": []}, {"radar": []}]
    ):
        f.save(tmp_path / "saved.json")
        f.restore(tmp_path / "saved.json")
        assert f.step(time, scans).covariances.shape == (0, 4, 4)
        assert f.intensity.mass < 2
    assert f.step(1e5, {"radar": [[1e6, 0]]}).means.shape == (0, 4)
    assert f.run([]).to_frame().shape == (0, 17)


def test_restore_rejects_checkpoint_of_another_method(rng, tmp_path):
    path = tmp_path / "saved.json"
    f = create_filter("pmbm")
    f.run(simulate_targets(rng, steps=3)[1])
    f.save(path)
    with pytest.raises(ValueError, match="saved with method pmbm"):
        create_filter().restore(path)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("masses", 0), -1, "masses must be at least 0, got -1"),
        (("masses",), [1.0], r"masses must have shape .* got \(1,\)"),
        (("labels", 0), 0.5, "labels must be integers .* got 0.5"),
        (("undetected",), 10_000, "undetected must be at most .* got 10000"),
        (("hypotheses", "weights", 0, 0), 2, "weights must have rows that sum to 1"),
        (("hypotheses", "chances"), [], "chances must have shape"),
        (("hypotheses", "tracks", 0), 0, "tracks must be negative"),
        (("hypotheses", "choices", 0, 0), 10_000, "choices must be integers .* got 10000"),
        (("hypotheses", "choices", 0, 0), 0, "choices must be members of their row's track, got 0"),
        (("hypotheses", "history", 0, 0), -2, "history must be integers from -1 .* got -2"),
        (("hypotheses", "clusters", 0), -1, "clusters must be integers from 0 .* got -1"),
    ],
)
def test_restore_rejects_corrupt_entry(rng, tmp_path, keys, value, message):
    path = tmp_path / "saved.json"
    f = create_filter("pmbm")
    f.run(simulate_targets(rng, steps=3)[1])
    f.save(path)
    container = document = json.loads(path.read_text())
    for key in keys[:-1]:
        container = container[key]
    container[keys[-1]] = value
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        f.restore(path)


@pytest.mark.parametrize("keep_beliefs", [True, False])
@pytest.mark.parametrize(
    "index",
    [slice(2, 7), slice(None, None, -3), slice(0), np.arange(10) % 3 == 0, np.array([7, 0, -1, 7]), [5], []],
    ids=["slice", "reversed", "empty slice", "mask", "array", "list", "empty list"],
)
def test_tracks_are_sliced_by_step(rng, index, keep_beliefs):
    tracks = create_filter().run([(0, None, None), *simulate_targets(rng, steps=9)[1]], keep_beliefs)
    assert len(set(tracks.counts)) > 2
    steps = np.arange(10)[index]
    selected = tracks[index]
    assert isinstance(selected, TargetTracks)
    assert selected.state_names == tracks.state_names
    assert selected.log_likelihoods.tolist() == tracks.log_likelihoods[steps].tolist()
    assert selected.to_frame().shape == (tracks.counts[steps].sum(), 17)
    for actual, step in zip(selected, steps, strict=True):
        assert actual.time == step
        assert_same_targets(actual, tracks[step])
        belief_means = np.reshape([belief.mean() for belief in actual.beliefs], (-1, 4))
        np.testing.assert_allclose(belief_means, actual.means if keep_beliefs else np.empty((0, 4)))


def test_tracks_reject_invalid_index(rng):
    tracks = create_filter().run(simulate_targets(rng, steps=3)[1])
    for index in (3, [3], np.ones(2, bool)):
        with pytest.raises(IndexError):
            tracks[index]
    with pytest.raises(TypeError, match="to_frame"):
        tracks["x"]


def test_reprs_show_parameters():
    assert repr(PMBM(depth=3)) == "PMBM(hypotheses=100, depth=3)"
    assert repr(FromDetections(sd=[3, 5])) == "FromDetections(sd=[3, 5], share=0.01)"


def test_birth_and_survival_are_per_unit_time():
    masses = []
    for times in ([6], [1, 2, 3, 4, 5, 6], [0.1, 2.5, 6]):
        f = create_filter(birth=create_wide_intensity(2), initial=create_wide_intensity(5), survival=0.8)
        f.run([(time, None, None) for time in times])
        masses.append(f.intensity.mass)
    assert masses == pytest.approx([5 * 0.8**6 + 2 * sum(0.8**k for k in range(6))] * 3)


def test_label_persists_between_disjoint_fields_of_view(rng):
    sensors = {"west": create_radar(), "east": create_radar()}
    views = {"west": [(-50, -3), (-50, 50)], "east": [(3, 50), (-50, 50)]}
    f = gt.MultiTargetFilter(
        gt.motion.ConstantVelocity(2, 1e-3), sensors, FromDetections(sd=1), fields_of_view=views
    )
    for time in range(40):
        z = np.array([[time - 20.0, 0]]) + rng.normal(size=2)
        targets = f.step(time, {"west": z[z[:, 0] < -3], "east": z[z[:, 0] > 3]})
        assert time < 5 or targets.labels.tolist() == [1]
    with pytest.raises(
        ValueError, match=r"sensor 'west' at time 40: the detection .* outside the field of view"
    ):
        f.step(40, {"west": [[20, 0]]})


@pytest.mark.parametrize("method", ["pmb", "pmbm", "phd"])
@pytest.mark.parametrize("polar", [False, True])
def test_tracks_start_from_detections_without_a_birth_intensity(rng, method, polar):
    truth, rows = simulate_targets(rng)
    sensor = create_radar()
    if polar:
        polar_sensor = gt.sensors.RangeBearing([200.0, 0.0], np.diag([1.0, 200.0**-2]))
        sensor = gt.sensors.Cluttered(polar_sensor, 0.9, 1e-3 * 200)
        rows = [(time, name, polar_sensor.measure(np.c_[scan, 0 * scan])) for time, name, scan in rows]
    tracks = gt.MultiTargetFilter(MOTION, {"radar": sensor}, method=method).run(rows)
    assert compute_rms_gospa(truth, tracks, skip=8) < (8 if method == "phd" else 5)


def test_default_birth_initiates_target_far_faster_than_process_noise():
    rows = [(time, "radar", [[40.0 * time, 0]]) for time in range(6)]
    f = gt.MultiTargetFilter(MOTION, {"radar": create_radar(density=1e-6)})  # its noise suggests a speed of 3
    assert f.run(rows)[-1].means.tolist() == [pytest.approx([200, 0, 40, 0], abs=0.1)]


@pytest.mark.parametrize(
    ("method", "speed"), [("pmb", 250.0), ("pmb", 3000.0), ("phd", 3000.0), ("jpda", 3000.0), ("gnn", 250.0)]
)
def test_default_birth_initiates_fast_target_in_clutter(method, speed, rng):
    sensor = gt.sensors.Cluttered(gt.sensors.Position(900 * np.eye(2)), 0.95, 5 / 2e5**2)
    f = gt.MultiTargetFilter(gt.motion.ConstantVelocity(2, 0.1), {"radar": sensor}, method=method)
    scans = [[rng.normal([speed * time, 0], 30), *rng.uniform(-1e5, 1e5, (5, 2))] for time in range(15)]
    last = f.run([(time, "radar", scan) for time, scan in enumerate(scans)])[-1]
    assert last.means[:, 2].tolist() == [pytest.approx(speed, abs=10)]


@pytest.mark.parametrize(("method", "order"), [("gnn", None), ("jpda", None), ("pmb", 1)])
def test_default_birth_is_as_accurate_as_explicit_sd(method, order, rng):
    truth, rows = simulate_targets(rng, clutter_rate=40)
    options = {"method": method} | ({"reducer": gt.reducers.CTD(order)} if order else {})
    default, explicit = (
        gt.MultiTargetFilter(MOTION, {"radar": create_radar(density=4e-3)}, birth, **options).run(rows)
        for birth in (None, FromDetections(sd=3.0))
    )
    assert compute_rms_gospa(truth, default) < 1.1 * compute_rms_gospa(truth, explicit)


def test_new_track_has_moments_of_detection():
    noise = np.array([[4.0, 1.0], [1.0, 2.0]])
    f = gt.MultiTargetFilter(
        MOTION, {"radar": create_radar(noise=noise)}, FromDetections(sd=[3, 5], share=0.6)
    )
    targets = f.step(0, {"radar": [[1e7, -2]]})
    assert targets.existence == pytest.approx([0.6])
    assert targets.means[0] == pytest.approx([1e7, -2, 0, 0])
    np.testing.assert_allclose(
        targets.covariances[0], np.diag([0, 0, 9, 25]) + np.pad(noise, (0, 2)), atol=1e-6
    )


def test_custom_reducers_work_with_switching_motion(rng):
    truth, rows = simulate_targets(rng, steps=15)
    motion = gt.motion.Switching([MOTION, gt.motion.ConstantVelocity(2, 1.0)], [[0.9, 0.1], [0.5, 0.5]])

    def collapse_mixture(mixture):
        return gt.GaussianMixture.gaussian(*mixture.moments())

    for method in ("pmb", "phd"):
        for reducer in (collapse_mixture, gt.reducers.Runnalls(4)):
            assert compute_rms_gospa(
                truth, create_filter(method, motion=motion, reducer=reducer).run(rows)
            ) < (10 if method == "phd" else 6)


@pytest.mark.parametrize("method", ["pmb", "pmbm", "phd"])
def test_state_size_is_bounded(rng, method):
    f = create_filter(method, window=0)
    sizes = []
    for time in range(600):
        f.step(time, {"radar": np.vstack([rng.normal(size=(2, 2)), rng.uniform(-50, 50, (10, 2))])})
        sizes.append(len(pickle.dumps(f.estimate)) if time % 10 == 0 else 0)
    assert np.mean(sizes[400:]) < 1.3 * np.mean(sizes[100:300])


def test_oversized_scan_is_rejected_and_leaves_filter_unchanged(rng):
    f = create_filter(targets=[CERTAIN_TARGET] * 300)
    with pytest.raises(ValueError, match="100,001 detections is past the limit"):
        f.step(1, {"radar": np.zeros((100_001, 2))})
    with pytest.raises(ValueError, match="inside the gates"):
        f.step(1, {"radar": rng.normal(size=(50_000, 2))})
    assert f.time == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensors": {"radar": gt.sensors.Position(np.eye(2))}}, "must be Cluttered"),
        ({"sensors": {"radar": create_radar(1, gate=1)}}, "never miss"),
        (
            {"sensors": {"radar": gt.sensors.Cluttered(gt.sensors.Range([0, 0], 1), 0.9, 1)}},
            "must be an Intensity",
        ),
        (
            {"sensors": {"radar": gt.sensors.Cluttered(POSITION_WITH_UNKNOWN_BIAS, 0.9, 1)}},
            r"unknown errors \[.*bias.*\] are shared",
        ),
        ({"motion": "cv"}, "motion must be a motion model"),
        ({"birth": CERTAIN_TARGET}, "must be an Intensity"),
        ({"birth": gt.Intensity([1], [0], [1])}, "1 coordinates"),
        ({"birth": FromDetections(sd=[1, 2, 3])}, "sd has 3"),
        ({"survival": 1}, "how fast"),
        ({"survival": 1.5}, "survival"),
        ({"method": "mht"}, "unknown method"),
        ({"targets": CERTAIN_TARGET}, "list"),
        ({"threshold": 1e-6}, "at least prune"),
        ({"fields_of_view": {"lidar": [(0, 1), (0, 1)]}}, "'lidar'"),
        ({"fields_of_view": {"radar": [(0, 1), (1, 0)]}}, "low below"),
    ],
)
def test_invalid_argument_is_named_in_error(options, message):
    with pytest.raises(ValueError, match=message):
        gt.MultiTargetFilter(**{"motion": MOTION, "sensors": {"radar": create_radar()}} | options)
    with pytest.raises(ValueError, match="hypotheses"):
        PMBM(hypotheses=0)


def test_default_prune_retains_initially_missed_target():
    """In this run a fast target is missed at first, and its track's existence falls below 1e-4."""
    scenario = gt.load_scenario("twelve").with_values({"simulation.steps": 100})
    data = scenario.simulate(run=7)
    assert (
        scenario.run(data).summary["gospa"]
        < 50
        < scenario.with_values({"filter.prune": 1e-4}).run(data).summary["gospa"]
    )


def test_only_components_below_weight_ratio_are_pruned():
    initial = gt.Intensity([1, 1], [[0, 0, 0, 0], [0, 0, 0, 0]], [np.eye(4), np.eye(4)])
    noise = gt.GaussianMixture([1, 3e-3, 3e-4], np.zeros((3, 2)), [np.eye(2)] * 3)
    f = gt.MultiTargetFilter(
        MOTION, {"radar": create_radar(noise=noise)}, create_wide_intensity(0), initial=initial, reducer=None
    )
    (belief,) = f.step(0, {"radar": [[0, 0]]}).beliefs
    assert np.sort(belief.weights) == pytest.approx(np.array([3e-3, 3e-3, 1, 1]) / 2.006)


def test_tiny_clutter_density_does_not_overflow(rng):
    _, rows = simulate_targets(rng, steps=8, side=10, clutter_rate=0)
    means = []
    for density in (1e-20, 1e-300):
        f = gt.MultiTargetFilter(
            MOTION,
            {"radar": create_radar(density=density)},
            create_wide_intensity(0),
            targets=[CERTAIN_TARGET] * 5,
        )
        means.append(f.run(rows[:1]).means)
    np.testing.assert_allclose(*means, atol=0.05)


def test_splitting_is_scaled_by_existence_probability():
    radar = gt.sensors.Cluttered(gt.sensors.RangeBearing([0, 0], [0.01, 1e-4]), 0.9, 1e-3)
    wide = gt.GaussianMixture.gaussian([100, 0, 0, 0], [400, 400, 1, 1])
    stepper = Stepper(gt.motion.ConstantVelocity(2, 1), gt.reducers.CTD(4), "extended", split=True)
    masses = np.array([1e-6, 1.0, 1e-6])  # a birth site, a certain target, and a track from a false alarm
    pmb_state = PMBState(
        MixtureBatch.from_mixtures([wide] * 3), masses, np.zeros(3, int), site_count=1, undetected_count=1
    )
    split_batch = _linearize_by_mass(pmb_state, stepper, radar, np.empty((0, 2))).batch
    assert split_batch.sizes[0] == split_batch.sizes[1] > 10
    assert split_batch.sizes[2] == 1
    np.testing.assert_allclose(split_batch.normalize_mixtures()[1], 0.0, atol=1e-12)
