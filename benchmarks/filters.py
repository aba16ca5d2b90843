"""Filter steps, the smoother and densities beside filterpy, Stone Soup, scikit-learn and scipy."""

from datetime import datetime, timedelta
from functools import partial

import numpy as np
from filterpy import kalman
from pytcl.dynamic_estimation import kf_predict, kf_update
from scipy import special, stats
from stonesoup.models.measurement.linear import LinearGaussian
from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.types.detection import Detection
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.state import GaussianState
from stonesoup.updater.kalman import KalmanUpdater
from timing import create_random_mixture, format_duration, print_header, print_row, time_interleaved

import gmtrack as gt

G = gt.GaussianMixture
GLINT = gt.load_scenario("glint")
PRIOR, STEP_COUNT, RUN_COUNT = G.gaussian(np.zeros(4), 1), 100, 10
F, H, Q = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
INTERVALS = np.random.default_rng(0).uniform(0.5, 1.5, STEP_COUNT)
RADAR = np.array([-900.0, 600.0])


def step_gmtrack(motion, sensor, zs, **options):
    f = gt.GaussianSumFilter(PRIOR, motion, {"s": sensor}, **options)
    for time, z in enumerate(zs, 1):
        f.step(time, {"s": z})


def step_filterpy(create_filter, zs):
    peer = create_filter()
    for z in zs:
        peer.predict()
        peer.update(z)


def create_filterpy_kalman():
    kf = kalman.KalmanFilter(4, 2)
    kf.F, kf.H, kf.Q = F, H, Q
    return kf


def create_filterpy_ukf():
    def h(x):
        return np.array(
            [np.hypot(x[0] - RADAR[0], x[1] - RADAR[1]), np.arctan2(x[1] - RADAR[1], x[0] - RADAR[0])]
        )

    ukf = kalman.UnscentedKalmanFilter(
        4, 2, 1.0, h, lambda x, _: F @ x, kalman.MerweScaledSigmaPoints(4, 1, 2, -1)
    )
    ukf.Q, ukf.R = Q, np.diag([20, 2e-5])
    return ukf


def compute_transition(dt):
    return np.eye(4) + dt * np.eye(4, k=2)


def compute_process_noise(dt):
    return dt * Q


def step_gmtrack_uneven(zs):
    motion = gt.motion.Linear(compute_transition, compute_process_noise)
    f = gt.GaussianSumFilter(PRIOR, motion, {"s": gt.sensors.Position(np.eye(2))})
    for time, z in zip(INTERVALS.cumsum().tolist(), zs, strict=True):
        f.step(time, {"s": z})


def step_filterpy_uneven(zs):
    kf = create_filterpy_kalman()
    for dt, z in zip(INTERVALS.tolist(), zs, strict=True):
        kf.predict(F=compute_transition(dt), Q=compute_process_noise(dt))
        kf.update(z)


def smooth_filterpy(zs):
    kf = create_filterpy_kalman()
    kf.rts_smoother(*kf.batch_filter(zs[..., None])[:2])


def step_stone_soup(zs):
    predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([ConstantVelocity(1)] * 2))
    updater = KalmanUpdater(LinearGaussian(4, (0, 2), np.eye(2)))
    state = GaussianState(np.zeros(4), np.eye(4), datetime(2000, 1, 1))
    for z in zs:
        timestamp = state.timestamp + timedelta(seconds=1)
        state = updater.update(SingleHypothesis(predictor.predict(state, timestamp), Detection(z, timestamp)))


def step_pytcl(zs):
    x, P, R = np.zeros(4), np.eye(4), np.eye(2)
    for z in zs:
        predicted = kf_predict(x, P, F, Q)
        x, P = kf_update(predicted.x, predicted.P, z, H, R)[:2]


def process_log(method, motion, sensor, zs):
    getattr(gt.GaussianSumFilter(PRIOR, motion, {"s": sensor}), method)(
        (t, "s", z) for t, z in enumerate(zs, 1)
    )


