"""Windows of recent observations, in NumPy, over episodes that are laid end to end."""

import numpy as np

MAX_WINDOW = 1000


def windows_after(
    observations: np.ndarray,
    last_observations: np.ndarray,
    lengths: np.ndarray,
    size: int,
    stride: int = 1,
) -> np.ndarray:
    """Return, for each step, the window that ends with the observation which it led to.

    Where a window reaches back past its episode's start, the first observation is repeated.

    Args:
        observations: [S, O].
        last_observations: [N, O], what followed each episode's last step.
        lengths: [N].
        size: W, the observations of a window.
        stride: The steps between two of them.

    Returns:
        [S, W, O], oldest first.
    """
    ends = np.cumsum(lengths)
    seen = np.insert(observations, ends, last_observations, axis=0)
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    newest = np.arange(len(observations)) + episodes + 1
    first = (ends - lengths)[episodes] + episodes
    return seen[np.maximum(newest[:, None] - stride * np.arange(size)[::-1], first[:, None])]
