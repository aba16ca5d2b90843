"""log, exp, atan2 and angle wrapping of a `SimdVector`, accurate to a few ULP."""

import math

from numpy.polynomial import Chebyshev, Polynomial

from gmtrack._jit.decorators import leaf
from gmtrack._jit.simd import (
    SimdVector,
    broadcast,
    get_exponent,
    get_mantissa,
    maximum,
    minimum,
    power_of_two,
    rint,
    where,
)

LOG_TWO = math.log(2.0)
LOG_TAU = math.log(math.tau)

# log 2 in two parts, of which the first has enough trailing zeros to be multiplied exactly (Cody and Waite).
_LOG_TWO_HIGH = 6.93147180369123816490e-01
_LOG_TWO_LOW = 1.90821492927058770002e-10
_ATANH_SERIES = tuple(2.0 / k for k in range(1, 20, 2))
_ATAN_SERIES = tuple((-1.0) ** (k // 2) / k for k in range(23, 0, -2))
_TAN_SIXTEENTH = math.tan(math.pi / 16)
_TAN_EIGHTH = math.tan(math.pi / 8)
_TAN_THREE_SIXTEENTHS = math.tan(3 * math.pi / 16)
_EXP_SERIES = tuple(1.0 / math.factorial(k) for k in range(14))
# On |r| ≤ ½, the Chebyshev series of 2ʳ reaches double precision with three terms fewer than Taylor's.
_EXP2_TAYLOR = Polynomial([term * LOG_TWO**k for k, term in enumerate(_EXP_SERIES)])
_EXP2_SERIES = tuple(_EXP2_TAYLOR.convert((-0.5, 0.5), Chebyshev).cutdeg(10).convert(kind=Polynomial).coef)


@leaf
def log(x: SimdVector) -> SimdVector:
    """Return log x = k log 2 + 2 atanh((f − 1) / (f + 1)) for a positive, finite, normal x = f · 2ᵏ."""
    f = get_mantissa(x)
    s = (f - 1.0) / (f + 1.0)
    t = s * s
    c = _ATANH_SERIES
    # Two independent halves shorten the dependency chain.
    low = c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * c[4])))
    high = c[5] + t * (c[6] + t * (c[7] + t * (c[8] + t * c[9])))
    return get_exponent(x) * LOG_TWO + s * (low + high * ((t * t) * (t * t * t)))


@leaf
def exp(x: SimdVector) -> SimdVector:
    """Return eˣ = 2ᵏ eʳ with |r| ≤ ½ log 2, for x ≤ 709. The result is zero for x ≤ −700 and for NaN."""
    k = rint(x * (1.0 / LOG_TWO))
    r = x - k * _LOG_TWO_HIGH - k * _LOG_TWO_LOW
    c = _EXP_SERIES
    high = c[7] + r * (c[8] + r * (c[9] + r * (c[10] + r * (c[11] + r * (c[12] + r * c[13])))))
    series = c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * (c[4] + r * (c[5] + r * (c[6] + r * high))))))
    return where(x > -700.0, series * power_of_two(k), 0.0)


@leaf
def exp2(x: SimdVector) -> SimdVector:
    """Return 2ˣ for x ≤ 0, in fewer operations than `exp`. The result is at least 2⁻¹⁰⁰⁰, even for NaN."""
    x = maximum(-1000.0, x)
    k = rint(x)
    r = x - k
    c = _EXP2_SERIES
    high = c[6] + r * (c[7] + r * (c[8] + r * (c[9] + r * c[10])))
    series = c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * (c[4] + r * (c[5] + r * high)))))
    return series * power_of_two(k)


@leaf
def atan2(y: SimdVector, x: SimdVector) -> SimdVector:
    """Return the angle of the point (x, y) in [−π, π], or zero at the origin.

    The point is reflected into the first octant, and rotated back by the nearest multiple of π/8. That leaves
    a tangent t below 0.2, for the series t − t³/3 + t⁵/5 − ...
    """
    smaller = minimum(abs(x), abs(y))
    larger = maximum(abs(x), abs(y))
    above_pi_16 = smaller > _TAN_SIXTEENTH * larger
    above_3pi_16 = smaller > _TAN_THREE_SIXTEENTHS * larger
    tangent = where(above_3pi_16, 1.0, where(above_pi_16, _TAN_EIGHTH, 0.0))
    t = where(larger == 0.0, 0.0, (smaller - tangent * larger) / (larger + tangent * smaller))
    series = broadcast(0.0)
    for coefficient in _ATAN_SERIES:
        series = series * (t * t) + coefficient
    angle = where(above_3pi_16, math.pi / 4, where(above_pi_16, math.pi / 8, 0.0)) + t * series
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0.0, math.pi - angle, angle)
    return where(y < 0.0, -angle, angle)


@leaf
def wrap_angle(angle: SimdVector) -> SimdVector:
    """Return `angle` wrapped to [−π, π]."""
    return angle - math.tau * rint(angle / math.tau)
