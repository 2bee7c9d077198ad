"""The normal approximation to the rank-sum test."""

import math

import numpy as np

from knockon.kernels.jit import kernel


@kernel
def two_sided_tails(z: np.ndarray) -> None:
    """Replace each `z` with twice the normal distribution's mass above it, at most 1."""
    for item in range(len(z)):
        z[item] = min(1.0, math.erfc(z[item] * math.sqrt(0.5)))
