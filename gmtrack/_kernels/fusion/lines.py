"""One time's readings in linear form: a table with a *line* for each measured coordinate.

A line says y = H x + e + v, where e ~ N(0, Ω) is what linearising misses and v is the sensor's noise. After
the named columns it holds its row of H (d) and of Ω (m). Then come, for each component of the noise, its
log-weight, its mean and its row of the covariance (m). The first is the *core*, which has the highest peak.
"""

import math

from gmtrack._jit.decorators import leaf
from gmtrack._kernels.angles import wrap_difference
from gmtrack._kernels.layout import LOG_WEIGHT, MEAN, get_dimension, get_entry_row
from gmtrack._utils.arrays import Floats

SOURCE, ROW, PLACE, SIZE, NOISE_ORDER = range(5)
"""The sensor; the row of its whole measurement, and of this reading; m; and its noise's order."""
LOG_LIKELIHOOD, INFORMS, LOG_REPEAT = range(5, 8)
"""Of the reading alone; false for a scan with nothing in its gate; and, if it repeats the sensor's last
reading, the log of the chance that a healthy sensor does so, or else NaN."""
Y, NOISE_MEAN, NOISE_VARIANCE, CORE_VARIANCE, DOUBT, H = range(8, 14)
"""y is NaN for a scan in which no detection is more probably the target's than not. Both variances include Ω.
DOUBT is a variance that the fault hypotheses add."""


@leaf
def omega_column(d: int) -> int:
    """Where the row of Ω begins."""
    return H + d


@leaf
def noise_column(d: int, m: int, k: int) -> int:
    """Where noise component k begins."""
    return H + d + m + k * (2 + m)


@leaf
def write_lines(
    lines: Floats, notes: Floats, model: Floats, noise: Floats, z: Floats, angles: int, point: Floats
) -> None:
    """Write one reading `z` (m,) into its m `lines`, which hold zeros.

    `notes` are its SOURCE and each ROW. `model` is a matrix (m, d, 1), or affine about `point` (d,). `noise`
    is a mixture, and `angles` are those of z.
    """
    d = len(point)
    m = len(z)
    linear = model.shape[1] == d
    core = _core_of(noise)
    for a in range(m):
        line = lines[a]
        line[SOURCE] = notes[0]
        line[ROW] = notes[1 + a]
        line[PLACE] = a
        line[SIZE] = m
        line[NOISE_ORDER] = noise.shape[1]
        line[LOG_REPEAT] = math.nan
        for i in range(d):
            line[H + i] = model[a, i if linear else 1 + i, 0]
            line[Y] += line[H + i] * point[i]
        expected = (line[Y] if linear else model[a, 0, 0]) + noise[MEAN + a, core]
        line[Y] += wrap_difference(z[a] - expected, angles >> a & 1) + noise[MEAN + a, core]
        for b in range(0 if linear else m):
            line[omega_column(d) + b] = model[a, 1 + d + b, 0]
        for k in range(noise.shape[1]):
            column = noise_column(d, m, (k - core) % noise.shape[1])
            line[column] = noise[LOG_WEIGHT, k]
            line[column + 1] = noise[MEAN + a, k]
            for b in range(m):
                line[column + 2 + b] = noise[get_entry_row(m, a, b), k]
            weight = math.exp(noise[LOG_WEIGHT, k])
            offset = noise[MEAN + a, k] - noise[MEAN + a, core]
            line[NOISE_MEAN] += weight * offset
            line[NOISE_VARIANCE] += weight * (noise[get_entry_row(m, a, a), k] + offset * offset)
        line[NOISE_VARIANCE] += line[omega_column(d) + a] - line[NOISE_MEAN] ** 2
        line[NOISE_MEAN] += noise[MEAN + a, core]
        line[CORE_VARIANCE] = line[omega_column(d) + a] + noise[get_entry_row(m, a, a), core]


@leaf
def _core_of(noise: Floats) -> int:
    m = get_dimension(noise)
    core = 0
    highest = -math.inf
    for k in range(noise.shape[1] if noise.shape[1] > 1 else 0):
        log_peak = noise[LOG_WEIGHT, k]
        for a in range(m):
            log_peak -= 0.5 * math.log(noise[get_entry_row(m, a, a), k] + 1e-300)
        if log_peak > highest:
            highest = log_peak
            core = k
    return core


@leaf
def along(row: Floats, first: int, state: Floats) -> tuple[float, float]:
    """h μ and h P hᵀ, for the h (d,) that begins at row[first], and a `state` [μ P] shaped (d, 1 + d)."""
    mean = 0.0
    variance = 0.0
    for i in range(len(state)):
        if row[first + i] != 0.0:
            mean += row[first + i] * state[i, 0]
            for j in range(len(state)):
                variance += row[first + i] * state[i, 1 + j] * row[first + j]
    return mean, max(variance, 0.0)