def measure_steps(rng):
    (glint,) = GLINT.sensors.values()
    truths = [GLINT.simulate(7, run).truth.values[-STEP_COUNT:] for run in range(RUN_COUNT)]
    polar = gt.sensors.RangeBearing(
        RADAR, G([0.8, 0.2], np.zeros((2, 2)), np.diag([1, 1e-6]) * [[[1]], [[100]]])
    )
    positions, polars = ([sensor.sample(truth, rng) for truth in truths] for sensor in (glint, polar))
    mixture_models, gaussian_models = (
        (GLINT.motion, glint),
        (gt.motion.ConstantVelocity(2, 1), gt.sensors.Position(np.eye(2))),
    )
    kf = ("filterpy Kalman", partial(step_filterpy, create_filterpy_kalman))
    ukf = ("filterpy UKF", partial(step_filterpy, create_filterpy_ukf))
    rts = ("filterpy batch and RTS", smooth_filterpy)
    cases = [
        ("`glint` step, 8→32→8", partial(step_gmtrack, *mixture_models), kf, positions),
        ("the same through `run`", partial(process_log, "run", *mixture_models), kf, positions),
        ("one component, linear", partial(step_gmtrack, *gaussian_models), kf, positions),
        (
            "one component, linear",
            partial(step_gmtrack, *gaussian_models),
            ("pytcl Kalman", step_pytcl),
            positions,
        ),
        (
            "one component, linear",
            partial(step_gmtrack, *gaussian_models),
            ("Stone Soup Kalman", step_stone_soup),
            positions,
        ),
        (
            "the same, with your own F(dt) and Q(dt)",
            step_gmtrack_uneven,
            ("filterpy Kalman", step_filterpy_uneven),
            positions,
        ),
        *[
            (
                f"range-bearing, order 8, {name}",
                partial(step_gmtrack, GLINT.motion, polar, linearization=name),
                ukf,
                polars,
            )
            for name in ("extended", "unscented", "cubature")
        ],
        (
            "one component, unscented",
            partial(
                step_gmtrack, gaussian_models[0], polar.with_noise([20, 2e-5]), linearization="unscented"
            ),
            ukf,
            polars,
        ),
        (
            "filter and smoother, one component",
            partial(process_log, "smooth", *gaussian_models),
            rts,
            positions,
        ),
        (
            "filter and smoother, `glint`, order 8",
            partial(process_log, "smooth", *mixture_models),
            rts,
            positions,
        ),
    ]
    print_header("a step of", "gmtrack", "peer", "its time", "gmtrack / peer")
    for label, function, (peer_name, peer), inputs in cases:
        gmtrack_time, peer_time = time_interleaved((function, inputs), (peer, inputs), rounds=7)
        print_row(
            label,
            format_duration(gmtrack_time / STEP_COUNT),
            peer_name,
            format_duration(peer_time / STEP_COUNT),
            f"{gmtrack_time / peer_time:.2f}",
        )


def compute_scipy_logpdf(p, x):
    parts = [stats.multivariate_normal(m, c).logpdf(x) for m, c in zip(p.means, p.covariances, strict=True)]
    return special.logsumexp(parts, axis=0, b=p.weights[:, None])


def measure_densities(rng):
    print_header(
        "`logpdf`, 100,000 points",
        "gmtrack",
        "scikit-learn / gmtrack",
        "scipy / gmtrack",
        "largest difference",
    )
    for count, dim in [(1, 2), (2, 1), (8, 4), (64, 2), (16, 12)]:
        p = create_random_mixture(count, dim, rng)
        x, model = [p.sample(100_000, rng).copy()], gt.to_sklearn(p)
        gmtrack_time, sklearn_time, scipy_time = time_interleaved(
            (p.logpdf, x), (model.score_samples, x), (partial(compute_scipy_logpdf, p), x)
        )
        difference = np.abs(p.logpdf(x[0]) - model.score_samples(x[0])).max()
        print_row(
            f"N = {count}, d = {dim}",
            format_duration(gmtrack_time),
            f"{sklearn_time / gmtrack_time:.1f}",
            f"{scipy_time / gmtrack_time:.1f}",
            f"{difference:.0e}",
        )


if __name__ == "__main__":
    measure_steps(np.random.default_rng(1))
    measure_densities(np.random.default_rng(2))
