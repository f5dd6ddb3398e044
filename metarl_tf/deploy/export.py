"""One step of an agent as a SavedModel or a LiteRT file."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import checks, spaces
from metarl_tf.core.contracts import Transitions
from metarl_tf.core.run_files import check_folder
from metarl_tf.experiment.files import replace_synced
from metarl_tf.transforms import Pipeline, RL2Inputs

# Keras's name for the first and the old name of the second are understood too.
_FORMATS = {
    'saved_model': 'saved_model',
    'litert': 'litert',
    'savedmodel': 'saved_model',
    'tf_saved_model': 'saved_model',
    'tflite': 'litert',
}
_LITERT_SUFFIX = re.compile(r'\.(tflite|lite|litert)')
# Any other suffix is taken as part of a folder's name, as in `agent.v2`.
_OTHER_SUFFIX = re.compile(
    r'\.(ckpt|csv|engine|gguf|gz|h5|hdf5|js|json|keras|log|mlmodel|mlpackage|np[yz]|onnx|ort|pb'
    r'|pickle|pkl|pt[2eh]?|safetensors|tar|torchscript|trt|xml|zip)'
)


def export_step(
    path: str | os.PathLike[str], format: str | None, step: 'Step', deterministic: bool
) -> None:
    """Write (observation, done, state, ...) -> (action, next_state)."""
    path, suffix = Path(path).expanduser(), Path(path).suffix.lower()
    named = 'litert' if _LITERT_SUFFIX.fullmatch(suffix) else 'saved_model'
    format = named if format is None else _FORMATS[checks.choice('format', format, _FORMATS)]
    if _OTHER_SUFFIX.fullmatch(suffix) or named == 'litert' != format:
        raise ValueError(
            f'{path} has the suffix of another format. Name a folder for a SavedModel, or a '
            '.tflite file for LiteRT.'
        )
    if format == 'saved_model':
        check_folder("A SavedModel's path", path)
    archive = keras.export.ExportArchive()
    archive.track(step.policy)
    signature = step.signature(deterministic)

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return step({spec.name: value for spec, value in zip(signature, inputs, strict=True)})

    archive.add_endpoint('serving_default', serve, signature)
    if format == 'saved_model':
        archive.write_out(str(path), verbose=False)
        return
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        flatbuffer = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_synced(path, flatbuffer)


class Step:
    """The arithmetic of `Agent.observe` and then `Agent.act`, with no batch axis.

    The state is [the policy's own, RL2's previous action, PEARL's previous step], padded to at
    least one number. That step is [1 if there was one, its observation, its action, 1 if another
    came before it in its episode, that one's reward]. A blank state of the policy's stands for
    `start`.
    """

    def __init__(
        self, policy: Any, pipeline: Pipeline, keeps_memory: bool, start: np.ndarray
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
        # A policy that takes in no step at all has the input too, so that one loop serves most.
        takes_steps = pipeline.has_rl2_inputs or actor.observes
        self.takes_reward = pipeline.shows_reward or actor.needs_reward or not takes_steps
        self.sizes = [policy.state_size, pipeline.has_rl2_inputs * acted, sum(self.step_sizes)]

    def signature(self, deterministic: bool) -> list[tf.TensorSpec]:
        """Return the inputs, by name."""
        space = self.spec.observation_space
        observed = space.shape if isinstance(space, spaces.Box) else (space.flat_dim,)
        shapes = {'observation': observed, **({'reward': ()} if self.takes_reward else {})}
        shapes |= {'done': (), 'state': (max(sum(self.sizes), 1),)}
        if getattr(self.policy, 'use_next_obs', False):
            shapes['next_observation'] = observed
        if self.policy.noise_size and not deterministic:
            shapes['noise'] = (self.policy.noise_size,)
        return [tf.TensorSpec(shape, tf.float32, name) for name, shape in shapes.items()]

    def __call__(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Return the `action`, or one for each part such as `action_arm`, and `next_state`."""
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
        action = tf.clip_by_value(action, *_flat_bounds(space))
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
        return _by_name(space, levels[-1][0]) | {'next_state': next_state}

    def _encode(
        self, observation: tf.Tensor, action: tf.Tensor, reward: tf.Tensor, done: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return an observation, [1, O], and the reward before it, [1], as the policy gets them."""
        pipeline, levels = self.pipeline, [action[None]] * len(self.pipeline.transforms)
        state, reward = pipeline.outcome(pipeline.initial_state(1), levels, reward, done, keras.ops)
        seen, _ = pipeline.observations(observation[None], state, keras.ops)
        return tf.cast(tf.reshape(seen, (1, -1)), tf.float32), reward


def _flat_bounds(space: spaces.Space) -> list[np.ndarray]:
    bounds = [
        (x.low.ravel(), x.high.ravel())
        if isinstance(x, spaces.Box)
        else np.indices((2, x.flat_dim))[0]
        for x in spaces.leaves(space).values()
    ]
    return [np.concatenate(side, dtype=np.float32) for side in zip(*bounds, strict=True)]


def _by_name(space: spaces.Space, action: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return each part of a flat action in its own shape, and discrete ones as integers."""
    leaves = spaces.leaves(space)
    names = [
        re.sub(r'\W', '_', f'action/{path}' if path else 'action', flags=re.A) for path in leaves
    ]
    if len(set(names)) < len(names):
        raise ValueError(f'The parts {list(leaves)} of the action do not make different names.')
    parts = tf.split(tf.reshape(action, [-1]), [leaf.flat_dim for leaf in leaves.values()])
    return dict(zip(names, map(_value, leaves.values(), parts), strict=True))


def _value(space: spaces.Space, flat: tf.Tensor) -> tf.Tensor:
    if isinstance(space, spaces.Box):
        return tf.reshape(flat, space.shape)
    if isinstance(space, spaces.MultiBinary):
        return tf.reshape(tf.cast(flat, tf.int64), space.shape)
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    choices = tf.stack([tf.argmax(code) for code in tf.split(flat, counts)])
    return tf.reshape(choices, space.shape) + np.asarray(space.start, np.int64)
