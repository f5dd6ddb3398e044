"""How wide an interval by Student's t is."""

import math

import numpy as np
import scipy  # It loads `special` at first use.

CONFIDENCE = 0.95


def reach(freedom: float) -> float:
    """Return how many standard errors an interval reaches to each side."""
    return float(scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2))


def joint_freedom(variances: np.ndarray, sizes: np.ndarray) -> float:
    """Return the degrees of freedom of a sum of variances from samples (Satterthwaite 1946)."""
    spread = np.sum(variances**2 / (sizes - 1))
    return float(variances.sum() ** 2 / spread) if spread else math.inf
