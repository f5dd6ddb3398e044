"""One env seen through a transform, as a batch of one."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import action_masks, spaces, trees
from metarl_tf.core.specs import layers
from metarl_tf.core.trees import Tree
from metarl_tf.envs.wrapper import Step, Wrapper
from metarl_tf.saving import build, get_state, set_state
from metarl_tf.saving.migrations import as_read
from metarl_tf.transforms import Pipeline, Transform


class TransformedEnv(Wrapper):
    """An env seen through a `Transform`.

    Attributes:
        memory: The transform's state after the last step. None stands for that of a new task.
    """

    memory: Tree = None

    def __init__(self, env: gymnasium.Env, transform: Transform) -> None:
        transform = _on_spec_as_read(transform)
        super().__init__(env, transform.outer)
        self.transform = transform

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, transform=_on_spec_as_read(state['transform']))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        if self.memory is not None:  # A wrapper above may have ended the last episode, unseen here.
            self.memory = self.transform.end_episode(self.memory)
        return self._observation(observation), action_masks.kept_in_info(observation, info)

    def step(self, action: Any) -> Step:
        """Take a step."""
        transform = self.transform
        actions = spaces.rows_of(transform.outer.action_space, [action], keep_floats=True)
        inner = transform.actions(actions)
        observation, reward, terminated, truncated, info = self.env.step(
            action if inner is actions else inner[0]
        )
        rewards = np.array([float(reward)])
        dones = np.array([terminated or truncated])
        transform.watch(rewards=rewards)
        self.memory = transform.remember(self.memory, actions, rewards, dones)
        reward = transform.rewards(rewards).item()
        info = action_masks.kept_in_info(observation, info)
        return self._observation(observation), reward, terminated, truncated, info

    def _observation(self, observation: Any) -> Any:
        transform = self.transform
        if transform.outer.observation_space is transform.inner.observation_space:
            return observation
        rows = spaces.rows_of(transform.inner.observation_space, [observation])
        transform.watch(observations=rows)
        state = transform.initial_state(1) if self.memory is None else self.memory
        return trees.take(transform.observations(rows, state), 0)


def _on_spec_as_read(transform: Transform) -> Transform:
    """Return a transform, built again if a restored run reads its observations in another way."""
    spec = as_read(transform.inner)
    if spec is transform.inner or 'inner' not in transform.arguments:
        return transform
    again = build(type(transform), transform.arguments | {'inner': spec})
    set_state(again, get_state(transform))
    return again


def transformed_layers(env: Any) -> Iterator[TransformedEnv]:
    """Yield the wrappers whose transforms change something, from the outside in."""
    for layer in layers(env):
        if isinstance(layer, TransformedEnv) and type(layer.transform) is not Transform:
            yield layer


def pipeline_of(env: Any) -> Pipeline:
    """Return an env's transforms."""
    return Pipeline(layer.transform for layer in transformed_layers(env))
