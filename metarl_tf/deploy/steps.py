"""One step of an agent in TensorFlow, which is what an export holds."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import spaces
from metarl_tf.core.contracts import Transitions, actor_of
from metarl_tf.transforms import Pipeline, RL2Inputs

NOISE_STEPS = 1021
"""The steps of noise that an export holds. It is prime, so episodes do not repeat each other's."""


class Step:
    """The arithmetic of `Agent.observe` and then `Agent.act`, with no batch axis.

    The state is [the policy's own, RL2's previous action, PEARL's previous step], padded to at
    least one number. That step is [1 if there was one, its observation, its action, 1 if another
    came before it in its episode, that one's reward]. A blank state of the policy's stands for
    `start`.

    Attributes:
        shapes: Those of the inputs, by name. There is `noise` only if it `takes_noise`.
    """

    def __init__(
        self,
        policy: Any,
        pipeline: Pipeline,
        keeps_memory: bool,
        start: np.ndarray,
        takes_noise: bool,
    ) -> None:
        self.start = start
        self.policy, self.pipeline, self.keeps_memory = policy, pipeline, keeps_memory
        self.spec = pipeline.transforms[-1].inner if pipeline.transforms else policy.env_spec
        acted, observed = (
            self.spec.action_space.flat_dim,
            policy.env_spec.observation_space.flat_dim,
        )
        actor = policy.actor()
        self.step_sizes = [1, observed, acted, 1, 1] if actor.observes else []
        self.needs_reward = pipeline.shows_reward or actor.needs_reward
        # A policy that takes in no step at all has the input too, so that one loop serves most.
        takes_steps = pipeline.has_rl2_inputs or actor.observes
        self.takes_reward = self.needs_reward or not takes_steps
        self.sizes = [policy.state_size, pipeline.has_rl2_inputs * acted, sum(self.step_sizes)]
        self.shapes = self._input_shapes(takes_noise)

    def _input_shapes(self, takes_noise: bool) -> dict[str, tuple[int, ...]]:
        space = self.spec.observation_space
        observed = space.shape if isinstance(space, spaces.Box) else (space.flat_dim,)
        shapes = {'observation': observed, **({'reward': ()} if self.takes_reward else {})}
        shapes |= {'done': (), 'state': (max(sum(self.sizes), 1),)}
        if getattr(self.policy, 'use_next_obs', False):
            shapes['next_observation'] = observed
        if self.policy.noise_size and takes_noise:
            shapes['noise'] = (self.policy.noise_size,)
        return shapes

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the flat action, in the env's units, and the next state."""
        policy, state = self.policy, inputs['state']
        reward, done = tf.reshape(inputs.get('reward', 0.0), [1]), tf.reshape(inputs['done'], [1])
        if not self.keeps_memory:
            state, reward, done = (x * (1 - done) for x in (state, reward, done))
        memory, previous = state[None, : self.sizes[0]], state[self.sizes[0] : sum(self.sizes[:2])]
        if self.start.any():
            memory += self.start * (1 - tf.sign(tf.reduce_sum(tf.abs(memory))))

        flat, scaled = self._encode(inputs['observation'], previous, reward, done)
        if self.step_sizes:
            stored = tf.split(state[None, -self.sizes[2] :], self.step_sizes, 1)
            seen, before, taken, followed, earlier = stored
            following = inputs.get('next_observation', inputs['observation'])
            following, _ = self._encode(following, previous, reward, done)
            change = followed[0] * (scaled - earlier[0])
            transition = Transitions(before, taken, scaled, following, change)
            memory = policy.observe(memory, policy.transitions(transition), seen, done)
        noise = inputs.get('noise', tf.zeros(policy.noise_size))
        actions, memory = policy.step(flat, memory, noise[None])

        action, space = actions[0], policy.env_spec.action_space
        action = tf.clip_by_value(action, *flat_bounds(space))
        parts = [memory[0]] if policy.state_size else []
        step = (
            [tf.ones(1), flat[0], action, seen[0] * (1 - done), scaled] if self.step_sizes else []
        )
        levels = self.pipeline.actions(
            tf.reshape(action, (1, *space.shape) if isinstance(space, spaces.Box) else (1, -1)),
            keras.ops,
        )
        for transform, level in zip(self.pipeline.transforms, levels, strict=False):
            parts += [tf.reshape(level, [-1])] if isinstance(transform, RL2Inputs) else []
        next_state = tf.concat(parts + step, 0) if parts else 0 * state
        return tf.reshape(levels[-1], [-1]), next_state

    def _encode(
        self, observation: tf.Tensor, action: tf.Tensor, reward: tf.Tensor, done: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return an observation, [1, O], and the reward before it, [1], as the policy gets them."""
        pipeline, levels = self.pipeline, [action[None]] * len(self.pipeline.transforms)
        state, reward = pipeline.outcome(pipeline.initial_state(1), levels, reward, done, keras.ops)
        seen, _ = pipeline.observations(observation[None], state, keras.ops)
        return tf.cast(tf.reshape(seen, (1, -1)), tf.float32), reward


class ExploringStep:
    """A `Step` that explores for some episodes, and starts each later one from what those left.

    The state is [the step's own, the inputs that the latest episode began with, the episodes that
    have explored, the place in the noise]. The noise is a table, which suits every kind of policy.
    Its places count from 1. A new task has 0, and draws one, so that tasks differ in their noise.

    Args:
        step: One that takes no noise as an input.
        n_episodes: How many explore.
        seed: Seeds the noise. With None there is none.
    """

    def __init__(self, step: Step, n_episodes: int, seed: int | None) -> None:
        self.policy, self.spec, self.needs_reward = step.policy, step.spec, step.needs_reward
        self._step, self._n_episodes, self._seed = step, n_episodes, seed or 0
        noise = actor_of(step.policy).noise(seed)
        self._noise = np.array([next(noise) for _ in range(NOISE_STEPS)], np.float32)
        # All the inputs but the observation tell of what came before it.
        self._past = {name: shape for name, shape in step.shapes.items() if name != 'observation'}
        if not step.needs_reward:
            self._past.pop('reward', None)
        self._past_sizes = [*map(math.prod, self._past.values())]
        self._sizes = [step.shapes['state'][0], sum(self._past_sizes), 1, 1]
        self.shapes = step.shapes | {'state': (sum(self._sizes),)}

    def __call__(self, inputs: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the flat action and the next state."""
        state, began, n_explored, place = tf.split(inputs['state'], self._sizes)
        inputs, done = inputs | {'state': state}, inputs['done'] > 0
        was_exploring = n_explored < self._n_episodes
        ends_exploring = done & was_exploring
        n_explored += tf.cast(ends_exploring, tf.float32)

        past = tf.concat([tf.reshape(inputs[name], [-1]) for name in self._past], 0)
        began = tf.where(ends_exploring, past, began)
        past = tf.where(done, began, past)  # After a test, that is what the test began with.
        for name, part in zip(self._past, tf.split(past, self._past_sizes), strict=True):
            inputs[name] = tf.reshape(part, self._past[name])

        drawn = tf.raw_ops.RandomUniform(shape=[1], dtype=tf.float32, seed=1, seed2=self._seed)
        row = tf.cast(tf.where(place > 0, place - 1, drawn * NOISE_STEPS), tf.int32) % NOISE_STEPS
        noise = tf.gather(self._noise, row)[0] * tf.cast(n_explored < self._n_episodes, tf.float32)
        action, state = self._step(inputs | {'noise': noise})
        return action, tf.concat([state, began, n_explored, tf.cast(row + 2, tf.float32)], 0)


def flat_bounds(space: spaces.Space) -> list[np.ndarray]:
    """Return the least and the most of each entry of a flat value."""
    bounds = [
        (x.low.ravel(), x.high.ravel())
        if isinstance(x, spaces.Box)
        else np.indices((2, x.flat_dim))[0]
        for x in spaces.leaves(space).values()
    ]
    return [np.concatenate(side, dtype=np.float32) for side in zip(*bounds, strict=True)]
