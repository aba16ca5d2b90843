"""Nonlinear models whose posterior a grid filter can compute. benchmarks/convergence.py uses them too."""

import numpy as np

import gmtrack as gt
from gmtrack.baselines import GridFilter
from tests.support import simulate_rows

G = gt.GaussianMixture


def load_bundled_models(name):
    """Return the prior, motion and sensors of the bundled scenario `name`."""
    scenario = gt.load_scenario(name)
    start = scenario.start(scenario.simulate(0, 0))
    return start.prior, scenario.motion, scenario.sensors


def create_two_wells_models():
    """Return the models of a state that is attracted to ±1, and is measured ambiguously as sin 2x."""
    motion = gt.motion.Nonlinear(
        lambda x: x + 0.3 * x * (1 - x * x) / (1 + 0.3 * x * x), 0.1, vectorized=True
    )
    return (
        G.gaussian(0, 1),
        motion,
        {"s": gt.sensors.Nonlinear(lambda x: np.sin(2 * x), 0.1, vectorized=True)},
    )


def create_orbit_models():
    """Return the models of a point that circles the origin, and is measured by its range from one beacon."""
    motion = gt.motion.Linear([[0.95, -0.2], [0.2, 0.95]], 0.05 * np.eye(2))
    return G.gaussian([3, 0], 4), motion, {"s": gt.sensors.Range([1, 1], 0.09)}


def simulate_log(models, seed, step_count):
    return simulate_rows(*models, range(1, step_count + 1), np.random.default_rng(seed))[1]


def compute_grid_distances(models, rows, orders, smooth=False, stride=1, **options):
    """Return a row for each of `orders`: the summed KL(grid ‖ filter), and the mean error in the grid's sds.

    The KL divergence is evaluated at intervals of `every` steps, and scaled to all of them.
    """
    grids = GridFilter(*models).densities(rows, smooth=smooth)[::stride]
    means, covariances = map(np.array, zip(*(grid.moments() for grid in grids), strict=True))
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    results = []
    for order in orders:
        tracker = gt.GaussianSumFilter(*models, gt.reducers.CTD(order), **options)
        track = tracker.smooth(rows) if smooth else tracker.run(rows)
        kl = sum(grid.kl(belief) for grid, belief in zip(grids, track.beliefs[::stride], strict=True))
        results.append((stride * kl, np.mean(np.abs(track.means[::stride] - means) / deviations)))
    return np.array(results)
