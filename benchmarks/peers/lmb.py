"""Runs the LMB filter of multisensor-lmb-filters-rs for `targets.py`, which starts it. It needs Python 3.12.

Each input line is a job in JSON. Its output line has the processor time, and the positions at each scan.
"""

import json
import sys
import time

import multisensor_lmb_filters_rs as lmb
import numpy as np

for line in sys.stdin:
    job = json.loads(line)
    F, Q, H, R = (np.array(job[name]) for name in "FQHR")
    sites = [
        lmb.BirthLocation(label, np.array(mean), np.array(covariance))
        for label, (mean, covariance) in enumerate(zip(job["means"], job["covariances"], strict=True))
    ]
    tracker = lmb.FilterLmb(
        lmb.MotionModel(F, Q, np.zeros(len(F)), job["survival"]),
        lmb.SensorModel(H, R, job["detection"], job["density"] * job["area"], job["area"]),
        lmb.BirthModel(sites, job["birth"], job["birth"]),
        lmb.AssociatorConfig.lbp(),
        lmb.FilterThresholds(max_components=5),
    )
    scans = [list(np.array(scan)) for scan in job["scans"]]
    start_time = time.process_time()
    estimates = [tracker.step(scan, step) for step, scan in enumerate(scans)]
    seconds = time.process_time() - start_time
    positions = [[track.mean[:2].tolist() for track in estimate.tracks] for estimate in estimates]
    print(json.dumps({"seconds": seconds, "positions": positions}), flush=True)
