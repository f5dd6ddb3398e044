"""One step of an agent as a SavedModel or a LiteRT file."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from metarl_tf import checks, spaces
from metarl_tf.envs.rl2_env import RL2Inputs
from metarl_tf.envs.transform import Transform
from metarl_tf.experiment.files import replace_synced

# Keras's name for the first and the old name of the second are understood too.
_FORMATS = {
    'saved_model': 'saved_model',
    'litert': 'litert',
    'savedmodel': 'saved_model',
    'tf_saved_model': 'saved_model',
    'tflite': 'litert',
}


def export_step(
    path: str | os.PathLike[str],
    format: str | None,
    policy: Any,
    transforms: Sequence[Transform],
    keeps_memory: bool,
    deterministic: bool,
) -> None:
    """Write (observation, reward, done, state[, noise]) -> (action, next_state)."""
    path = Path(path)
    if format is None:
        format = 'litert' if path.suffix == '.tflite' else 'saved_model'
    format = _FORMATS[checks.choice('format', format, _FORMATS)]
    step = _Step(policy, transforms, keeps_memory)
    archive = keras.export.ExportArchive()
    archive.track(policy)
    archive.add_endpoint('serving_default', step.__call__, step.signature(deterministic))
    if format == 'saved_model':
        archive.write_out(str(path), verbose=False)
        return
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        flatbuffer = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_synced(path, flatbuffer)


class _Step:
    """The arithmetic of `Agent.observe` and then `Agent.act`, with no batch axis.

    The state is [the policy's memory, RL2's previous action], padded to at least one number.
    """

    def __init__(self, policy: Any, transforms: Sequence[Transform], keeps_memory: bool) -> None:
        self.policy, self.transforms, self.keeps_memory = policy, transforms, keeps_memory
        self.spec = transforms[-1].inner if transforms else policy.env_spec
        remembers = any(isinstance(transform, RL2Inputs) for transform in transforms)
        self.state_size = max(policy.state_size + remembers * self.spec.action_space.flat_dim, 1)

    def signature(self, deterministic: bool) -> list[tf.TensorSpec]:
        space = self.spec.observation_space
        shapes = {
            'observation': space.shape if isinstance(space, spaces.Box) else (space.flat_dim,),
            'reward': (),
            'done': (),
            'state': (self.state_size,),
        }
        if self.policy.head.noise_size and not deterministic:
            shapes['noise'] = (self.policy.head.noise_size,)
        return [tf.TensorSpec(shape, tf.float32, name) for name, shape in shapes.items()]

    def __call__(
        self,
        observation: tf.Tensor,
        reward: tf.Tensor,
        done: tf.Tensor,
        state: tf.Tensor,
        noise: Any = 0.0,
    ) -> dict[str, tf.Tensor]:
        policy, width = self.policy, self.policy.state_size
        reward, done = tf.reshape(reward, [1]), tf.reshape(done, [1])
        if not self.keeps_memory:
            state, reward, done = (x * (1 - done) for x in (state, reward, done))

        flat = tf.reshape(observation, [-1])
        for transform in reversed(self.transforms):
            flat = transform.encode(flat, [state[width:], reward, done], keras.ops)
            reward = reward * transform.reward_scale
        parameters, memory = policy(flat[None], state[None, :width])
        action = policy.head.sample(parameters, noise)[0]

        space, parts = policy.env_spec.action_space, [memory[0]] if width else []
        if isinstance(space, spaces.Box):
            action = tf.clip_by_value(action, space.low.ravel(), space.high.ravel())
        for transform in self.transforms:
            parts += [action] if isinstance(transform, RL2Inputs) else []
            action = transform.decode(action, keras.ops)
        if isinstance(space, spaces.Box):
            action = tf.reshape(action, space.shape)
        else:
            action = tf.argmax(action) + int(space.start)
        return {'action': action, 'next_state': tf.concat(parts, 0) if parts else 0 * state}
