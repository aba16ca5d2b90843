"""Independent random streams, keyed by seed, run and name."""

import hashlib
from dataclasses import dataclass

import numpy as np

from gmtrack._utils.naming import normalize_name


@dataclass(frozen=True)
class RandomStreams:
    """The random streams of one `run` under one `seed`.

    Each noise source has a separate stream, so adding a source changes no other source's draws.

    Examples:
        >>> streams = RandomStreams(seed=0, run=3)
        >>> streams("noise", "gps").random() == streams("noise", "GPS").random()
        True
    """

    seed: int
    run: int

    def __call__(self, *names: str) -> np.random.Generator:
        """Return a new generator at the start of the stream keyed by `names`, which are case-insensitive."""
        digest = hashlib.sha256("\0".join(map(normalize_name, names)).encode()).digest()
        key = (self.run, int.from_bytes(digest[:16]))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def derive_seed(self, name: str) -> int:
        """Return an integer seed from the stream `name`, for code that creates its own generator."""
        return int(self(name).integers(2**63))
