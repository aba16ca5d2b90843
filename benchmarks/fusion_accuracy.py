"""Default fusion against an oracle that knows every correlation and fault.

python benchmarks/fusion_accuracy.py [--runs N] [together] [harder] [unseen] [models] [healthy] [uwb]
"""

import argparse
import itertools
import os
import sys
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import gmtrack as gt

sys.path.append(str(Path(__file__).parents[1]))
from tests.fusion import cases
from tests.fusion.simulation import FusionCase, compare_with_oracle

FIRST_SEED = 1000  # the constants were chosen on lower seeds


def get_seeds(run_count):
    return range(FIRST_SEED, FIRST_SEED + run_count)


def format_scores(case, run_count, **options):
    ratio, nees, _, _ = compare_with_oracle(case, get_seeds(run_count), **options)
    return f"{ratio:.2f} ({nees:.2f})"


def report_synchronous(run_count):
    print_header("sensors", "Bayes product", "`memory=0`", "default", "stamps 1 ms apart", "taking turns")
    for name, case in cases.SYNCHRONOUS_CASES.items():
        print_row(
            name,
            format_scores(case, run_count, filter_type=gt.GaussianSumFilter),
            format_scores(case, run_count, memory=0),
            format_scores(case, run_count),
            format_scores(cases.stagger_sensors(case, 1e-3), run_count),
            format_scores(cases.stagger_sensors(case), run_count),
        )


def report_with_conflicts(named_cases, run_count):
    print_header("sensors", "Bayes product", "default", "the oracle's NEES", "runs that end in conflict")
    for name, case in named_cases.items():
        ratio, nees, oracle_nees, tracks = compare_with_oracle(case, get_seeds(run_count))
        conflict_fraction = np.mean([track.conflict[-1] for track in tracks])
        bayes = format_scores(case, run_count, filter_type=gt.GaussianSumFilter)
        print_row(name, bayes, f"{ratio:.2f} ({nees:.2f})", f"{oracle_nees:.2f}", f"{conflict_fraction:.0%}")


def report_sensor_models(run_count):
    print_header("sensors", *cases.FAULTS)
    for name, (sensors, sd) in cases.SENSOR_MODELS.items():
        results = [
            cases.compare_with_healthy_only(sensors, sd, get_seeds(run_count), **fault)
            for fault in cases.FAULTS.values()
        ]
        print_row(name, *(f"{ratio:.2f} ({nees:.2f})" for ratio, nees in results))


def report_false_alarms(run_count):
    case = FusionCase(cases.HEALTHY * 4, seconds=500 * run_count)
    track = case.create_filter().run(case.simulate(FIRST_SEED)[0], keep_beliefs=False)
    print_header("healthy steps", "the most that a sensor is left out", "in conflict", "effective sensors")
    percentages = (
        f"{fraction:.3%}" for fraction in (track.excluded.mean(axis=0).max(), track.conflict.mean())
    )
    print_row(f"{len(track):,}", *percentages, f"{track.effective_sensors.mean():.2f}")


def report_uwb(run_count):
    if not os.environ.get("GMTRACK_DATA"):
        print("\nSkipped: set GMTRACK_DATA to the directory of public logs.")
        return
    print_header("run", "latency", "as recorded", "each anchor 1 m long", "0.4 m long")
    for dataset, latency in itertools.product(gt.load_scenario("uwb").datasets(), (0, 0.18)):
        rows, compute_rmse = cases.split_by_anchor(dataset, latency)
        ratios = {1.0: [], 0.4: []}
        for anchor, bias in itertools.product(sorted({name for _, name, _ in rows}), ratios):
            biased_rows, healthy_rows = cases.add_anchor_bias(dataset, rows, anchor, bias)
            oracle_rmse = compute_rmse(gt.GaussianSumFilter, healthy_rows)
            ratios[bias].append(f"{compute_rmse(gt.FusionFilter, biased_rows) / oracle_rmse:.2f}")
        unbiased_ratio = compute_rmse(gt.FusionFilter, rows) / compute_rmse(gt.GaussianSumFilter, rows)
        print_row(dataset.name, latency, f"{unbiased_ratio:.2f}", *map(", ".join, ratios.values()))


if __name__ == "__main__":
    parts = {
        "together": report_synchronous,
        "harder": lambda run_count: report_with_conflicts(cases.HARD_CASES, run_count),
        "unseen": lambda run_count: report_with_conflicts(cases.HELD_OUT_CASES, run_count),
        "models": report_sensor_models,
        "healthy": report_false_alarms,
        "uwb": report_uwb,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.runs)
