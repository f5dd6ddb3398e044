"""One step of an agent as a SavedModel, LiteRT or ONNX file. It is the agent's own code, traced."""

import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import action_masks, checks, spaces
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.core.files import check_folder, replace_synced
from metarl_tf.core.imports import require
from metarl_tf.core.runtime import compile_function
from metarl_tf.core.trees import Tree
from metarl_tf.deploy.steps import Situation, Steps
from metarl_tf.networks.tracing import TRACED, Traced, UntraceableError

NOISE_STEPS = 1021
"""The steps of noise that an export holds. It is prime, so episodes do not repeat each other's."""

_ONNX_OPSET = 17
_FORMATS = ('saved_model', 'litert', 'onnx')
_SUFFIXES = dict.fromkeys(('.tflite', '.lite', '.litert'), 'litert') | {'.onnx': 'onnx'}
# Any other suffix is taken as part of a folder's name, as in `agent.v2`.
_OTHER_SUFFIX = re.compile(
    r'\.(ckpt|csv|engine|gguf|gz|h5|hdf5|js|json|keras|log|mlmodel|mlpackage|np[yz]|ort|pb'
    r'|pickle|pkl|pt[2eh]?|safetensors|tar|torchscript|trt|xml|zip)'
)


class ExportedStep:
    """`Agent.observe` and then `Agent.act`, on tensors with no batch axis.

    The state is the agent's `Situation` as one vector, and zeros stand for a new task. If the agent
    explores, three things follow: the situation that tests start from, the number of episodes that
    have explored, and the place in a table of noise. Places count from 1. A new task has 0, and
    draws one, so that tasks differ in their noise.

    Args:
        steps: The agent's arithmetic.
        takes_noise: Whether noise is an input. Otherwise only exploring has any.
        takes_mask: Whether an action mask is.
        n_exploration_eps: How many episodes explore, before tests. With None, none is a test.
        seed: Seeds the noise of exploring. With None there is none.

    Attributes:
        shapes: The shape of each input, by name.
    """

    def __init__(
        self,
        steps: Steps,
        *,
        takes_noise: bool,
        takes_mask: bool,
        n_exploration_eps: int | None,
        seed: int | None,
    ) -> None:
        self.steps = dataclasses.replace(steps, xp=TRACED)
        self._packing = _Packing(steps)
        self._n_exploration_eps = n_exploration_eps
        self._seed = seed
        actor = steps.actor
        space = steps.env_spec.observation_space
        observed = space.shape if isinstance(space, spaces.Box) else (space.flat_dim,)
        size = self._packing.size if n_exploration_eps is None else 2 * self._packing.size + 2
        self.shapes: dict[str, tuple[int, ...]] = {'observation': observed}
        # An agent that takes in no outcome at all has this input too, so that one loop serves most.
        if steps.needs_reward or not steps.needs_outcomes:
            self.shapes['reward'] = ()
        self.shapes |= {'done': (), 'state': (size,)}
        if actor.observes and _reads_next_observations(steps):
            self.shapes['next_observation'] = observed
        if takes_noise and actor.noise_size:
            self.shapes['noise'] = (actor.noise_size,)
        if takes_mask and actor.takes_masks:
            self.shapes[action_masks.KEY] = (steps.env_spec.action_space.flat_dim,)

    def __call__(self, tensors: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """Return the flat action, in the env's units, the next state, and any task estimate."""
        steps = self.steps
        packing = self._packing
        inputs: dict[str, Any] = {name: Traced(x) for name, x in tensors.items()}
        before, rest = inputs['state'][: packing.size], inputs['state'][packing.size :]
        has_begun = np.abs(before).max() > 0
        done = has_begun & (inputs['done'] > 0)
        reward = inputs['reward'][None] if steps.needs_reward else Traced(np.zeros(1))
        outcome = inputs.get('next_observation', inputs['observation'])[None]

        with _explaining(steps.actor):
            observed = steps.observe(packing.unpack(before), outcome, reward, done[None])
            next_episode = packing.pack(steps.next_episode(observed))
        noise = inputs.get('noise', Traced(np.zeros(steps.actor.noise_size)))
        exploring_state = []
        if self._n_exploration_eps is not None:
            # Once exploring has ended, every episode starts from the situation that it left.
            test_start, n_explored, place = rest[:-2], rest[-2:-1], rest[-1:]
            test_start = np.where(has_begun, test_start, packing.new_task)
            ends_exploring = done & (n_explored < self._n_exploration_eps)
            next_episode = np.where(ends_exploring, next_episode, test_start)
            n_explored = n_explored + ends_exploring.astype(np.float32)
            noise, place = self._noise_at(place.tensor)
            noise = noise * (n_explored < self._n_exploration_eps).astype(np.float32)
            exploring_state = [next_episode, n_explored, place]
        now = np.where(has_begun, packing.pack(observed), packing.new_task)
        now = packing.unpack(np.where(done, next_episode, now))

        with _explaining(steps.actor):
            actions, now = steps.decide(
                now, inputs['observation'][None], noise[None], self.forbidden(tensors)
            )
        space = steps.policy_spec.action_space
        now = steps.take(now, _as_transforms_take(space, spaces.clip(space, actions)))
        state = np.concatenate([packing.pack(now), *exploring_state])
        estimate = None if now.task_estimate is None else Traced(now.task_estimate[0]).tensor
        return Traced(now.actions[-1].reshape(-1)).tensor, Traced(state).tensor, estimate

    def forbidden(self, tensors: dict[str, tf.Tensor]) -> Any:
        """Return the options that the mask among some inputs rules out, if it takes one."""
        if (mask := tensors.get(action_masks.KEY)) is None:
            return None
        return action_masks.forbidden(self.steps.env_spec.action_space, Traced(mask)[None])

    def _noise_at(self, place: tf.Tensor) -> tuple[Traced, Traced]:
        """Return the noise at a place in the table, and the next place."""
        stream = self.steps.actor.noise(self._seed)
        table = np.array([next(stream) for _ in range(NOISE_STEPS)], np.float32)
        drawn = tf.raw_ops.RandomUniform(shape=[1], dtype=tf.float32, seed=1, seed2=self._seed or 0)
        row = tf.cast(tf.where(place > 0, place - 1, drawn * NOISE_STEPS), tf.int32) % NOISE_STEPS
        return Traced(tf.gather(table, row)[0]), Traced(tf.cast(row + 2, tf.float32))


class _Packing:
    """Turns the parts of a `Situation` that a later step needs into a vector, and back.

    The vector ends with a 1, so that it is never all zeros. For an actor with tasks or skills it
    has no such mark, so that a skill's code can be given as the state.

    Attributes:
        new_task: The vector of a task's first situation.
    """

    def __init__(self, steps: Steps) -> None:
        spec = steps.policy_spec
        observes = steps.actor.observes
        space = spec.action_space
        shape = space.shape if isinstance(space, spaces.Box) else (space.flat_dim,)
        self._blank = steps.new_task()._replace(
            actions=steps.pipeline.actions(np.zeros((1, *shape), np.float32)),
            inputs=np.zeros((1, spec.observation_space.flat_dim), np.float32),
        )
        self._carried = ['state']
        if steps.pipeline.has_rl2_inputs:
            self._carried += ['memory']
        if steps.needs_outcomes:
            self._carried += ['actions']
        if observes:
            self._carried += ['inputs', 'reward', 'has_reward']
        is_its_own_mark = steps.actor.num_tasks and any(x.size for x in _arrays(self._blank.state))
        self._mark = [] if is_its_own_mark else [np.ones(1, np.float32)]
        self.new_task = self.pack(self._blank)
        self.size = len(self.new_task)

    def pack(self, situation: Situation) -> Any:
        arrays = _arrays([getattr(situation, name) for name in self._carried])
        parts = [x.reshape(-1).astype(np.float32) for x in arrays if x.size]
        return np.concatenate(parts + self._mark)

    def unpack(self, vector: Any) -> Situation:
        end = 0

        def take(like: np.ndarray) -> Any:
            nonlocal end
            start, end = end, end + like.size
            return vector[start:end].reshape(like.shape).astype(like.dtype) if like.size else like

        parts = {name: getattr(self._blank, name) for name in self._carried}
        return self._blank._replace(**{name: _mapped(take, x) for name, x in parts.items()})


def _mapped(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Apply a function to a tree's arrays, in the order of `_arrays`."""
    return tf.nest.map_structure(lambda x: None if x is None else function(x), tree)


def _arrays(tree: Tree) -> list[Any]:
    return [x for x in tf.nest.flatten(tree) if x is not None]


def _reads_next_observations(steps: Steps) -> bool:
    """Return whether an actor's `observe` computes anything from the next observations."""
    spec = steps.policy_spec
    rows = np.zeros((1, spec.observation_space.flat_dim), np.float32)
    actions = np.zeros((1, spec.action_space.flat_dim))
    rewards = np.zeros(1)

    def observe(following: tf.Tensor) -> list[tf.Tensor]:
        step = Transitions(*map(Traced, (rows, actions, rewards, following, rewards)))
        with _explaining(steps.actor):
            state = steps.actor.observe(_mapped(Traced, steps.start), step)
        return [Traced(x).tensor for x in _arrays(state)]

    graph = compile_function(observe, xla=False).get_concrete_function(tf.constant(rows)).graph
    return bool(graph.inputs[0].consumers())


@contextlib.contextmanager
def _explaining(actor: Actor) -> Iterator[None]:
    try:
        yield
    except UntraceableError as error:
        raise TypeError(f'{type(actor).__name__} cannot be exported, since {error}.') from error


def _as_transforms_take(space: spaces.Space, actions: Tree) -> Any:
    """Return a Box's actions as they are, and any others flat, with their choices one-hot."""
    if isinstance(space, spaces.Box):
        return actions
    columns = []
    leaves = spaces.leaves(space).values()
    for leaf, values in zip(leaves, spaces.leaf_rows(space, actions), strict=True):
        if isinstance(leaf, spaces.Box | spaces.MultiBinary):
            columns.append(values.reshape(1, -1))
        else:
            chosen = (values - leaf.start).reshape(1, -1)
            columns += [
                chosen[:, i, None] == np.arange(n) for i, n in enumerate(action_masks.options(leaf))
            ]
    return np.concatenate([x.astype(np.float32) for x in columns], 1)


def export_step(
    path: str | os.PathLike[str], format: str | None, step: ExportedStep, policy: Any
) -> None:
    """Write (observation, done, state, ...) -> (action, next_state, valid)."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    named = _SUFFIXES.get(suffix, 'saved_model')
    format = named if format is None else checks.choice('format', format, _FORMATS)
    if _OTHER_SUFFIX.fullmatch(suffix) or (suffix in _SUFFIXES and format != named):
        raise ValueError(
            f'{path} has the suffix of another format. Name a folder for a SavedModel, a '
            '.tflite file for LiteRT, or an .onnx file.'
        )
    if format == 'saved_model':
        check_folder("A SavedModel's path", path)
    signature = [tf.TensorSpec(shape, tf.float32, name) for name, shape in step.shapes.items()]

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return _outputs(step, dict(zip(step.shapes, inputs, strict=True)))

    if format == 'saved_model':
        _archive(serve, signature, policy).write_out(str(path), verbose=False)
        return
    contents = (
        _as_onnx(serve, signature) if format == 'onnx' else _as_litert(serve, signature, policy)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_synced(path, contents)


def _archive(serve: Callable[..., Any], signature: list[Any], policy: Any) -> Any:
    archive = keras.export.ExportArchive()
    if isinstance(policy, keras.Layer):  # The parts that act through TensorFlow read its variables.
        archive.track(policy)
    archive.add_endpoint('serving_default', serve, signature)
    return archive


def _as_litert(serve: Callable[..., Any], signature: list[Any], policy: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        _archive(serve, signature, policy).write_out(folder, verbose=False)
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def _as_onnx(serve: Callable[..., Any], signature: list[Any]) -> bytes:
    convert = require('onnx', 'An export to ONNX', 'tf2onnx.convert')
    model, _ = convert.from_function(
        tf.function(serve, autograph=False), signature, opset=_ONNX_OPSET
    )
    return model.SerializeToString()


def _outputs(step: ExportedStep, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return the `action`, or one for each part such as `action_arm`, `next_state` and `valid`.

    An agent that estimates its task has `task_estimate` too. A call that is not `valid` leaves the
    state as it was, and its action is the nearest to zero, or the first that any mask allows.
    """
    action, next_state, estimate = step(inputs)
    read = [x for name, x in inputs.items() if name != 'reward' or step.steps.needs_reward]
    numbers = tf.concat([tf.reshape(x, [-1]) for x in (*read, action, next_state)], 0)
    valid = tf.reduce_all(tf.abs(numbers) < np.inf)  # LiteRT has no `is_finite`.
    space = step.steps.env_spec.action_space
    (idle,) = spaces.network_input(space, [spaces.at_rest(space)])
    if (forbidden := step.forbidden(inputs)) is not None:
        valid &= ~action_masks.leaves_no_choice(space, forbidden)[0].tensor
        # `_value` takes the first of the largest entries, which is then the first that is allowed.
        idle = tf.cast(inputs[action_masks.KEY] >= 0.5, tf.float32)
    outputs = _by_name(space, _either(valid, action, idle))
    outputs |= {'next_state': _either(valid, next_state, inputs['state']), 'valid': valid}
    return outputs if estimate is None else outputs | {'task_estimate': estimate}


def _either(condition: tf.Tensor, chosen: Any, otherwise: Any) -> tf.Tensor:
    """Like `tf.where`, which tf2onnx turns into a sum that lets the other value's NaN through."""
    return tf.gather(tf.stack([otherwise, chosen]), tf.cast(condition, tf.int32))


def _by_name(space: spaces.Space, action: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return each part of a flat action in its own shape, and discrete ones as integers."""
    leaves = spaces.leaves(space)
    names = [
        re.sub(r'\W', '_', f'action/{path}' if path else 'action', flags=re.A) for path in leaves
    ]
    if len(set(names)) < len(names):
        raise ValueError(f'The parts {list(leaves)} of the action do not make different names.')
    parts = tf.split(action, [leaf.flat_dim for leaf in leaves.values()])
    return dict(zip(names, map(_value, leaves.values(), parts), strict=True))


def _value(space: spaces.Space, flat: tf.Tensor) -> tf.Tensor:
    """Return a flat value, whose choices are one-hot, as its space has it."""
    if isinstance(space, spaces.Box):
        return tf.reshape(flat, space.shape)
    if isinstance(space, spaces.MultiBinary):
        return tf.reshape(tf.cast(flat, tf.int64), space.shape)
    choices = tf.stack([tf.argmax(code) for code in tf.split(flat, action_masks.options(space))])
    return tf.reshape(choices, space.shape) + np.asarray(space.start, np.int64)
