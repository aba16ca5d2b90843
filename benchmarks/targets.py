"""Many targets: python benchmarks/targets.py [accuracy] [speed] [scale] [memory] [pedestrians].

The LMB filter in Rust needs Python 3.12. Install multisensor-lmb-filters-rs and numpy in an environment of
their own, and name its interpreter in $GMTRACK_LMB_PYTHON. $GMTRACK_DATA gives TUD-Campus, and the truth of
`midpoint`.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from timing import format_duration, print_header, print_row

import gmtrack as gt

DATA_DIRECTORY = os.environ.get("GMTRACK_DATA")
DETECTION_PROBABILITY_KEY = "sensors.radar.clutter.detection_probability"


def load_midpoint():
    """Return the scenario `midpoint`, with the published ground truth if $GMTRACK_DATA has it."""
    truth = Path(DATA_DIRECTORY or "", "midpoint", "truth.csv").resolve()
    return gt.load_scenario("midpoint").with_values(
        {"simulation.truth": str(truth)} if truth.exists() else {}
    )


def benchmark_accuracy():
    twelve = gt.load_scenario("twelve")
    cases = {
        "midpoint": load_midpoint(),
        "twelve": twelve,
        "twelve, detection 0.75": twelve.with_values({DETECTION_PROBABILITY_KEY: 0.75}),
    }
    print_header("RMS GOSPA (switches a run), 100 runs", *cases)
    methods = ["pmb", "pmbm", "phd", "jpda", "gnn"]
    studies = [gt.compare(case, methods=methods, orders=[1, 4], workers=1).summary for case in cases.values()]
    for rows in zip(*(study.itertuples() for study in studies), strict=True):
        print_row(
            f"{rows[0].method}, order {rows[0].order}",
            *(f"{result.gospa:.4g} ({result.switches:.1f})" for result in rows),
        )

    studies = [
        gt.compare(case, methods="pmb", runs=300, seed=1, workers=1).summary for case in cases.values()
    ]
    cells = ("{gospa:.4g} [{gospa_low:.4g}, {gospa_high:.4g}]".format(**study.iloc[0]) for study in studies)
    print_row("pmb, order 4: 300 runs of another seed", *cells)


def run_gmtrack(method, scenario, scans):
    """Return the processor time of stepping through `scans` with `method`, and each scan's positions."""
    f = scenario.with_values({"filter.method": method}).build_filter()
    start_time = time.process_time()
    estimates = [f.step(now, {"radar": scan}) for now, scan in enumerate(scans, 1)]
    return time.process_time() - start_time, [targets.means[:, :2] for targets in estimates]


def get_matrices(scenario):
    """Return F, Q, H and R of `scenario`."""
    (step,) = scenario.motion.steps(0.0, 1.0, None)
    sensor = scenario.sensors["radar"]
    return (
        step.transitions[0].matrix(4),
        step.transitions[0].noise.cov(),
        sensor.matrix(4),
        sensor.noise.cov(),
    )


def run_rust_lmb(peer, scenario, scans):
    sensor = scenario.sensors["radar"]
    job = {name: matrix.tolist() for name, matrix in zip("FQHR", get_matrices(scenario), strict=True)} | {
        "means": scenario.birth.means.tolist(),
        "covariances": scenario.birth.covariances.tolist(),
        "birth": scenario.birth.weights[0],
        "survival": scenario.settings.targets.survival,
        "detection": sensor.detection_probability,
        "density": sensor.clutter_density,
        "area": np.diff(scenario.settings.sensors["radar"].simulate.clutter_region).prod(),
        "scans": [scan.tolist() for scan in scans],
    }
    print(json.dumps(job), file=peer.stdin, flush=True)
    response = json.loads(peer.stdout.readline())
    return response["seconds"], response["positions"]


