"""Accuracy on the public logs under $GMTRACK_DATA: python benchmarks/real_data.py [--tune].

With --tune it also repeats every fit, which takes some minutes.
"""

import os
import sys

import gmtrack as gt

NOISE = "sensors.range.noise"


def compute_scores(scenario: gt.Scenario, key: str = "rmse") -> list[float]:
    return [round(scenario.run(dataset).summary[key], 3) for dataset in scenario.datasets()]


def measure_uwb(tune: bool) -> None:
    # The published figures model neither latency nor bias.
    scenario = gt.load_scenario("uwb").with_values({"sensors.range.latency": 0, "sensors.range.bias": 0})
    runs = scenario.datasets()
    print("uwb", [run.name for run in runs])
    print("  best published:", [min(run.published.values()) for run in runs])
    print("  no latency:", compute_scores(scenario), "NEES", compute_scores(scenario, "nees"))
    print("  order 1:", compute_scores(scenario.with_values({"filter.order": 1})))
    print("  Gaussian noise:", compute_scores(scenario.with_values({NOISE: {"sd": 0.1}})))
    for factor in (10, 0.1) if tune else ():
        outliers = {"weight": 0.01 * factor, "sd": 5 * factor}
        noise = [{"weight": 1 - outliers["weight"], "sd": 0.1 * factor}, outliers]
        guess = scenario.with_values({"motion.q": 0.5 * factor, NOISE: noise})
        print(f"  every value times {factor}:", compute_scores(guess))
        for run in runs:
            fit = gt.tune(guess, data=run)
            print(
                f"    tuned on {run.name}:",
                compute_scores(fit.scenario),
                list(fit.values.values()),
                flush=True,
            )


def measure_labyrinth(tune: bool) -> None:
    scenario = gt.load_scenario("labyrinth")
    print("labyrinth, second half\n  as bundled:", compute_scores(scenario))
    nominal = {"mean": 0.0, "sd": 0.1}
    guesses = {"stated noise, fitted q": (nominal, ["motion.q"])}
    if tune:
        mixture = [nominal | {"weight": 0.8}, {"weight": 0.2, "mean": 0.0, "sd": 0.3}]
        guesses["fitted Gaussian"] = (nominal, ["motion.q", NOISE])
        guesses["fitted mixture"] = (mixture, ["motion.q", NOISE])
    for label, (noise, names) in guesses.items():
        fit = gt.tune(scenario.with_values({"motion.q": 0.1, NOISE: noise}), names, fraction=0.5)
        print(f"  {label}:", compute_scores(fit.scenario), list(fit.values.values()), flush=True)


def measure_lidar_radar() -> None:
    summary = gt.load_scenario("lidar-radar").run().summary
    limits = {"x": 0.09, "y": 0.10, "vx": 0.40, "vy": 0.30}
    print(
        "lidar-radar",
        *(f"{key} {summary[f'rmse_{key}']:.3f} (limit {limit})" for key, limit in limits.items()),
    )


if __name__ == "__main__":
    if not os.environ.get("GMTRACK_DATA"):
        print("Skipped: set GMTRACK_DATA to the directory of public logs.")
        sys.exit()
    measure_lidar_radar()
    measure_labyrinth("--tune" in sys.argv)
    measure_uwb("--tune" in sys.argv)
