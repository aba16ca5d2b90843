"""Smoothing a fused track, under the fault hypotheses that hold at its end.

Each hypothesis stores its most probable parent, so one at the last time defines a fault history, as in the
Viterbi algorithm. The log is filtered again under that history, and the Gaussian-sum smoother runs backward
over it. Each alternative hypothesis that remains at the end gets a separate pass, and keeps its probability
in every belief.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gmtrack.filtering.epochs import Epoch
from gmtrack.filtering.smoother import Smoother
from gmtrack.fusion.estimate import FusionEstimate
from gmtrack.fusion.feedback import FeedbackFusion
from gmtrack.fusion.health.accounts import Health, in_conflict, squared_errors
from gmtrack.inference import Stepper
from gmtrack.mixture import MixtureBatch


def smooth_estimates(
    scheme: FeedbackFusion,
    stepper: Stepper,
    start: FusionEstimate,
    epochs: Sequence[Epoch],
    filtered: list[FusionEstimate],
) -> list[FusionEstimate]:
    """Return the smoothed estimate for each of `epochs`. `filtered` are those of `scheme`, from `start`."""
    fault_series = [faults for estimate in filtered if (faults := estimate.memory.fault_hypotheses)]
    if not fault_series:
        return []
    final = fault_series[-1]
    hypotheses = [final.leader, *final.rivals]
    probabilities = final.chances[hypotheses]
    probabilities[0] = 1.0 - probabilities[1:].sum()
    lineage = list(zip(fault_series, _trace_ancestors(fault_series), strict=True))
    histories = ([faults.led_by(ancestors[k]) for faults, ancestors in lineage] for k in hypotheses)
    passes = [_smooth_under_history(history, scheme, stepper, start, epochs) for history in histories]
    smoothed = []
    for estimate, (faults, ancestors), *conditionals in zip(filtered, lineage, *passes, strict=True):
        beliefs = MixtureBatch.concatenate([conditional.beliefs for conditional in conditionals])
        conflict = False
        if len(hypotheses) > 1:
            means, covariances = beliefs.compute_moments()
            distances = squared_errors(beliefs, means[0], covariances[0].diagonal(), with_spread=False)
            conflict = in_conflict(probabilities, distances)
            mixture = beliefs.scale_weights(np.log(probabilities)).join_groups(len(hypotheses))
            beliefs = stepper.reduce(mixture.align_angles(beliefs.angles))
        origins = estimate.memory.latest_measurements.origins
        fault_probabilities = np.minimum(final.chances @ faults.blamed[ancestors], 1.0)[origins]
        record = conditionals[0].fusion._replace(conflict=conflict, fault_probabilities=fault_probabilities)
        smoothed.append(replace(estimate, beliefs=beliefs, fusion=record, memory=conditionals[0].memory))
    return smoothed


def _trace_ancestors(fault_series: list[Health]) -> list[list[int]]:
    """Return, for each time of `fault_series`, the index of each final hypothesis's ancestor."""
    ancestors = [list(range(len(fault_series[-1].plan)))]
    for faults in fault_series[:0:-1]:
        ancestors.append(faults.parents[ancestors[-1]].tolist())
    return ancestors[::-1]


def _smooth_under_history(
    history: list[Health],
    scheme: FeedbackFusion,
    stepper: Stepper,
    start: FusionEstimate,
    epochs: Sequence[Epoch],
) -> list[FusionEstimate]:
    """Return the smoothed estimates of `epochs`, given the fault hypothesis of each time in `history`."""
    smoother = Smoother[FusionEstimate](stepper)
    observed_stepper = stepper.with_observer(smoother)
    memory = start.memory
    assert memory.fault_hypotheses is not None
    # If `history` descends from an alternative hypothesis, it starts from the belief that includes that one.
    descends_from_map = history[0].parent == memory.fault_hypotheses.leader
    prior = memory.map_belief if descends_from_map and memory.map_belief else start.beliefs
    state = replace(start, beliefs=prior.number_components(), memory=memory._replace(map_belief=None))
    for epoch, faults in zip(epochs, history, strict=True):
        state = scheme.compute_next_state(observed_stepper, state, epoch, faults)
        smoother.end_step(state.without_posteriors())
    return smoother.run_backward_pass()
