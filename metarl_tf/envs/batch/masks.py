"""The action masks that a batch's envs have given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.core import action_masks, spaces, trees
from metarl_tf.core.action_masks import KEY
from metarl_tf.core.infos import Infos
from metarl_tf.core.trees import Tree


class Masks:
    """Keeps the mask of each of n rows' latest observation. With no mask, all is allowed.

    Attributes:
        forbidden: [n, logits], which is edited in place; or None, until some row has had a mask.
    """

    def __init__(self, space: spaces.Space, n: int) -> None:
        self._space = space
        self._n = n
        self.forbidden: np.ndarray | None = None

    def note(
        self, rows: np.ndarray, observations: Tree, infos: Infos | Sequence[dict[str, Any]]
    ) -> None:
        """Take some rows' masks from each one's info, or from their observations."""
        given = None
        if isinstance(observations, dict) and KEY in observations:
            given = [trees.take(observations[KEY], i) for i in range(len(rows))]
        if not isinstance(infos, dict):
            if any(KEY in info for info in infos):
                given = [info.get(KEY) for info in infos]
        elif KEY in infos and given is None:
            raise ValueError(
                f"A batch's reset returns no info, so info['{KEY}'] would miss each first step. "
                f"Give the mask as the key '{KEY}' of a Dict observation."
            )
        if given is None and self.forbidden is None:
            return
        flags = np.ones((len(rows), self._space.flat_dim), bool)
        for i, mask in enumerate(given or ()):
            if mask is not None:
                flags[i] = action_masks.allowed(self._space, mask)
        found = action_masks.forbidden(self._space, flags)
        if self.forbidden is None:
            self.forbidden = np.zeros((self._n, found.shape[1]), bool)
        self.forbidden[rows] = found
