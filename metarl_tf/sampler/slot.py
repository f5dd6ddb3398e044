"""One env's part in a rollout: its trials, episodes and steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metarl_tf.core import infos, seeding, spaces
from metarl_tf.core.batches import StepType
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.envs.multi_env import round_robin_strategy
from metarl_tf.sampler.ambient import Ambient
from metarl_tf.sampler.env_pool import LiveEnv
from metarl_tf.sampler.job import Job, Unit


@dataclass
class Log:
    """What a slot has seen in one rollout: the env's side of an `EpisodeBatch`."""

    observations: list[Any] = field(default_factory=list)
    raw_observations: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    raw_rewards: list[float] = field(default_factory=list)
    step_types: list[int] = field(default_factory=list)
    env_infos: list[dict[str, Any]] = field(default_factory=list)
    last_observations: list[Any] = field(default_factory=list)
    raw_last_observations: list[Any] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    episode_infos: list[dict[str, int]] = field(default_factory=list)


_FIRST, _MID, _TERMINAL, _TIMEOUT = map(int, StepType)


class Slot:
    """Steps one env through a job. The loop reads `observation`, `state` and `noise` from it.

    Attributes:
        running: Whether it wants another action.
        elapsed: The steps taken in the present episode; None between trials.
    """

    observation: Any
    raw_observation: Any
    state: np.ndarray
    noise: Iterator[np.ndarray]

    def __init__(
        self, job: Job, live: LiveEnv, unit: Unit, limit: int, actor: Actor, ambient: Ambient
    ) -> None:
        self.ambient = ambient
        self.job, self.live, self.unit, self.limit, self.actor = job, live, unit, limit, actor
        self.trial = job.trial
        self.elapsed: int | None = None
        self.running = False
        self._observer: Any = actor if hasattr(actor, 'observe') and unit.keep_memory else None
        self._actions: list[np.ndarray] = []

    def start(self, job: Job) -> None:
        """Begin a job, carrying on with the episode in flight if there is one."""
        self.job, self.log, self.running, self._logged = job, Log(), True, 0
        if self.elapsed is None:
            self._start_trial()

    def step(self, action: Any) -> None:
        """Take one step, and start the next episode or trial if one is due."""
        log, normalizer = self.log, self.live.reward_normalizer
        log.observations.append(self.observation)
        log.raw_observations.append(self.raw_observation)
        if self._observer is not None:
            self._actions.append(action.flatten())
        observation, reward, terminated, truncated, info = self._step_env(action)
        self.elapsed = elapsed = (self.elapsed or 0) + 1
        reward = float(reward)
        if not math.isfinite(reward):
            raise self.failure(f'returned the reward {reward}')
        self._observe(observation)
        log.rewards.append(reward)
        log.raw_rewards.append(reward if normalizer is None else normalizer.raw_reward)
        log.env_infos.append(infos.freeze(info))

        if terminated or truncated or elapsed >= self.limit:
            log.step_types.append(_TERMINAL if terminated else _TIMEOUT)
            self._end_episode()
        else:
            log.step_types.append(_MID if elapsed > 1 else _FIRST)
            if self.unit.fragments and len(log.rewards) >= self.job.steps:
                self._end_segment()
                self.running = False

    def replay(self, flight: dict[str, Any]) -> bool:
        """Bring a new env to where an episode was left, by resetting it and repeating the actions.

        Returns:
            Whether it got there. If not, the episode is given up.
        """
        self._start_trial()
        ended = False
        for self.elapsed, action in enumerate(flight['actions'].copy()):
            observation, _, terminated, truncated, _ = self._step_env(action)
            self._observe(observation)
            if ended := terminated or truncated:
                break
        normalizer = self.live.observation_normalizer
        flatten = (
            self.live.spec if normalizer is None else normalizer.inner
        ).observation_space.flatten
        if ended or not np.array_equal(
            flatten(self.raw_observation), flatten(flight['raw_observation'])
        ):
            self.trial, self.elapsed = self.trial + 1, None
            return False
        self.elapsed = len(flight['actions'])
        self.observation, self.state = flight['observation'], flight['state']
        self.noise = itertools.islice(self.noise, self.elapsed, None)
        return True

    def failure(self, what: str, error: type[Exception] = FloatingPointError) -> Exception:
        """Return an error that names the env, its task and the step."""
        return error(self._describe(what, self.elapsed))

    def _describe(self, what: str, step: int | None) -> str:
        task = self._task if self.job.env.task is None else self.job.env.task
        on_task = '' if task is None else f', on the task {task!r:.300}'
        return (
            f'{type(self.live.env.unwrapped).__name__} {what} at step {step} of an episode '
            f'(env slot {self.job.slot}, reset with seed {self._seeds[self._episode]}{on_task}).'
        )

    def _step_env(self, action: Any) -> tuple[Any, ...]:
        if self.ambient.isolating:
            self.ambient.seed(self._seeds[self._episode], (self.elapsed or 0) + 1)
        try:
            return self.live.env.step(action)
        except Exception as error:
            error.add_note(self._describe('raised this', (self.elapsed or 0) + 1))
            raise

    def _start_trial(self) -> None:
        unit, job = self.unit, self.job
        sequence = seeding.sequence(job.seed, 'trial', job.slot, self.trial)
        words = sequence.generate_state(1 + unit.episodes + unit.test_episodes).tolist()
        self._noise_seed, *self._seeds = words
        self.noise = self.actor.noise(None if unit.deterministic else self._noise_seed)
        self._episode, self._task = 0, self._choose_task()
        self._start_episode()

    def _choose_task(self) -> int | None:
        job, multi = self.job, self.live.multi
        if multi is None:
            return None
        if self.unit.tasks_in_turn or multi.sample_strategy is round_robin_strategy:
            task = (self.trial * job.n_slots + job.slot) % multi.num_tasks
        else:
            task = multi.deal(job.seed, job.slot, self.trial)
        self.live.follow(task)
        return task

    def _first_state(self) -> np.ndarray:
        if self.job.state is not None:
            return self.job.state
        if hasattr(self.actor, 'state_for'):  # A `TaskActor`.
            return self.actor.state_for(self._task)
        return np.zeros(self.actor.state_size, np.float32)

    def _start_episode(self) -> None:
        unit, live, episode = self.unit, self.live, self._episode
        blank = not unit.keep_memory or not min(episode, unit.episodes)
        if episode >= unit.episodes:
            self.noise = self.actor.noise(None)
        if blank:
            self.state = self._first_state()
        elif episode == unit.episodes:
            self._adapted = self.state, [transform.memory for transform in live.transforms]
        elif episode > unit.episodes:
            self.state, memories = self._adapted
            for transform, memory in zip(live.transforms, memories, strict=True):
                transform.memory = memory

        self.elapsed, self._actions = 0, []
        options: dict[str, Any] = {'new_trial': True} if blank and live.has_rl2_inputs else {}
        if live.multi is not None:
            options['task'] = self._task
        self.ambient.seed(self._seeds[episode], 0)
        try:
            observation, _ = live.env.reset(
                seed=self._seeds[episode], **({'options': options} if options else {})
            )
        except Exception as error:
            error.add_note(self._describe('raised this', 0))
            raise
        if live.multi is not None and live.multi.active_task_index != self._task:
            raise ValueError(f'A wrapper of {live.env} must pass the options of reset on.')
        self._observe(observation)
        shape = live.spec.observation_space.shape
        if shape is not None and self.observation.shape != shape:
            raise self.failure(
                f'returned an observation of shape {self.observation.shape}, not the {shape} of '
                'its observation_space,',
                ValueError,
            )

    def _observe(self, observation: Any) -> None:
        live, normalizer = self.live, self.live.observation_normalizer
        self.observation = self.raw_observation = spaces.snapshot(
            live.spec.observation_space, observation
        )
        if normalizer is not None:
            space = normalizer.inner.observation_space
            self.raw_observation = spaces.snapshot(space, normalizer.raw_observation)

    def _end_segment(self) -> None:
        """Close the log's entry for the present episode, or for this fragment of it."""
        log = self.log
        if not np.isfinite(self.live.spec.observation_space.flatten(self.observation)).all():
            raise self.failure(f'returned the observation {self.observation}')
        log.last_observations.append(self.observation)
        log.raw_last_observations.append(self.raw_observation)
        log.lengths.append(len(log.rewards) - self._logged)
        self._logged = len(log.rewards)
        log.episode_infos.append(
            {
                'slot': self.job.slot,
                'trial': self.trial,
                'episode': self._episode,
                'seed': self._seeds[self._episode],
                'noise_seed': self._noise_seed,
            }
            | ({} if self._task is None else {'task': self._task})
        )

    def _show_episode(self) -> None:
        """Let an `ObservingActor` learn from the episode that has just ended."""
        log, length = self.log, len(self._actions)
        seen = [*log.observations[-length:], self.observation]
        inputs = spaces.network_input(self.live.spec.observation_space, seen)
        actions, rewards = (np.array(x, np.float32) for x in (self._actions, log.rewards[-length:]))
        changes = np.diff(rewards, prepend=rewards[:1])
        steps = Transitions(inputs[:-1], actions, rewards, inputs[1:], changes)
        self.state = self._observer.end_episode(self._observer.observe(self.state, steps))

    def _end_episode(self) -> None:
        self._end_segment()
        if self._episode + 1 < len(self._seeds):
            if self._observer is not None and self._episode < self.unit.episodes:
                self._show_episode()
            self._episode += 1
            self._start_episode()
            return
        self.trial, self.elapsed = self.trial + 1, None
        self.running = self._logged < self.job.steps
        if self.running:
            self._start_trial()
