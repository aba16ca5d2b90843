"""Splitting a batch for a nonlinear model, and computing the model's affine stack (see `kalman`).

The model is evaluated at S offsets from each of N means. Points are (d, S·N): N for the first offset, then N
for each further one. Values are (m, S·N) likewise. A model that reads only the first `input_dim` coordinates
needs offsets along only those axes, because the covariances' square roots are lower triangular.
"""

import numpy as np

from gmtrack._jit.decorators import kernel
from gmtrack._jit.function_pointers import ARRAY_2D, ARRAY_3D, INT, INT_VECTOR, TUPLE, VECTOR, create_caller
from gmtrack._jit.memory import allocate_matrix, load, store, view, view_record
from gmtrack._jit.simd import LANE_COUNT, broadcast, maximum, sqrt
from gmtrack._kernels.batches import compute_square_roots, expand_factors
from gmtrack._kernels.filtering import nonlinearity
from gmtrack._kernels.filtering.ridges import raise_to_floors
from gmtrack._kernels.filtering.splitting import SPLIT_SETTINGS, allocate_splits, split_batch
from gmtrack._kernels.layout import MEAN, get_dimension, load_lower
from gmtrack._kernels.linalg.cholesky import expand_entry
from gmtrack._kernels.sampling import create_sigma_points
from gmtrack._utils.arrays import Floats, Ints

VALUES = ARRAY_2D(VECTOR, ARRAY_2D)
"""The type of a model's kernel that takes its parameters and states (d, P), and returns values (m, P)."""
JACOBIANS = ARRAY_3D(VECTOR, ARRAY_2D)
"""The same for its Jacobians (m, d, P)."""
LINEARIZE = TUPLE((ARRAY_2D, ARRAY_3D))(
    INT, INT, VECTOR, ARRAY_2D, INT_VECTOR, ARRAY_2D, ARRAY_3D, INT, INT, VECTOR
)
SIGNATURE = LINEARIZE.args
"""The argument types of `linearize_compiled`, for `precompile`."""
_call_values = create_caller(VALUES)
_call_jacobians = create_caller(JACOBIANS)
call_linearize = create_caller(LINEARIZE)

_MAX_SPLIT_ROUNDS = 20  # each narrows the most nonlinear components about sixfold
# A finite difference steps by the largest of: a fraction of the sd, a fraction of |mean|, and a minimum.
_SD_STEP = 1e-3
_MEAN_STEP = 1e-9
_MIN_STEP = 1e-100


@kernel
def linearize_compiled(
    values_pointer: int,
    jacobians_pointer: int,
    parameters: Floats,
    packed: Floats,
    bounds: Ints,
    noise: Floats,
    z: Floats,
    angle_mask: int,
    input_dim: int,
    settings: Floats,
) -> tuple[Floats, Floats]:
    """Return the batch, split where the model is too nonlinear, and the model's affine stack for it.

    Args:
        values_pointer: The model's `VALUES` kernel.
        jacobians_pointer: Its `JACOBIANS` kernel, or 0 for none. A negated pointer is passed `packed` instead
            of the means, since a user's Jacobian is checked over a component's standard deviations.
        parameters: The first argument of both kernels.
        packed: The batch of B mixtures.
        bounds: Its bounds, which are updated.
        noise: The model's noise, as packed factors.
        z: The measurements (J, m, B). Its shape is (1, m, 0) for a scan, and J is 0 for a prediction.
        angle_mask: Marks the angles among the model's outputs.
        input_dim: The number of leading coordinates that the model reads.
        settings: A `SPLIT_SETTINGS` record.
    """
    options = view_record(settings, 0, SPLIT_SETTINGS)
    noise = expand_factors(noise, 0, noise.shape[1])
    expansion = np.empty((0, 0))
    variances = np.empty((0, 0, 0))
    floors = np.empty((get_dimension(noise), len(bounds) - 1))
    # A measurement of fewer coordinates than the model reads leaves a ridge. NaN requests its floor.
    floors[:] = np.nan if len(z) and len(floors) < input_dim else 0.0
    for split_round in range(_MAX_SPLIT_ROUNDS + 1 if options.order else 0):
        expansion = _call_values(values_pointer, (parameters, nonlinearity.create_probes(packed, input_dim)))
        count = packed.shape[1]
        variances = nonlinearity.expand_model(expansion, count, input_dim, angle_mask, noise, len(z) == 0)
        half_counts = allocate_splits(
            packed, bounds, expansion, input_dim, variances, noise, z, angle_mask, settings, floors
        )
        if len(half_counts) == 0 or split_round == _MAX_SPLIT_ROUNDS:
            break
        packed = split_batch(packed, bounds, expansion, input_dim, variances, half_counts, options.spacing)
    is_tangent = options.radius == 0.0
    means = packed[MEAN : MEAN + get_dimension(packed)].copy()
    jacobians = np.empty((0, 0, 0))
    if jacobians_pointer and is_tangent:
        states = means if jacobians_pointer > 0 else packed
        jacobians = _call_jacobians(abs(jacobians_pointer), (parameters, states))
    if len(jacobians):
        # An expansion begins with the values at the means.
        values = expansion if len(expansion) else _call_values(values_pointer, (parameters, means))
        affine = _create_tangent_stack(values, jacobians)
    elif len(expansion) and is_tangent:
        affine = nonlinearity.compute_secants(packed, expansion, input_dim)
    else:
        roots = _compute_difference_steps(packed) if is_tangent else compute_square_roots(packed)
        radius = 1.0 if is_tangent else options.radius
        points = create_sigma_points(packed, roots, _create_axis_offsets(input_dim, radius))
        values = _call_values(values_pointer, (parameters, points))
        affine = _fit_affine(values, roots, angle_mask, radius, options.beta, is_tangent)
    if len(expansion):
        # A prediction's small errors accumulate over many steps. An update's are dominated by its noise.
        threshold = options.min_priority if len(z) else 0.0
        nonlinearity.add_curvature(affine, expansion, input_dim, variances, is_tangent, threshold)
        raise_to_floors(affine, bounds, variances, floors)
    return packed, affine


