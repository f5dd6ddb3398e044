"""Gaussian beliefs about a latent, as sums of evidence (Rakelly et al. 2019).

Evidence is [..., 2Z]: precisions, and then precisions times means. Multiplying Gaussians adds their
evidence, so a belief can be updated one transition at a time. All zeros stands for the prior.

Each function takes an array namespace, `xp`: `keras.ops` to learn, or NumPy to act.
"""

from typing import Any

MIN_VARIANCE = 1e-7


def encoding_size(latent_dim: int, probabilistic: bool) -> int:
    """Return the width of the encoder's output that `evidence` takes."""
    return latent_dim * (2 if probabilistic else 1)


def evidence(encodings: Any, probabilistic: bool, xp: Any) -> Any:
    """Return the evidence of each of an encoder's outputs.

    If probabilistic, an output is [..., 2Z]: a mean, and a variance before its softplus. If not, it
    is [..., Z], and all weigh the same.
    """
    if not probabilistic:
        return xp.concatenate([xp.ones_like(encodings), encodings], -1)
    means, spreads = xp.split(encodings, 2, -1)
    precisions = 1 / (xp.logaddexp(spreads, xp.zeros_like(spreads)) + MIN_VARIANCE)
    return xp.concatenate([precisions, precisions * means], -1)


def posterior(summed: Any, probabilistic: bool, xp: Any) -> tuple[Any, Any]:
    """Return the [..., Z] means and variances of summed evidence. The prior is standard normal.

    If not probabilistic, the variances are zero.
    """
    precisions, weighted = xp.split(summed, 2, -1)
    variances = 1 / xp.where(precisions > 0, precisions, xp.ones_like(precisions))
    return weighted * variances, variances * float(probabilistic)


def kl_from_prior(means: Any, variances: Any, xp: Any) -> Any:
    """Return KL(N(means, variances) || N(0, 1)), summed over the last axis."""
    return 0.5 * xp.sum(means**2 + variances - 1 - xp.log(variances), -1)
