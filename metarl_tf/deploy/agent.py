"""A policy with the transforms that it was trained through, acting on one bare env."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from metarl_tf.core import checks, seeding, spaces
from metarl_tf.core.contracts import Transitions
from metarl_tf.core.specs import EnvSpec
from metarl_tf.envs.onehot import AddOnehot, DropOnehot
from metarl_tf.envs.rl2_env import RL2Inputs
from metarl_tf.envs.transform import Transform


class Agent:
    """What `load_agent` returns. Call `act` and `observe` in turn, and `new_task` between tasks.

    An episode ends when `observe` is told so. On an env with no time limit of its own, it also ends
    when the env is reset after exactly as many steps as the limit in training.

    Attributes:
        policy: The Keras model. The agent acts on the weights that it had at the last `new_task`.
        deterministic: Whether it takes the mode of the distribution. This may change at any step.
        max_episode_length: The time limit that it was trained with.
    """

    _state: np.ndarray
    _rewards: np.ndarray
    _steps: int
    _at_limit: np.ndarray | None

    def __init__(
        self,
        policy: Any,
        transforms: Sequence[Transform],
        *,
        keeps_memory: bool,
        max_episode_length: int,
        deterministic: bool,
        seed: int | None,
        transforms_by_task: Sequence[Sequence[Transform]] = (),
    ) -> None:
        self.policy, self.deterministic = policy, deterministic
        self._transforms, self._keeps_memory = transforms, keeps_memory
        self._by_task = transforms_by_task
        self.max_episode_length = max_episode_length
        self._observes = hasattr(policy, 'observe')
        self._needs_outcomes = self._observes or any(isinstance(t, RL2Inputs) for t in transforms)
        for transform in itertools.chain(transforms, *transforms_by_task):
            transform.share(policy.statistics)
        self._seed = seeding.get_seed() if seed is None else checks.count('seed', seed, minimum=0)
        self._n_tasks = 0
        self.new_task()

    @property
    def env_spec(self) -> EnvSpec:
        """The spaces of the env that it expects."""
        return self._transforms[-1].inner if self._transforms else self.policy.env_spec

    @property
    def state(self) -> np.ndarray:
        """A copy of the actor's state: RL2's memory, PEARL's belief, a skill or a latent."""
        return self._state[0].copy()

    @property
    def latent(self) -> np.ndarray:
        """What it makes of its task so far: the mean of PEARL's belief, or else its `state`."""
        return self.policy.mean_latents(self._state)[0] if self._observes else self.state

    @property
    def num_tasks(self) -> int:
        """How many tasks or skills `new_task` chooses from. With 0 it takes no number."""
        codes = [t.n_tasks for t in self._transforms if isinstance(t, AddOnehot)]
        return min(filter(None, (*codes, len(self._by_task), self.policy.num_tasks)), default=0)

    @property
    def adapts(self) -> bool:
        """Whether what it learns of a task in one episode serves it in the next."""
        return self._keeps_memory and not self.policy.num_tasks

    def new_task(
        self, task: int | None = None, *, latent: Any = None, seed: int | None = None
    ) -> None:
        """Forget the last task.

        Args:
            task: The number of a DIAYN skill, or of a task of multi-task training. An agent that
                infers its task refuses this.
            latent: What a task-embedding agent acts on, in place of a task's own latent.
            seed: Seeds the sampling; a `noise_seed` of an evaluation repeats that trial's noise.
        """
        self._choose(task, latent)
        seed = seeding.derive(self._seed, 'agent', self._n_tasks) if seed is None else seed
        self._n_tasks += 1
        self._actor = self.policy.actor()
        self._noise, self._no_noise = self._actor.noise(seed), self._actor.noise(None)
        self._awaits_outcome = False
        self._forget()
        self.new_episode()

    def new_episode(self) -> None:
        """Tell the agent of a reset that `observe` was not told of."""
        self._steps, self._at_limit = 0, None
        for transform in self._transforms:
            transform.new_episode()
        if not self._keeps_memory:
            self._forget()
        elif self._observes:
            self._state = self._actor.end_episode(self._state[0])[None]

    def act(self, observation: Any) -> Any:
        """Return the action for an observation, in the env's units and within its bounds."""
        self._check_told()
        if self._awaits_outcome and self._needs_outcomes:
            raise RuntimeError(
                'This agent learns from what its actions bring, so call observe(next_observation, '
                'reward, terminated, truncated) after each act.'
            )
        flat = self._flatten(observation)
        if self._at_limit is not None and not np.array_equal(flat, self._at_limit):
            self.new_episode()
        inputs = self._inputs(observation)
        noise = next(self._no_noise if self.deterministic else self._noise)
        actions, self._state, _ = self._actor.step(inputs, self._state, noise[None])
        action = spaces.clip(self.policy.env_spec.action_space, actions)[0]
        if self._observes:
            self._taken = inputs.copy(), action.reshape(1, -1).astype(np.float32)
        for transform in self._transforms:
            action = transform.action(action)
        self._awaits_outcome, self._at_limit = True, None
        return action

    def observe(
        self, next_observation: Any, reward: float, terminated: bool, truncated: bool
    ) -> None:
        """Tell the agent what its last action brought: the first four results of `env.step`."""
        if not self._awaits_outcome:
            raise RuntimeError('observe reports on an action, so call act first.')
        reward, done = float(reward), bool(terminated or truncated)
        if not math.isfinite(reward):
            raise ValueError(f'The reward must be finite, but got {reward}.')
        for transform in reversed(self._transforms):
            reward = transform.outcome(reward, done)
        if self._observes:
            self._flatten(next_observation)  # Refuses one that does not fit.
            rewards = np.array([reward], np.float32)
            change = rewards - (self._rewards if self._steps else rewards)
            step = Transitions(*self._taken, rewards, self._inputs(next_observation), change)
            self._state, self._rewards = self._actor.observe(self._state[0], step)[None], rewards
        self._awaits_outcome = False
        self._steps += 1
        if done:
            self.new_episode()
        elif self._steps == self.max_episode_length:
            self._at_limit = self._flatten(next_observation)

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write one step of the agent, for use without this library. See `docs/deployment.md`.

        It is of the task, skill or latent that `new_task` last chose.

        Args:
            path: The folder or file to write.
            format: 'saved_model' or 'litert'. By default 'litert' if the path ends in `.tflite`.
        """
        from metarl_tf.deploy.export import Step, export_step  # It loads TensorFlow.

        self._check_told()
        step = Step(self.policy, self._transforms, self._keeps_memory, self._start)
        export_step(path, format, step, self.deterministic)

    def _choose(self, task: int | None, latent: Any) -> None:
        """Set the first state and the transforms for a task. A bad choice changes nothing."""
        policy, transforms = self.policy, self._transforms
        codes = [t.n_tasks for t in transforms if isinstance(t, AddOnehot)]
        if task is not None:
            if not self.num_tasks:
                raise ValueError(
                    'This agent has no tasks or skills to choose from: call new_task().'
                )
            checks.count('The task or skill', task, 0, self.num_tasks - 1)
        if latent is not None:
            self._start = policy.state_at(latent)
        elif task is not None and policy.num_tasks:
            self._start = policy.state_of(task)
        else:
            self._start = np.zeros(policy.state_size, np.float32)
        sees_code = len(codes) > sum(isinstance(t, DropOnehot) for t in transforms)
        needed = sees_code or self._by_task or (policy.needs_task and latent is None)
        self._told = task is not None or not needed
        if task is not None:
            self._transforms = self._by_task[task] if self._by_task else transforms
            for transform in self._transforms:
                if isinstance(transform, AddOnehot):
                    transform.select(task)

    def _check_told(self) -> None:
        if not self._told:
            raise RuntimeError(
                'This agent was trained on several tasks, and must be told which one this is. Call '
                'new_task(i) first.'
            )

    def _forget(self) -> None:
        self._state = self._start[None]
        for transform in self._transforms:
            transform.new_trial()

    def _inputs(self, observation: Any) -> np.ndarray:
        for transform in reversed(self._transforms):
            observation = transform.observation(observation)
        return spaces.network_input(self.policy.env_spec.observation_space, [observation])

    def _flatten(self, observation: Any) -> np.ndarray:
        space = self.env_spec.observation_space
        try:
            flat = space.flatten(spaces.snapshot(space, observation))
        except (TypeError, ValueError, KeyError, IndexError):
            flat = None
        if flat is None or flat.shape != (space.flat_dim,) or not np.isfinite(flat).all():
            raise ValueError(
                f'Expected a finite observation of the bare env, from {space}, but got '
                f'{observation!r}. The agent applies normalize, RL2Env and task codes itself.'
            )
        return flat
