"""Ways in which motors may be wired wrongly, as draws of `action_wiring`."""

import numpy as np

from metarl_tf.core import checks

_FAULTS = ('swapped', 'reversed', 'dead')


class Wirings:
    """Draws [motors, motors] matrices, in which row i says what drives motor i.

    Args:
        n_motors: The continuous entries of an action.
        faults: Words joined by '+'. With 'swapped' the motors are in any order, and with 'reversed'
            each has either sense. With 'dead', one of them or none does nothing, all equally often.
    """

    def __init__(self, n_motors: int, faults: str) -> None:
        self.n_motors = n_motors
        words = (word.strip() for word in faults.split('+'))
        self.faults = [checks.choice('Each word of action_wiring', x, _FAULTS) for x in words]
        if n_motors < 2 and self.faults != ['reversed']:
            raise ValueError(f'action_wiring={faults} needs at least two motors, but there is one.')

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        """Return a wiring."""
        n = self.n_motors
        gains = rng.choice([-1.0, 1.0], n) if 'reversed' in self.faults else np.ones(n)
        if 'dead' in self.faults:
            gains[np.arange(n) == rng.integers(n + 1)] = 0
        wiring = np.diag(gains)
        return rng.permutation(wiring) if 'swapped' in self.faults else wiring
