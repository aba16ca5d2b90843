"""The filters and studies behind the stored files. `make.py` imports this module under the release too."""

import numpy as np

import gmtrack as gt

G = gt.GaussianMixture
SAVE_TIME = 12
END_TIME = 20

PRIOR = G.gaussian([0, 0, 1, 0], 1.0)
NOISE = G([0.8, 0.2], np.zeros((2, 2)), [np.eye(2), 25 * np.eye(2)])
SENSORS = {name: gt.sensors.Position(NOISE) for name in "abc"}
MOTION = gt.motion.ConstantVelocity(2, [0.01, 1.0], [0.9, 0.1])
SWITCHING = gt.motion.Switching([MOTION, gt.motion.CoordinatedTurn(0.1, 0.2)], [[0.9, 0.1], [0.2, 0.8]])
REDUCER = gt.reducers.CTD(4)


def create_version_1_filters(**fusion_options):
    """Return the filters that both releases saved, by file name."""
    return {
        "gaussian-sum": gt.GaussianSumFilter(PRIOR, MOTION, SENSORS, REDUCER),
        "switching": gt.GaussianSumFilter(PRIOR, SWITCHING, SENSORS, REDUCER),
        "fusion": gt.FusionFilter(PRIOR, MOTION, SENSORS, REDUCER, **fusion_options),
        "fusion-without-feedback": gt.FusionFilter(PRIOR, MOTION, SENSORS, REDUCER, feedback=False),
    }


def create_position_rows(first_time=1, last_time=END_TIME):
    """Return measurements of a target at (t, 0), with errors that need no random generator."""
    return [
        (time, name, [time + np.sin(7.0 * time + index), np.cos(5.0 * time + 2 * index)])
        for time in range(first_time, last_time + 1)
        for index, name in enumerate("abc")
    ]


def compute_errors(time, source):
    """Return two deterministic, nearly white errors of unit variance for the integer `source`."""
    return np.sqrt(2) * np.sin(np.array([1.3, 2.9]) * (time + 17.0 * source + 3) ** 2)


def create_fault_rows(names, fault_time):
    """Return measurements at 5 Hz. `b` is correlated with `a`, `relay` copies it, and `d` gains a bias."""
    rows = []
    for step in range(1, 5 * END_TIME + 1):
        time = step / 5
        errors = {name: compute_errors(step, source) for source, name in enumerate("abcd")}
        errors["b"] = 0.9 * errors["a"] + 0.43 * errors["b"]
        errors["relay"] = errors["a"]
        errors["d"] += [15.0 * (time > fault_time), 0.0]
        rows += [(time, name, errors[name] + [time, 0.0]) for name in names]
    return rows


def create_scan_rows():
    """Return scans of three targets, with missed detections and two false alarms in each scan."""
    rows = []
    for time in range(1, END_TIME + 1):
        targets = np.array([[time, 0.0], [time, 12.0 - time], [20.0 - time, 8.0]])
        detections = [targets[n] + 0.3 * compute_errors(time, n) for n in range(3) if (time + 2 * n) % 7]
        false_alarms = [10.0 + 7.0 * compute_errors(time, source) for source in (5, 6)]
        rows.append((time, "radar", np.array(detections + false_alarms)))
    return rows


