"""When each sensor last reported. A reading stands until it is overdue, so stamps need not coincide.

A *clock* (2, S) holds the time of each sensor's latest report, or −∞; and the usual gap between its reports,
which is zero until it has reported twice.
"""

import math

from gmtrack._jit.decorators import kernel
from gmtrack._utils.arrays import Bools, Floats

TIMES, GAPS = range(2)

_OVERDUE = 2.5  # times a sensor's usual gap: more bridges longer drop-outs, and trusts a dead sensor longer
_GAP_MEMORY = 0.9  # the usual gap rises at once and falls by this, so that a sensor may report in bursts
_NEWCOMER = 20.0  # times the longest gap known: the gap assumed of a sensor that has reported only once


@kernel
def report(clock: Floats, time: float, sources: Floats, standing: Bools) -> None:
    """Note a report from each sensor in column 0 of `sources`. `standing` (S,) gets those not overdue."""
    for line in range(len(sources)):
        s = int(sources[line, 0])
        if -math.inf < clock[TIMES, s] < time:
            clock[GAPS, s] = max(time - clock[TIMES, s], _GAP_MEMORY * clock[GAPS, s])
        clock[TIMES, s] = time
    longest = 0.0
    for s in range(len(standing)):
        longest = max(longest, clock[GAPS, s])
    assumed = _NEWCOMER * longest if longest else 1e300
    for s in range(len(standing)):
        standing[s] = time - clock[TIMES, s] <= _OVERDUE * (clock[GAPS, s] if clock[GAPS, s] else assumed)
