"""The size limits. gmtrack raises a ValueError before it allocates memory for anything larger."""

from gmtrack._utils.exceptions import SizeLimitError

MAX_DIMENSION = 60
"""The maximum dimension of a state or a measurement."""

MAX_COMPONENTS = 2_000_000
"""The maximum number of components in one mixture."""

MAX_NUMBERS = 100_000_000
"""The maximum number of entries in one mixture's covariances, or in one cost matrix. They take 800 MB."""

MAX_STEPS_IN_A_GAP = 1_000_000
"""The maximum number of steps in one prediction, for a fixed-step motion model applied step by step."""

MAX_DETECTIONS = 100_000
"""The maximum number of detections in one scan of a multi-target filter."""

MAX_TRACKS = 200_000
"""The maximum number of tracks in a multi-target filter, including tentative tracks and PMBM hypotheses."""


def get_max_component_count(dim: int) -> int:
    """Return the maximum number of components in one mixture of dimension `dim`."""
    return min(MAX_COMPONENTS, MAX_NUMBERS // (dim * dim))


def check_size(components: int, dim: int, advice: str = "") -> None:
    """Raise a ValueError if a mixture would exceed the limits.

    Args:
        components: Its number of components.
        dim: Its dimension.
        advice: Text to append to the message for too many components.
    """
    if dim > MAX_DIMENSION:
        raise ValueError(f"a dimension of {dim} is past the limit of {MAX_DIMENSION}")
    if components > (limit := get_max_component_count(dim)):
        raise SizeLimitError(
            f"{components:,} components are past the limit of {limit:,} in {dim} dimensions{advice}"
        )


def check_table(rows: int, columns: int, purpose: str) -> None:
    """Raise a ValueError naming `purpose` if a cost matrix of `rows` × `columns` exceeds `MAX_NUMBERS`."""
    if rows * columns > MAX_NUMBERS:
        raise SizeLimitError(
            f"{purpose} needs {rows:,} × {columns:,} costs, past the limit of {MAX_NUMBERS:,}"
        )