def run_stone_soup_phd(scenario, scans):
    """Run Stone Soup's GM-PHD with Vo and Ma's pruning and merging thresholds, and about gmtrack's gate."""
    from stonesoup import measures
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.hypothesiser.gaussianmixture import GaussianMixtureHypothesiser
    from stonesoup.mixturereducer.gaussianmixture import GaussianMixtureReducer
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition.linear import LinearGaussianTimeInvariantTransitionModel
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.types.detection import Detection
    from stonesoup.types.state import TaggedWeightedGaussianState
    from stonesoup.updater.kalman import KalmanUpdater
    from stonesoup.updater.pointprocess import PHDUpdater

    F, Q, _, R = get_matrices(scenario)
    sensor = scenario.sensors["radar"]
    model = LinearGaussian(ndim_state=4, mapping=(0, 1), noise_covar=R)
    kalman = KalmanUpdater(model)
    predictor = KalmanPredictor(
        LinearGaussianTimeInvariantTransitionModel(transition_matrix=F, covariance_matrix=Q)
    )
    gating = DistanceHypothesiser(predictor, kalman, measures.Mahalanobis(), missed_distance=4.3)
    hypothesiser = GaussianMixtureHypothesiser(gating, order_by_detection=True)
    updater = PHDUpdater(
        kalman,
        clutter_spatial_density=sensor.clutter_density,
        prob_detection=sensor.detection_probability,
        prob_survival=scenario.settings.targets.survival,
    )
    reducer = GaussianMixtureReducer(prune_threshold=1e-5, merge_threshold=4, max_number_components=100)
    components = []
    positions = []
    seconds = 0.0
    for step, scan in enumerate(scans):
        now = datetime(2020, 1, 1) + timedelta(seconds=step)
        birth = scenario.initial if step == 0 and scenario.initial else scenario.birth
        terms = zip(birth.weights, birth.means, birth.covariances, strict=True)
        birth_components = [
            TaggedWeightedGaussianState(m, P, timestamp=now, weight=w, tag="birth") for w, m, P in terms
        ]
        detections = {Detection(z, now, model) for z in scan}
        start_time = time.process_time()
        hypotheses = hypothesiser.hypothesise([*components, *birth_components], detections, now)
        components = list(reducer.reduce(updater.update(hypotheses)))
        positions.append([np.ravel(term.mean)[:2] for term in components if term.weight > 0.5])
        seconds += time.process_time() - start_time
    return seconds, positions


def compare_speed(scenario, trackers, runs):
    """Print the best of three interleaved timings of each of `trackers`. The first is the baseline."""
    seconds = dict.fromkeys(trackers, 0.0)
    squared_gospas = {name: [] for name in trackers}
    for run in range(runs):
        dataset = scenario.simulate(run=run)
        scans = [scan for _, _, scan in dataset]
        rounds = [
            {name: run_tracker(scenario, scans) for name, run_tracker in trackers.items()} for _ in range(3)
        ]
        for name, (_, positions) in rounds[0].items():
            seconds[name] += min(results[name][0] for results in rounds) / len(scans) / runs
            steps = [
                SimpleNamespace(
                    time=now,
                    labels=range(len(points)),
                    means=np.pad(np.reshape(points, (-1, 2)), ((0, 0), (0, 2))),
                )
                for now, points in enumerate(positions, 1)
            ]
            squared_gospas[name].append(scenario.score(dataset, steps).gospa ** 2)
    print_header(
        f"{scenario.name}, {runs} runs", "RMS GOSPA", "a scan", f"times as fast as {next(iter(trackers))}"
    )
    for name, elapsed in seconds.items():
        print_row(
            name,
            f"{np.mean(squared_gospas[name]) ** 0.5:.3g}",
            format_duration(elapsed),
            f"{next(iter(seconds.values())) / elapsed:.3g}",
        )


