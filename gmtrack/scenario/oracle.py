"""The oracle of a simulated scenario, which is given the simulator's true models and faults."""

from collections import defaultdict
from collections.abc import Mapping

from gmtrack._utils.naming import normalize_name
from gmtrack.baselines.oracle import ALWAYS, Oracle, SharedSource
from gmtrack.reducers import Reducer
from gmtrack.scenario.builders import Start
from gmtrack.scenario.scenario import Scenario
from gmtrack.simulation.signals import Source


def build_oracle(scenario: Scenario, start: Start, reducer: Reducer | None) -> Oracle:
    """Return the Bayes filter with the true motion, noises, correlations and faults.

    Args:
        scenario: A simulated one. If its truth follows a route, the oracle keeps the filter's motion.
        start: The prior and its time.
        reducer: None for the exact filter.
    """
    simulator = scenario.simulator
    if simulator is None:
        raise ValueError(f"the oracle requires a [simulation] table, but {scenario.name} has a [log] table")
    sources = simulator.sources
    shared = _find_shared_sources(sources, simulator.dt)
    has_copies = any(source.original for source in sources.values())
    if scenario.settings.prior.from_measurement and (shared or has_copies):
        raise ValueError("the oracle cannot use prior.from_measurement, since that noise may be shared")
    sensors = {name: source.true_model for name, source in sources.items()}
    faults = {
        name: [ALWAYS] if source.original else source.get_fault_intervals()
        for name, source in sources.items()
    }
    settings = scenario.settings.filter
    options = start.time, settings.build_linearization(), settings.split
    return Oracle(start.prior, simulator.motion, sensors, reducer, *options, faults=faults, shared=shared)


def _find_shared_sources(sources: Mapping[str, Source], dt: float) -> list[SharedSource]:
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for name, source in sources.items():
        if table := source.behavior.shared_noise:
            groups[normalize_name(table.source)][name] = table.loading
    shared = []
    for label, loadings in groups.items():
        by_phase = sorted((sources[name] for name in loadings), key=lambda source: source.phase)
        if by_phase[-1].phase - by_phase[0].phase >= dt:
            raise ValueError(f"the oracle needs the phases of the sensors that share {label!r} within a step")
        shared.append(SharedSource(loadings, by_phase[0].times))
    return shared