def create_version_2_cases():
    """Return (filter, rows) for every kind of filter that 76ff7bd can save and restore, by file name."""
    positions, scans = create_position_rows(), create_scan_rows()
    cases = {name: (tracker, positions) for name, tracker in create_version_1_filters().items()}

    linear = gt.motion.ConstantVelocity(2, 0.05)
    gps = gt.sensors.Position(np.eye(2))
    radar = {"radar": gt.sensors.Cluttered(gt.sensors.Position(0.09 * np.eye(2)), 0.85, 0.005)}
    biased = SENSORS | {"a": gps.with_errors(bias=gt.Unknown(1.0, tau=10.0), latency=gt.Unknown(0.1))}
    cases["error-states"] = gt.GaussianSumFilter(PRIOR, linear, biased, REDUCER), positions
    bounded = linear.with_bounds(lower={"y": 0.0})
    cases["bounds"] = gt.GaussianSumFilter(PRIOR, bounded, SENSORS, REDUCER), positions
    cases["clutter"] = gt.GaussianSumFilter(PRIOR, linear, radar, REDUCER), scans
    circle = gt.motion.Linear([[1, 1], [0, 1]], np.diag([1e-3, 1e-4]), angles=[0])
    compass = {"compass": gt.sensors.Linear([[1, 0]], 0.01)}
    headings = [(time, "compass", (0.26 * time + np.pi) % (2 * np.pi) - np.pi) for time in range(1, 21)]
    cases["angles"] = gt.GaussianSumFilter(G.gaussian([0, 0.2], 0.01), circle, compass), headings

    sensors = dict.fromkeys(["a", "b", "relay", "c", "d"], gps)
    cases["fusion-in-fault"] = gt.FusionFilter(PRIOR, linear, sensors), create_fault_rows(sensors, 10)
    # Two sensors that disagree from the start, under a prior that favors neither.
    sensors, wide_prior = dict.fromkeys("cd", gps), G.gaussian([7.5, 0, 1, 0], [400, 400, 1, 1])
    cases["fusion-in-conflict"] = gt.FusionFilter(wide_prior, linear, sensors), create_fault_rows(sensors, 0)
    cases["fusion-memoryless"] = gt.FusionFilter(PRIOR, MOTION, SENSORS, REDUCER, memory=0), positions

    for method in ("pmb", "pmbm", "phd", "jpda", "gnn"):
        birth = gt.multitarget.FromDetections(sd=2.0)
        cases[f"targets-{method}"] = gt.MultiTargetFilter(linear, radar, birth, method=method), scans
    birth = gt.Intensity([0.1], [[10, 5, 0, 0]], [np.diag([100.0, 100, 2, 2])])
    cases["targets-birth-intensity"] = gt.MultiTargetFilter(linear, radar, birth, initial=birth), scans

    for name in ("kf", "ekf", "ukf", "imm"):
        motion = SWITCHING if name == "imm" else MOTION
        cases[name] = gt.baselines.create(name, PRIOR, motion, SENSORS), positions
    return cases


def prune_then_merge(order):
    """Return a user's reducer, whose checksum a study stores."""
    return lambda mixture: gt.reducers.Runnalls(order)(gt.reducers.Prune(2 * order)(mixture))


# The scenario and the options of `gt.compare`, by directory name.
STUDIES = {
    "study": (
        "glint",
        {"reducers": ["ctd", "runnalls"], "orders": [2], "baselines": ["kf"], "reference_order": 4},
    ),
    "study-sweep": (
        "glint",
        {
            "methods": {"smoother": {"order": 2, "smooth": True}},
            "baselines": ["oracle", "bound"],
            "sweep": {"sensors.radar.noise.1.sd": [5.0, 10.0]},
            "costly": (),
        },
    ),
    "study-fusion": ("faulty-sensor", {"fusion": ["symmetric-kl", "bayes"], "costly": ()}),
    "study-network": ("network", {"fusion": ["consensus", "bayes"], "costly": ()}),
    "study-targets": ("midpoint", {"methods": ["pmb", "gnn"]}),
    "study-user-code": ("glint", {"reducers": [prune_then_merge], "orders": [2], "costly": ()}),
}


def run_study(directory, run_count):
    """Run or extend the study in `directory`, on a scenario from the directory `scenarios` beside it."""
    name, options = STUDIES[directory.name]
    scenario = gt.load_scenario(directory.parent / f"scenarios/{name}.toml")
    if name == "midpoint":
        scenario = scenario.with_values({"score.window": [1.0, 10.0]})
    else:
        scenario = scenario.with_values({"simulation.steps": 5})
    return gt.compare(scenario, runs=run_count, out=directory, workers=1, formats=(), **options)
