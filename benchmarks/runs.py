"""Whole logs and batches of them, beside filterpy, statsmodels, simdkalman and JAX. Here d = 4."""

import os

import numpy as np
from filterpy import kalman
from timing import format_duration, print_header, print_row, time_interleaved

import gmtrack as gt

F, H, Q = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
R, PRIOR = np.eye(2), gt.GaussianMixture.gaussian(np.zeros(4), 1)
GAUSSIAN_MODELS = gt.motion.ConstantVelocity(2, 1), {"s": gt.sensors.Position(R)}


def run_filterpy(zs):
    kf = kalman.KalmanFilter(4, 2)
    kf.F, kf.H, kf.Q = F, H, Q
    for z in zs:
        kf.predict()
        kf.update(z)


def run_statsmodels(zs):
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    model = KalmanFilter(2, 4, design=H, obs_cov=R, transition=F, selection=np.eye(4), state_cov=Q)
    model.bind(zs)
    model.initialize_known(np.zeros(4), F @ F.T + Q)
    return model.filter().filtered_state.T


def smooth_statsmodels(zs):
    from statsmodels.tsa.statespace import kalman_smoother as smoothers

    model = smoothers.KalmanSmoother(
        2, 4, design=H, obs_cov=R, transition=F, selection=np.eye(4), state_cov=Q
    )
    model.bind(zs)
    model.initialize_known(np.zeros(4), F @ F.T + Q)
    return model.smooth(smoothers.SMOOTHER_STATE | smoothers.SMOOTHER_STATE_COV).smoothed_state.T


def run_simdkalman(zs):
    from simdkalman import KalmanFilter

    start = {"initial_value": np.zeros(4), "initial_covariance": F @ F.T + Q}
    return KalmanFilter(F, Q, H, R).compute(zs, 0, **start, smoothed=False, filtered=True, observations=False)


def create_jax_filter():
    """Return a jitted vmap over a scan, in double precision, in which each run has its own covariance."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def step(state, z):
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        S = H @ P @ H.T + R
        K = jnp.linalg.solve(S, H @ P).T
        posterior = x + K @ (z - H @ x), P - K @ S @ K.T
        return posterior, posterior

    run_batch = jax.jit(jax.vmap(lambda x, P, zs: jax.lax.scan(step, (x, P), zs)[1]))

    def run(zs):
        return jax.block_until_ready(
            run_batch(np.zeros((len(zs), 4)), np.tile(np.eye(4), (len(zs), 1, 1)), zs)
        )[0]

    return run


def to_dataset(zs):
    return gt.Dataset.from_arrays(np.arange(1.0, len(zs) + 1), {"s": zs})


def print_comparison(label, gmtrack_time, peer_name, peer_time, step_count, peer_step_count=None):
    gmtrack_time, peer_time = gmtrack_time / step_count, peer_time / (peer_step_count or step_count)
    print_row(
        label,
        format_duration(gmtrack_time),
        peer_name,
        format_duration(peer_time),
        f"{gmtrack_time / peer_time:.2f}",
    )


def measure_glint():
    scenario = gt.load_scenario("glint")
    models = scenario.motion, {"s": scenario.sensors["radar"]}
    arrays = [np.array([z for _, _, z in scenario.simulate(7, run)]) for run in range(256)]
    logs, f = list(map(to_dataset, arrays)), gt.GaussianSumFilter(PRIOR, *models)
    cases = {
        "`glint`, order 8: `run`": (
            lambda log: gt.GaussianSumFilter(PRIOR, *models).run(log),
            logs[:20],
            100,
        ),
        "the same from a list of rows": (
            lambda rows: gt.GaussianSumFilter(PRIOR, *models).run(rows),
            list(map(list, logs[:20])),
            100,
        ),
        "the same, 256 runs: `run_many`": (
            lambda batch: f.run_many(batch, keep_beliefs=False),
            [logs],
            25_600,
        ),
    }
    for label, (function, inputs, steps) in cases.items():
        gmtrack_time, peer_time = time_interleaved((function, inputs), (run_filterpy, arrays[:20]), rounds=9)
        print_comparison(label, gmtrack_time, "filterpy Kalman", peer_time, steps, 100)


def measure_one_gaussian(rng):
    def run(zs):
        return gt.GaussianSumFilter(PRIOR, *GAUSSIAN_MODELS).run(to_dataset(zs)).means

    def smooth(zs):
        return gt.GaussianSumFilter(PRIOR, *GAUSSIAN_MODELS).smooth(to_dataset(zs)).means

    for steps in (100, 1000, 10_000, 100_000):
        inputs = list(rng.standard_normal((max(10_000 // steps, 1), steps, 2)))
        np.testing.assert_allclose(run(inputs[0]), run_statsmodels(inputs[0]), atol=1e-7)
        gmtrack_time, peer_time = time_interleaved((run, inputs), (run_statsmodels, inputs), rounds=9)
        print_comparison(
            f"one Gaussian, {steps:,} steps: `run`", gmtrack_time, "statsmodels", peer_time, steps
        )
    inputs = list(rng.standard_normal((10, 1000, 2)))
    np.testing.assert_allclose(smooth(inputs[0]), smooth_statsmodels(inputs[0]), atol=1e-7)
    gmtrack_time, peer_time = time_interleaved((smooth, inputs), (smooth_statsmodels, inputs), rounds=9)
    print_comparison("one Gaussian, 1,000 steps: `smooth`", gmtrack_time, "statsmodels", peer_time, 1000)


def measure_many_gaussians(rng):
    f, vmap = gt.GaussianSumFilter(PRIOR, *GAUSSIAN_MODELS), create_jax_filter()
    for steps in (100, 1000):
        zs = rng.standard_normal((500, steps, 2))
        logs = list(map(to_dataset, zs))
        np.testing.assert_allclose(f.run_many(logs)[-1].means, vmap(zs)[-1], atol=1e-9)
        cases = (
            (lambda batch: f.run_many(batch, keep_beliefs=False), [logs]),
            (vmap, [zs]),
            (run_simdkalman, [zs]),
        )
        gmtrack_time, *peer_times = time_interleaved(*cases, rounds=9)
        for name, peer_time in zip(("JAX vmap", "simdkalman"), peer_times, strict=True):
            print_comparison(
                f"500 Gaussians, {steps:,} steps: `run_many`", gmtrack_time, name, peer_time, 500 * steps
            )


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):  # JAX would take every core
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print_header("a step of one run", "gmtrack", "peer", "its time", "gmtrack / peer")
    measure_glint()
    measure_one_gaussian(np.random.default_rng(1))
    measure_many_gaussians(np.random.default_rng(2))