def benchmark_speed():
    twelve = gt.load_scenario("twelve")
    if python := os.environ.get("GMTRACK_LMB_PYTHON"):
        command = [python, "-I", Path(__file__).parent / "peers" / "lmb.py"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
            compare_speed(
                twelve, {"LMB in Rust": partial(run_rust_lmb, peer), "pmb": partial(run_gmtrack, "pmb")}, 20
            )
    peers = {"Stone Soup's GM-PHD": run_stone_soup_phd}
    compare_speed(twelve, peers | {name: partial(run_gmtrack, name) for name in ("phd", "pmb")}, 3)
    compare_speed(load_midpoint(), peers | {name: partial(run_gmtrack, name) for name in ("pmbm", "pmb")}, 3)


def create_uniform_scenario(count, steps):
    """Return a scenario with `count` targets and as many false alarms, one of each per 100 × 100 area."""
    half_width = 50 * count**0.5
    rng = np.random.default_rng(0)
    states = np.c_[rng.uniform(-half_width, half_width, (count, 2)), rng.normal(size=(count, 2))]
    wide_prior = {"mean": 0, "sd": [half_width, half_width, 1, 1]}
    values = {
        "sensors.radar.clutter.density": 1e-4,
        "sensors.radar.simulate.clutter_region": [[-half_width, half_width]] * 2,
        "targets.initial": wide_prior | {"weight": count},
        "targets.birth": wide_prior | {"weight": 0.01 * count},
        "simulation.targets": [{"state": state} for state in states.tolist()],
        "simulation.steps": steps,
    }
    return gt.load_scenario("midpoint").with_values(values)


def benchmark_scale():
    scenarios = [create_uniform_scenario(count, 40) for count in (100, 1000)]
    logs = [[scan for _, _, scan in scenario.simulate()] for scenario in scenarios]
    print_header(
        "a scan, with as many false alarms", "100 targets", "1,000 targets", "ratio", "reported of 1,000"
    )
    for method in gt.multitarget.METHODS:
        rounds = [[run_gmtrack(method, *job) for job in zip(scenarios, logs, strict=True)] for _ in range(4)]
        small, large = np.min([[seconds for seconds, _ in results] for results in rounds], axis=0) / 40
        print_row(
            method,
            format_duration(small),
            format_duration(large),
            f"{large / small:.1f}",
            len(rounds[0][1][1][-1]),
        )


def benchmark_memory():
    """Print the memory of Python and numpy, including the late-scan window, as targets appear and end."""
    scenario = gt.load_scenario("midpoint").with_values(
        {"simulation.targets": None, "simulation.steps": 100_000, "targets.birth.weight": 0.05}
    )
    dataset = scenario.simulate()
    scan_counts = (1_000, 10_000, 50_000, 100_000)
    print_header(
        "memory held after so many scans", *(f"{scan_count:,}" for scan_count in scan_counts), "labels given"
    )
    for method in ("pmb", "pmbm"):
        f = gt.MultiTargetFilter(scenario.motion, scenario.sensors, scenario.birth, method=method)
        f.run_many([scenario.with_values({"simulation.steps": 500}).simulate()])  # so that all code is loaded
        rows = iter(dataset)
        tracemalloc.start()
        sizes = [tracemalloc.get_traced_memory()[0] for state in f.stream(rows) if state.time in scan_counts]
        tracemalloc.stop()
        print_row(method, *(f"{size / 1e6:.1f} MB" for size in sizes), f"{f.estimate.labels_used:,}")


def benchmark_pedestrians():
    if not DATA_DIRECTORY:
        return
    scenario = gt.load_scenario("pedestrians")
    detector = "sensors.detector."
    no_confidence = {
        detector + "H": scenario.value(detector + "H")[:4],
        detector + "noise": {"covariance": np.array(scenario.value(detector + "noise.covariance"))[:4, :4]},
        detector + "clutter.density": scenario.value(detector + "clutter.density") / 2,
        "log.sensors.detector.z": [3, 4, 5, 6],
    }

    def compute_scores(values):
        summary = scenario.with_values(values).run().summary
        return 100 * summary["mota"], 100 * summary["idf1"], summary["switches"]

    def perturb_settings(rng):
        """Return the noises, densities and probabilities, each scaled by a random factor of sd 25%."""
        factors = np.exp(0.25 * rng.standard_normal(14))
        noise = np.array(scenario.value(detector + "noise.covariance"))
        return {
            "motion.noise.sd": scenario.value("motion.noise.sd") * factors[:5],
            detector + "noise.covariance": noise * np.outer(factors[5:10], factors[5:10]),
            detector + "clutter": {
                "detection_probability": 1 - 0.3 * factors[10],
                "density": 2.8e-10 * factors[11],
            },
            "targets.survival": 1 - 0.01 * factors[12],
            "targets.birth.weight": 0.05 * factors[13],
        }

    rng = np.random.default_rng(0)
    scores = {name: compute_scores({"filter.method": name}) for name in gt.multitarget.METHODS}
    scores["pmb, without the confidence"] = compute_scores(no_confidence)
    scores["pmb, median of 50 settings off by 25%"] = np.median(
        [compute_scores(perturb_settings(rng)) for _ in range(50)], axis=0
    )
    print_header("TUD-Campus", "MOTA", "IDF1", "switches")
    for name, (mota, idf1, switches) in scores.items():
        print_row(name, f"{mota:.1f}", f"{idf1:.1f}", f"{switches:g}")


BENCHMARKS = {
    "accuracy": benchmark_accuracy,
    "speed": benchmark_speed,
    "scale": benchmark_scale,
    "memory": benchmark_memory,
    "pedestrians": benchmark_pedestrians,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
