"""A wheeled platform, driven by its odometry."""

from collections.abc import Iterable

import numpy as np

from gmtrack._jit.records import count_words, pack_record
from gmtrack._kernels.filtering import odometry
from gmtrack._utils import validation
from gmtrack._utils.arrays import Floats, Ints
from gmtrack.mixture import from_packed
from gmtrack.models.base import ModelKernels
from gmtrack.models.state import HEADING, POSITION
from gmtrack.models.unknown import Unknown, discretize_unknowns
from gmtrack.motion.base import Discretization, KernelTransition, Motion, Step


class Unicycle(Motion):
    """The state (x, y, heading) moves along an arc under the control (speed, turn rate).

    ẋ = speed · cos(heading), ẏ = speed · sin(heading), and the heading changes by the turn rate minus its
    bias. White noise drives all three.

    Args:
        q: The variance that x and y each gain per unit time.
        q_heading: The variance that the heading gains per unit time.
        turn_rate_bias: The reported turn rate minus the true one: a number, or an `Unknown`, which the filter
            appends to the state.
        q_distance: The variance that x and y each gain per unit distance, as wheels slip.
        q_turn: The variance that the heading gains per radian of turn.

    Examples:
        >>> import gmtrack as gt
        >>> f = gt.GaussianSumFilter(gt.GaussianMixture.gaussian([0, 0, 0], 0), Unicycle(0, 0), {})
        >>> f.step(1, control=[np.pi / 2, np.pi / 2]).mean().round(2)
        array([1.  , 1.  , 1.57])
    """

    angles = (2,)
    ndim = 2

    def __init__(
        self,
        q: float,
        q_heading: float,
        turn_rate_bias: float | Unknown | None = None,
        *,
        q_distance: float = 0.0,
        q_turn: float = 0.0,
    ) -> None:
        intensities = {"q": q, "q_heading": q_heading, "q_distance": q_distance, "q_turn": q_turn}
        fields = {name: validation.validate_number(value, name, 0.0) for name, value in intensities.items()}
        if isinstance(turn_rate_bias, Unknown):
            if isinstance(turn_rate_bias.sd, tuple):
                raise ValueError(f"turn_rate_bias must have one sd, not {turn_rate_bias.sd}")
            self.unknowns = {turn_rate_bias.name or "turn_rate_bias": turn_rate_bias}
        elif turn_rate_bias is not None:
            fields["known_bias"] = validation.validate_number(turn_rate_bias, "turn_rate_bias")
        self._settings = pack_record(odometry.UNICYCLE_SETTINGS, **fields)
        self._repr_values = fields | {"turn_rate_bias": turn_rate_bias}
        self.dim = 3 + len(self.unknowns)
        self.blocks = {POSITION: (0, 1), HEADING: (2,)}
        self.state_names = ("x", "y", "heading", *self.unknowns)

    def steps(self, start: float, end: float, control: Floats | None) -> Iterable[Step]:
        if control is None:
            raise ValueError("a Unicycle needs a control of (speed, turn rate); pass control=")
        if len(control) != 2:
            raise ValueError(f"a Unicycle's control is (speed, turn rate), not {len(control)} values")
        dts, controls = np.array([end - start]), np.array([control], np.float64)
        count = self._count_substeps(dts, controls).item()
        arcs, noise = self._discretize_arcs(dts / count, controls)
        kernels = ModelKernels(odometry.propagate_unicycle, odometry.compute_unicycle_jacobians, arcs[0])
        return [Step([KernelTransition(kernels, noise, self.angles)])] * count

    def _count_substeps(self, dts: Floats, controls: Floats) -> Ints:
        return odometry.count_substeps(self._settings, dts, np.ascontiguousarray(controls))

    def _discretize_many(self, dts: Floats, controls: Floats | None = None) -> Discretization | None:
        overrides_steps = type(self).steps is not Unicycle.steps
        return None if overrides_steps or controls is None else self._discretize_arcs(dts, controls)

    def _discretize_arcs(self, dts: Floats, controls: Floats) -> Discretization:
        """Return the kernel parameters and the noise of an arc for each of `dts` (G,) and `controls`."""
        arcs = np.empty((len(dts), count_words(odometry.ARC)))
        controls = np.ascontiguousarray(controls)
        decays, variances = discretize_unknowns(self.unknowns, dts)
        noise = odometry.discretize_arcs(self._settings, dts, controls, decays, variances, arcs)
        return arcs, from_packed(noise, self.dim)