@kernel
def _create_tangent_stack(values: Floats, jacobians: Floats) -> Floats:
    """Return the affine stack with ŷ = the first N of `values`, H = `jacobians` (m, d, N) and Ω = 0."""
    m, d, count = jacobians.shape
    affine = np.empty((m, 1 + d + m, count))
    for start in range(0, count, LANE_COUNT):
        for a in range(m):
            store(affine, (a, 0, start), load(values, (a, start)))
            for i in range(d + m):
                store(affine, (a, 1 + i, start), load(jacobians, (a, i, start)) if i < d else broadcast(0.0))
    return affine


@kernel
def _create_axis_offsets(input_dim: int, radius: float) -> Floats:
    """Return (1 + 2k, k) offsets: the center, then +`radius` and −`radius` along k = `input_dim` axes."""
    offsets = np.zeros((1 + 2 * input_dim, input_dim))
    for i in range(input_dim):
        offsets[1 + 2 * i, i] = radius
        offsets[2 + 2 * i, i] = -radius
    return offsets


@kernel
def _compute_difference_steps(packed: Floats) -> Floats:
    """Return diagonal (d, d, N) steps that are far below the sds of `packed`, and far above its rounding."""
    d = get_dimension(packed)
    factors = allocate_matrix(d, d)
    steps = np.zeros((d, d, packed.shape[1]))
    for start in range(0, packed.shape[1], LANE_COUNT):
        load_lower(packed, start, factors)
        for i in range(d):
            mean = load(packed, (MEAN + i, start))
            step = maximum(_SD_STEP * sqrt(expand_entry(factors, i, i)), _MEAN_STEP * abs(mean))
            store(steps, (i, i, start), (mean + maximum(step, _MIN_STEP)) - mean)
    return steps


@kernel
def _fit_affine(
    values: Floats, roots: Floats, angle_mask: int, radius: float, beta: float, is_tangent: bool
) -> Floats:
    """Return the affine stack that fits `values` at ±`radius` times the columns of `roots`.

    If `is_tangent`, it is a central difference, with ŷ = y₀ and Ω = 0. Otherwise it is statistical
    linearization (Lefebvre, Bruyninckx and De Schutter, 2002) on the sigma points. With cⱼ the mean change
    along axis j: ŷ = y₀ + s, where s = Σcⱼ / radius², and Ω = Σcⱼcⱼᵀ / radius² + (β − 1) s sᵀ.
    `values` is overwritten.
    """
    d, _, count = roots.shape
    m = len(values)
    input_dim = values.shape[1] // count // 2
    changes = view(values, 0, (m, 1 + 2 * input_dim, count))
    nonlinearity.center_values(changes, angle_mask)
    affine = np.zeros((m, 1 + d + m, count))
    curvatures = allocate_matrix(m, input_dim)
    shifts = allocate_matrix(m, 1)
    weight = 0.0 if is_tangent else 1.0 / (radius * radius)
    for start in range(0, count, LANE_COUNT):
        for a in range(m):
            shifts[a] = 0.0
            for j in range(input_dim - 1, -1, -1):
                forward = load(changes, (a, 1 + 2 * j, start))
                backward = load(changes, (a, 2 + 2 * j, start))
                curvatures[a, j] = 0.5 * (forward + backward)
                shifts[a] += weight * curvatures[a, j]
                slope = (forward - backward) / (2.0 * radius)
                nonlinearity.solve_derivative(affine, roots, a, j, start, input_dim, slope)
            store(affine, (a, 0, start), load(changes, (a, 0, start)) + shifts[a])
            for b in range(a + 1):
                scatter = broadcast(0.0)
                for j in range(input_dim):
                    scatter += curvatures[a, j] * curvatures[b, j]
                store(affine, (a, 1 + d + b, start), weight * scatter + (beta - 1.0) * shifts[a] * shifts[b])
    return affine
