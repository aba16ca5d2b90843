"""The simulator of a scenario with many targets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gmtrack._utils.arrays import Floats
from gmtrack.data.dataset import Dataset
from gmtrack.data.series import ArrayRows, Stream
from gmtrack.logs.assembly import read_truth_table
from gmtrack.metrics.targets import interpolate_true_frames
from gmtrack.simulation import RandomStreams
from gmtrack.simulation.scans import ScanSimulator
from gmtrack.simulation.trajectories import RandomTrajectories, ScriptedTrajectories, Trajectories

type TrajectorySource = ScriptedTrajectories | RandomTrajectories | RecordedTrajectories


class RecordedTrajectories:
    """The trajectories at `times[1:]` in the file `path`, which has the columns time, target and `states`."""

    def __init__(self, path: Path, states: Sequence[str], times: Floats) -> None:
        self.path = path
        self.targets = read_truth_table(path, states)
        frames = interpolate_true_frames(self.targets, times[1:], states)
        indices = {name: index for index, name in enumerate(self.targets)}
        self._trajectories = Trajectories(
            steps=np.arange(1, len(times)).repeat([len(names) for names, _ in frames]),
            targets=np.array([indices[name] for names, _ in frames for name in names], np.int64),
            states=np.concatenate([points for _, points in frames]),
        )
        if not len(self._trajectories.steps):
            raise ValueError(f"{path} has no target between the times {times[1]:g} and {times[-1]:g}")

    def draw_trajectories(self, rng: np.random.Generator) -> Trajectories:
        """Return the same trajectories for every `rng`."""
        return self._trajectories


class TargetSimulator:
    """Simulates the scans that `scanners` make of the targets from `source`, whose states are `states`.

    The argument `times` begins with the initial time. The attribute `times` has only those of the steps.
    """

    def __init__(
        self, source: TrajectorySource, scanners: list[ScanSimulator], times: Floats, states: tuple[str, ...]
    ) -> None:
        self._source = source
        self._scanners = scanners
        self._all_times = times
        self._states = states
        self.times = times[1:]

    def __call__(self, seed: int, run: int) -> Dataset:
        """Return the scans and the truth of the run with the number `run` under `seed`."""
        source, streams = self._source, RandomStreams(seed, run)
        trajectories = source.draw_trajectories(streams("truth"))
        scans = [scanner.simulate_scans(trajectories, streams) for scanner in self._scanners]
        dataset = Dataset(ArrayRows([*scans, Stream.from_times(self.times)]), seed=seed, run=run)
        if isinstance(source, RecordedTrajectories):
            note = f"the true targets are read from {source.path}, and not drawn"
            return replace(dataset, targets=source.targets, sources=(source.path,), notes=(note,))
        return replace(dataset, targets=trajectories.split_by_target(self._all_times, self._states))
