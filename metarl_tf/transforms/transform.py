"""The contract of a transform."""

from typing import Any

import numpy as np

from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.saving import Saveable


class Transform(Saveable):
    """One layer between an env and a policy, as pure functions of rows. Alone it changes nothing.

    The functions take an array library, `xp`: NumPy, or that of traced arrays in an export, where
    values of any space but a Box come flat.

    Attributes:
        inner: The spec beneath the layer.
        outer: The spec above it.
    """

    def __init__(self, inner: EnvSpec) -> None:
        self.inner = inner
        self.outer = inner

    def initial_state(self, n: int) -> Tree:
        """Return the state of n rows that start on a task."""
        return None

    def observations(self, observations: Tree, state: Tree, xp: Any = np) -> Tree:
        """Return observations as the layer above sees them."""
        return observations

    def actions(self, actions: Any, xp: Any = np) -> Any:
        """Return actions as the layer beneath takes them."""
        return actions

    def rewards(self, rewards: Any) -> Any:
        """Return rewards as the layer above sees them."""
        return rewards

    def remember(self, state: Tree, actions: Any, rewards: Any, dones: Any, xp: Any = np) -> Tree:
        """Return the state after a step, from the outer actions and the inner rewards and ends."""
        return state

    def end_episode(self, state: Tree) -> Tree:
        """Return the state after a step, had `remember` been told that it ended the episode."""
        return state

    def watch(self, observations: Tree = None, rewards: np.ndarray | None = None) -> None:
        """See one row of inner values, when the transform's own wrapper is stepped."""

    def share(self, statistics: Statistics) -> None:
        """Use a policy's statistics from now on, and leave their updating to the sampler."""
