"""Readings that repeat others exactly: relayed copies, candidate models of one sensor, and frozen values."""

import math
from typing import NamedTuple

import numpy as np

from gmtrack._kernels.fusion.lines import LOG_LIKELIHOOD, LOG_REPEAT, ROW, SOURCE, H
from gmtrack._utils.arrays import Floats
from gmtrack.fusion.health.reports import reported
from gmtrack.fusion.local_updates import LocalUpdates
from gmtrack.fusion.weights.corrections import Corrections

# The least cosine between two rows of H for equal values to be one measurement. Less lets candidate models
# differ more, and mistakes more coincidences between different quantities.
_ALIGNED = 0.9
# Values with fewer significant digits in all than this often coincide by chance. They are copies only if they
# come at one time. More lets a late relay of coarse values count twice, until its correlation is learned.
_DIGITS = 5
# A candidate model with less than this share of the best one's probability gets no power. It would cost a
# whole update, and change next to nothing.
_FAINT = 0.01


class Latest(NamedTuple):
    """For each of S sensors."""

    values: list[bytes | None]
    """Its latest z."""
    origins: list[int]
    """The place of the sensor that answers for that, which is its own unless it is a copy."""
    readings: list[int]
    """How many it has made."""
    repeats: list[int]
    """How many of them equalled the one before."""
    chances: list[float]
    """That its model is the right one among those of one measurement."""

    @classmethod
    def none(cls, count: int) -> Latest:
        """Before any reading."""
        return cls([None] * count, list(range(count)), [0] * count, [0] * count, [1.0] * count)


class Roles(NamedTuple):
    """For each of R readings."""

    origins: list[int]
    """The sensor that answers for it."""
    odds: list[float]
    """The probability of its model, over that of the best model of the same measurement."""
    shares: list[float]
    """Of the measurement's power. They are zero if it was counted at an earlier time."""
    factors: list[float]
    """The same, with the shares of copies given to the first of them."""
    lines: Floats
    """Those of each new measurement, under its best model and its origin's name."""


def roles_of(
    updates: LocalUpdates,
    before: Latest,
    time: float,
    clock: Floats,
    models: Floats,
    forgetting: float,
    corrections: Corrections,
    prediction: Floats,
) -> tuple[Roles, Latest]:
    """What each reading is, and each sensor's latest afterwards.

    A reading is a copy if it equals another of this time, or the latest of a sensor that is not overdue, and
    both measure the same quantity.

    Args:
        clock: the sensors' reports so far.
        models: (S, M, 1 + d), with each sensor's latest H after a first column.
        forgetting: the chance that the right model has changed since the last reading.
        corrections: for the sensors' errors, whose values `prediction` (d,) holds.
    """
    values = [reading.z.tobytes() for reading in updates.measurements]
    places = updates.sensor_indices
    latest = Latest(
        before.values.copy(),
        before.origins.copy(),
        before.readings.copy(),
        before.repeats,
        before.chances,
    )
    for place, value in zip(places, values, strict=True):
        latest.values[place] = value
        latest.origins[place] = place
        latest.readings[place] += 1
    distinct = set(values)
    if len(distinct) == len(values) and distinct.isdisjoint(before.values):
        ones = [1.0] * len(values)
        return Roles(places, ones, ones, ones, updates.linearized), latest

    latest = latest._replace(repeats=before.repeats.copy(), chances=before.chances.copy())
    roles = Roles(places.copy(), *([0.0] * len(values) for _ in range(3)), updates.linearized)  # type: ignore[call-arg, arg-type]
    lines = updates.split_rows()
    d = len(prediction)
    quantities = [
        corrections.rows(own[:, H : H + d], place, prediction)
        for own, place in zip(lines, places, strict=True)
    ]
    new = [updates.linearized[:0]]
    for group in _measurements(values, quantities):
        first = group[0]
        origin = places[first]
        sources = [
            s for s, value in enumerate(before.values) if value == values[first] and before.origins[s] == s
        ]
        if (
            sources
            and {places[r] for r in group}.isdisjoint(sources)
            and _digits(updates.measurements[first].z) >= _DIGITS
        ):
            rows = lines[first][:, ROW].astype(np.int64)
            standing = reported(clock, time)[1]
            for source in sources:
                theirs = corrections.rows(models[source, rows, 1:], source, prediction)
                if standing[source] and _same_quantity(quantities[first], theirs):
                    origin = source
        best = _weigh_models(group, lines, places, latest.chances, forgetting, origin == places[first], roles)
        for r in group:
            roles.origins[r] = latest.origins[places[r]] = origin
            latest.repeats[places[r]] += values[r] == before.values[places[r]]
        if origin == places[first]:
            new.append(lines[best].copy())
            new[-1][:, SOURCE] = origin
            if values[first] == before.values[origin] and places.count(origin) == 1:
                # Laplace's rule of succession, so that a sensor of coarse resolution may repeat itself.
                new[-1][:, LOG_REPEAT] = math.log(
                    (before.repeats[origin] + 1) / (before.readings[origin] + 1)
                )
    return roles._replace(lines=np.concatenate(new)), latest


def _measurements(values: list[bytes], quantities: list[Floats]) -> list[list[int]]:
    """The readings, grouped by the measurement that they report. `quantities` are their H."""
    groups: list[list[int]] = []
    by_value: dict[bytes, list[list[int]]] = {}
    for r, value in enumerate(values):
        for group in by_value.setdefault(value, []):
            if _same_quantity(quantities[r], quantities[group[0]]):
                group.append(r)
                break
        else:
            groups.append([r])
            by_value[value].append(groups[-1])
    return groups


def _digits(z: Floats) -> int:
    mantissas = [np.format_float_scientific(value).partition("e")[0] for value in z.flat]
    return sum(map(str.isdigit, "".join(mantissas)))


def _same_quantity(first: Floats, second: Floats) -> bool:
    if first.shape != second.shape or first.tobytes() == second.tobytes():
        return first.shape == second.shape
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return bool(((first * second).sum(axis=1) > _ALIGNED * lengths).all())


def _weigh_models(
    group: list[int],
    lines: list[Floats],
    places: list[int],
    chances: list[float],
    forgetting: float,
    is_new: bool,
    roles: Roles,
) -> int:
    """Fill in the group's roles and its sensors' `chances`, and return a reading that has the best model.

    This is Bayes' rule with forgetting, as in dynamic model averaging (Raftery, Kárný and Ettler, 2010).
    Readings of exactly the same likelihood have one model.
    """
    models: dict[float, list[int]] = {}
    for r in group:
        models.setdefault(lines[r].item(0, LOG_LIKELIHOOD), []).append(r)
    odds = [1.0]
    if len(models) > 1:
        earlier = np.array([chances[places[alike[0]]] for alike in models.values()]) + 1e-300
        prior = (1.0 - forgetting) * earlier / earlier.sum() + forgetting / len(models)
        posterior = prior * np.exp(np.array(list(models)) - max(models))
        odds = (posterior / posterior.max()).tolist()
    total = sum([each for each in odds if each >= _FAINT])
    for alike, own in zip(models.values(), odds, strict=True):
        roles.factors[alike[0]] = own / total if is_new and own >= _FAINT else 0.0
        for r in alike:
            roles.odds[r] = own
            roles.shares[r] = roles.factors[alike[0]] / len(alike)
            chances[places[r]] = own if len(models) > 1 else chances[places[r]]
    return list(models.values())[odds.index(1.0)][0]
