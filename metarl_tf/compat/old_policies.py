"""Hand-written policies, which have only `get_action` and perhaps `reset`."""

import collections
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core.moments import Statistics
from metarl_tf.core.specs import as_env_spec
from metarl_tf.policies import Policy


class _HandWritten:
    """A hand-written policy in the form that a sampler needs. It is its own actor.

    Each trial has a *player*: the policy itself, or a copy if the policy has a memory. A row's
    state is the number of its player, or 0 until the trial's first step.
    """

    state_size = 1

    def __init__(self, policy: Any) -> None:
        self.policy = policy
        self.statistics = Statistics()
        spec = getattr(policy, 'env_spec', None)
        self.env_spec: Any = spec and as_env_spec(spec)
        self.players: dict[int, Any] = {}
        self.earlier = self.players
        self.count = 0

    def actor(self) -> '_HandWritten':
        self.earlier = self.players  # Fragments carry on from the last batch.
        self.players = {}
        return self

    def noise(self, seed: int | None) -> Iterator[np.ndarray]:
        """Yield the seeds of the global generators, on which such policies draw."""
        rng = np.random.default_rng(seed or 0)
        while True:
            yield rng.integers(2**24, size=1).astype(np.float32)

    def step(self, observations: np.ndarray, state: np.ndarray, noise: np.ndarray) -> Any:
        numbers = state[:, 0].astype(int)
        results = []
        self.count = max(self.count, numbers.max())
        for row, observation in enumerate(observations):
            if not numbers[row]:
                self.count += 1
                numbers[row] = self.count
            with seeding.seeded_globals(int(noise[row, 0])):
                player = self._player(numbers[row])
                results.append(
                    player.get_action(self.env_spec.observation_space.unflatten(observation))
                )
        space = self.env_spec.action_space
        actions = np.array([np.reshape(action, space.shape) for action, _ in results], space.dtype)
        infos = {key: np.array([info[key] for _, info in results]) for key in results[0][1]}
        return actions, numbers[:, None].astype(np.float32), infos

    def _player(self, number: int) -> Any:
        """Envs are stepped side by side, so a policy with a memory has a copy for each trial."""
        if getattr(type(self.policy), 'reset', Policy.reset) is Policy.reset:
            return self.policy
        player = self.players.get(number, self.earlier.get(number))
        if player is None:
            player = object.__new__(type(self.policy))
            for name, value in vars(self.policy).items():  # Generators and networks are shared.
                is_memory = isinstance(value, list | dict | set | np.ndarray | collections.deque)
                vars(player)[name] = copy.copy(value) if is_memory else value
            player.reset()
        self.players[number] = player
        return player


def modern_agent(update: Any, present: Any = None) -> Any:
    """Return a policy, or parameter values for the `present` one, as the core takes them."""
    if hasattr(update, 'get_action'):
        # A hand-written policy may subclass `Policy`, as in garage, and yet have no networks.
        inherits_actor = isinstance(update, Policy) and type(update).actor is Policy.actor
        lacks_networks = inherits_actor and not hasattr(update, 'head')
        if hasattr(update, 'actor') and not lacks_networks:
            return update
        return present if getattr(present, 'policy', None) is update else _HandWritten(update)
    if isinstance(present, _HandWritten) and not (update is None or hasattr(update, 'actor')):
        present.policy.set_param_values(update)
        return None
    return update
