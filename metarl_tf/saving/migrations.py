"""All that is needed to read what earlier releases stored. The files stay as they are.

There are three parts: the names that modules, classes and their states had, the migrations of a
snapshot's entries, and the rules by which formats 1 and 2 read pictures.
"""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.contracts import exploration_settings
from metarl_tf.core.pictures import SMALLEST_SIDE, height_axis, is_picture
from metarl_tf.core.specs import EnvSpec
from metarl_tf.saving.names import FORMER_DEFAULTS, is_ours

FORMAT_VERSION = 3

Node = dict[str, Any]

FORMER_NAMES = {
    'cli.problem': 'recipes.problem',
    'compat.old_metaworld': 'compat.old_envs',
    'core.outcomes': 'outcomes',
    'core.seeding': 'seeding',
    'moments': 'core.moments',
    'spaces': 'core.spaces',
    'sampler.fragments:FragmentWorker': 'sampler.workers:FragmentWorker',
    'sampler:MetaEvaluator': 'evaluation:MetaEvaluator',
    'envs.attributes': 'envs.vary.attributes',
    'envs.mujoco_edits': 'envs.vary.mujoco_edits',
    'envs.variation': 'envs.vary.variation',
    'envs.vary': 'envs.vary.wrapper',
    'envs.vary:_Variation': 'envs.vary.variation:Variation',
    **{
        f'envs:{name}': f'transforms:{name}'
        for name in ('AddOnehot', 'DropOnehot', 'Normalize', 'NormalizeVectors', 'RL2Inputs')
    },
}
"""What each stored 'module' or 'module:name' is called now, less the package's name."""

_RENAMED_PARTS: dict[str, dict[str, str | None]] = {
    'Capacities': {'slack': None},
    'RL2Inputs': {'memory': None},
    'Sampler': {'flights': 'unfinished'},
}
"""By a class's name, what each part of its stored state is called now. None is gone."""

_GAINED_PARTS: dict[str, dict[str, Any]] = {
    '_Convolutions': {'version': 1},
    'ValueHead': {'normalizes_first': False},
}
"""By a class's name, the value that each part stands for in a stored state that lacks it."""

_PEARL_WITH_ENV = {
    'scale_context': False,
    'embedding_batch_size': 32,
    'num_steps_posterior': 0,
    'num_extra_rl_steps_posterior': 100,
    'num_steps_per_epoch': 500,
    'discount': 0.95,
    'reward_scale': 10.0,
    'soft_target_tau': 0.01,
    'n_epochs_per_eval': 1,
    **dict.fromkeys(('policy_lr', 'qf_lr', 'vf_lr', 'context_lr'), 1e-3),
}
"""The defaults that `PEARL(env=)` had in formats 1 and 2."""

_PLAIN_PPO = {
    'steps_per_update': 'epoch',
    'braking_kl': None,
    'halving_updates': None,
    'task_loss_weight': 0.0,
    'exploration_bonus': 0.0,
    'early_entropy': 0.0,
    'bound_penalty': 0.0,
    'remove_luck': False,
}
"""What RL2-PPO and VariBAD did in formats 1 and 2, before they had these settings."""

_RL2_DEFAULTS = {'steps_per_update': 'epoch', 'policy_args': {'readout': None, 'head_sizes': [64]}}
"""The defaults that RL2 had then, under PPO and TRPO alike."""

_RL2_PPO_DEFAULTS: dict[str, Any] = {
    **_PLAIN_PPO,
    **_RL2_DEFAULTS,
    'smoothness': 0.0,
    'balance_kinds': False,
    'discount': 0.97,
    'optimizer_args': {
        'optimizer': 'adam',
        'learning_rate': 3e-3,
        'max_optimization_epochs': 4,
        'n_minibatches': 4,
    },
}

_VARIBAD_DEFAULTS = _PLAIN_PPO | {
    'discount': 0.95,
    'decode_state': False,
    'encoder_optimizer': 'adam',
    'policy_args': {'readout': None, 'latent_dim': 8},
    'optimizer_args': {
        'optimizer': 'adam',
        'learning_rate': 2e-3,
        'max_optimization_epochs': 5,
        'n_minibatches': 8,
    },
}

_PEARL_DEFAULTS = {'latent_dim': 5, 'task_loss_weight': 0.0, 'policy_args': {'latent_dim': 0}}

_RL2_SAC_DEFAULTS = {
    'join_values': True,
    'exploration_bonus': 0.0,
    'smoothness': 0.0,
    'task_loss_weight': 0.0,
    'discount': 0.95,
    'policy_args': {'readout': None, 'head_sizes': [64, 64]},
    **dict.fromkeys(('policy_optimizer', 'qf_optimizer', 'memory_optimizer'), 'adam'),
    'policy_lr': 2e-3,
    'memory_lr': 1e-3,
}

_LONGEST_WHOLE_TRIAL, _MOST_WHOLE_EPISODES = 100, 'most_whole_episodes'
"""It replayed trials of up to this many steps whole. The key holds that as a count of episodes."""

_FLAG_WORDS = ('yes', 'no', 'y', 'n', 'on', 'off', 'true', 'false')


def present_name(name: str) -> str:
    """Return today's 'module' or 'module:name' for a stored one."""
    if not name.startswith('metarl_tf.'):
        return name
    stored = name.removeprefix('metarl_tf.')
    module, colon, member = stored.partition(':')
    present = FORMER_NAMES.get(stored) or f'{FORMER_NAMES.get(module, module)}{colon}{member}'
    return f'metarl_tf.{present}'


def present_state(target: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """Return an object's stored state with the parts that it has today."""
    renamed = _of_class(_RENAMED_PARTS, target)
    kept = {name: value for key, value in stored.items() if (name := renamed.get(key, key))}
    return gained_parts(target) | kept


def gained_parts(target: Any) -> dict[str, Any]:
    """Return the parts of an object's state that have it compute as an earlier release did."""
    return _of_class(_GAINED_PARTS, target)


def _of_class(table: dict[str, dict[str, Any]], target: Any) -> dict[str, Any]:
    names = (cls.__name__ for cls in type(target).__mro__ if is_ours(cls))
    return next((table[name] for name in names if name in table), {})


class Codec(NamedTuple):
    """Turns a node of a manifest into a value, and back. `saving.codec` describes the nodes."""

    decode: Callable[[Node], Any]
    encode: Callable[[Any], Node]


def migrate(entries: Node, codec: Codec, version: int) -> None:
    """Bring the entries of a snapshot of this format up to date, in place."""
    for since, migration in _MIGRATIONS:
        if version < since:
            migration(entries, codec)


def nodes_in(node: Any) -> Iterator[Node]:
    """Yield every JSON object within a value, each after those that it holds."""
    if isinstance(node, dict | list):
        for part in list(node.values() if isinstance(node, dict) else node):
            yield from nodes_in(part)
    if isinstance(node, dict):
        yield node


def reads_stacks_as_vectors(entries: Node, decode: Callable[[Any], Any]) -> bool:
    """Return whether a run began in an earlier format, on a stack that is now a picture."""
    return any(stands_for_a_stack(decode(node)) for node in _boxes_in(entries, 'int16'))


def stored_exploration(entries: Node) -> dict[str, Any]:
    """Return the `exploration_settings` of an agent that was stored without them.

    They follow from the arguments of the algorithm and its evaluator, or else of the policy.
    """

    def arguments(name: str) -> Node:  # There are none if the entry is absent, or is a pickle.
        node = entries.get(name)
        return node.get('arguments', {}) if isinstance(node, dict) else {}

    algo, evaluator, policy = map(arguments, ('algo', 'meta_evaluator', 'policy'))
    if algo.get('episodes_per_trial'):
        trial = algo['episodes_per_trial']
    elif 'n_inner_steps' in policy:  # MAML's.
        trial = policy['n_inner_steps'] * policy['episodes_per_step'] + 1
    else:  # PEARL was tested on three episodes.
        trial = 3 if 'context_encoder' in policy else 1
    return exploration_settings(
        trial, evaluator.get('n_exploration_eps'), evaluator.get('deterministic_exploration', False)
    )


def _drop_stored_actor(entries: Node, codec: Codec) -> None:
    """The stored actor is made of classes that are gone, so the agent loads the Keras model."""
    (entries.get('agent') or {}).pop('actor', None)


def _keep_vectors(entries: Node, codec: Codec) -> None:
    """The stacks of frames that were vectors still are."""
    _change_boxes(_boxes_in(entries, 'uint8'), as_vector, codec)


def _keep_picture_axes(entries: Node, codec: Codec) -> None:
    """Picture encoders keep the axes that they took for sides."""
    shapes, needs_true_shape = [], [entries.get('agent')]
    for node in nodes_in(entries):
        if _is_a(node, 'metarl_tf.embeddings:MLPEncoder'):
            shapes += [picture['items'][1] for picture in node['arguments'].get('pictures', ())]
        elif node.get('trunk', 'pictures') != 'pictures':
            needs_true_shape.append(node.get('env_spec'))
    for shape in shapes:
        shape['items'] = list(earlier_shape(tuple(shape['items'])))
    kept = {id(box) for box in _boxes_in(needs_true_shape, 'uint8')}
    boxes = [box for box in _boxes_in(entries, 'uint8') if id(box) not in kept]
    _change_boxes(boxes, with_earlier_axes, codec)


def _drop_unused_test_limit(entries: Node, codec: Codec) -> None:
    """An evaluator's time limit did not apply if it was longer than that of training."""
    arguments = (entries.get('meta_evaluator') or {}).get('arguments', {})
    given = arguments.get('max_episode_length')
    trained = entries.get('agent', {}).get('max_episode_length')
    if given and trained and given > trained:
        arguments['max_episode_length'] = None


def _keep_settings(entries: Node, codec: Codec) -> None:
    """An algorithm keeps the settings that its stored arguments stood for at the time."""
    algo = entries.get('algo') or {}
    if algo.get('$') != 'object':
        return
    arguments = algo['arguments']
    is_built_in = algo['class'].get('name', '').startswith('metarl_tf.algos:')
    if (is_built_in or 'sampler' in arguments) and 'n_epochs_per_eval' in arguments:
        has_policy = arguments.get('policy') or arguments.get('inner_policy')
        if has_policy and arguments.get('normalize_args') is None:
            arguments['normalize_args'] = False
        if 'embedding_batch_size' in arguments:
            arguments.setdefault('scale_context', False)
        if arguments.keys() & {'embedding_batch_size', 'memory_lr'}:  # PEARL or RL2-SAC.
            arguments['task_loss_weight'] = 0.0
        if 'memory_lr' in arguments:  # RL2-SAC.
            arguments.update(smoothness=0.0, exploration_bonus=0.0, join_values=True)
        if 'center_adv' in arguments:  # RL2-PPO, RL2-TRPO or VariBAD.
            arguments['steps_per_update'] = 'epoch'
        if arguments.keys() >= {'center_adv', 'lr_clip_range'}:  # RL2-PPO or VariBAD.
            arguments.update(_PLAIN_PPO)
            if 'decode_reward' not in arguments:
                arguments.update(smoothness=0.0, balance_kinds=False)
    # These stood for defaults that are still the same, and are now recorded as numbers.
    for name in ('target_entropy', 'initial_log_entropy', 'novelty_weight', 'num_train_tasks'):
        if is_built_in and name in arguments and arguments[name] is None:
            del arguments[name]


def _keep_defaults_of_subclass(entries: Node, codec: Codec) -> None:
    """A user's meta-learner keeps the defaults of its time, which hung on what it passed on.

    Its constructor's arguments are all that was stored, so its parent is told from its state.
    """
    algo = entries.get('algo') or {}
    if algo.get('$') != 'object' or algo['class'].get('$') != 'pickle':
        return
    given, state, policy = algo['arguments'], algo.get('state', {}), entries['policy']
    if 'n_epochs_per_eval' in given and 'sampler' in given and 'max_episode_length' in given:
        return  # It has no constructor of its own, so every setting was stored.
    with_policy: dict[str, Any] = {'normalize_args': False}
    defaults = {'policy': with_policy, 'inner_policy': with_policy, 'window': {'burn_in': 0}}
    has_rate = 'keras_optimizer' in state.get('optimizer', ())
    if 'context_buffers' in state:
        built = policy['arguments']
        defaults['task_sampler'] = _PEARL_DEFAULTS | {'episodes_per_trial': 2}
        defaults['env'] = {
            **_PEARL_DEFAULTS,
            **_PEARL_WITH_ENV,
            'normalize_args': False,
            'use_next_obs_in_context': built.get('use_next_obs', False),
            'use_reward_change_in_context': built.get('use_reward_change', False),
            'kl_lambda': 0.1 if built.get('use_information_bottleneck', True) else 0.0,
        }
    elif 'memory_descent' in state:
        limit = entries.get('agent', {}).get('max_episode_length') or math.inf
        brought = _with_changes_of(policy, _RL2_SAC_DEFAULTS)
        brought[_MOST_WHOLE_EPISODES] = _LONGEST_WHOLE_TRIAL // limit
        defaults |= {'task_sampler': brought, 'env_spec': brought}
    elif not entries.get('task_sampler'):
        return
    elif _is_a(policy, 'metarl_tf.policies:MAMLPolicy'):
        with_policy |= {'inner_lr': 0.1, 'discount': 0.99, 'meta_batch_size': 20}
        if has_rate:
            with_policy['optimizer_args'] = {'learning_rate': 1e-3}
    elif _is_a(policy, 'metarl_tf.policies:VariBADPolicy'):
        actions = policy['arguments']['env_spec']['arguments']['action_space']
        bonus = {'policy_ent_coeff': 0.1 * _is_a(actions, 'metarl_tf.core.spaces:Discrete')}
        defaults['task_sampler'] = _VARIBAD_DEFAULTS | bonus
        defaults['entropy_method'] = {'policy_ent_coeff': 0.0}
    elif 'baseline' in state:  # RL2-PPO or RL2-TRPO.
        with_policy |= {'discount': 0.99, 'gae_lambda': 0.95}
        if has_rate:
            slower = {'learning_rate': 1.5e-3, 'n_minibatches': 2}
            with_policy['optimizer_args'] = _RL2_PPO_DEFAULTS['optimizer_args'] | slower
        brought = _with_changes_of(policy, _RL2_PPO_DEFAULTS if has_rate else _RL2_DEFAULTS)
        defaults = {'task_sampler': brought} | defaults
    given[FORMER_DEFAULTS] = defaults


def _with_changes_of(policy: Node, defaults: dict[str, Any]) -> dict[str, Any]:
    """Return RL2's former defaults with a stored policy's `use_changes`, which hung on its env."""
    use_changes = policy.get('arguments', {}).get('use_changes', False)
    return defaults | {'policy_args': defaults['policy_args'] | {'use_changes': use_changes}}


def with_former_defaults(
    given: dict[str, Any], defaults: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """Return an algorithm's arguments, with the defaults that each of them once brought along."""
    former: dict[str, Any] = {}
    for name, brought in defaults.items():
        if given.get(name) is not None:
            former |= brought
    if given.get('policy') is not None or given.get('inner_policy') is not None:
        former.pop('policy_args', None)
    most_whole = former.pop(_MOST_WHOLE_EPISODES, 0)
    arguments = former | given
    if given.get('window') is None and given.get('episodes_per_trial', 2) <= most_whole:
        arguments['window'] = 'trial'
    for name in ('policy_args', 'optimizer_args'):
        if name in former:
            arguments[name] = former[name] | dict(given.get(name) or {})
    if (given.get('optimizer_args') or {}).get('batch_size') and 'optimizer_args' in former:
        arguments['optimizer_args'].pop('n_minibatches', None)  # It takes that one's place.
    return arguments


def _keep_flags(entries: Node, codec: Codec) -> None:
    """A flag that was given as a word, even 'no', was on."""
    for node in nodes_in(entries):
        if node.get('$') == 'object' and node['class'].get('name', '').startswith('metarl_tf'):
            own = node['arguments']
            for arguments in (own, own.get('normalize_args') or {}):
                for name, value in arguments.items():
                    is_word = isinstance(value, str) and value.lower() in _FLAG_WORDS
                    if is_word and name not in ('name', 'critic_reward_key'):
                        arguments[name] = True


def _boxes_in(value: Any, dtype: str) -> list[Node]:
    boxes = (node for node in nodes_in(value) if _is_a(node, 'metarl_tf.core.spaces:Box'))
    return [box for box in boxes if box['arguments']['dtype'] == dtype]


def _change_boxes(boxes: list[Node], change: Callable[[Any], Any], codec: Codec) -> None:
    for node in boxes:
        space = codec.decode(node)
        if (changed := change(space)) is not space:
            node.update(codec.encode(changed))


def _is_a(node: Node, name: str) -> bool:
    return node.get('$') == 'object' and present_name(node['class'].get('name', '')) == name


_MIGRATIONS: tuple[tuple[int, Callable[[Node, Codec], None]], ...] = (
    (3, _drop_stored_actor),
    (3, _keep_vectors),
    (3, _keep_picture_axes),
    (3, _drop_unused_test_limit),
    (3, _keep_settings),
    (3, _keep_defaults_of_subclass),
    (3, _keep_flags),
)
"""In the order in which they run, each with the first format that does not need it."""


# In formats 1 and 2, some stacks of frames were vectors, and some pictures had other axes for their
# sides. A stored space is given a form that today's rules read in that way, so that networks keep
# their weights: such a stack becomes `int16`, and such a picture gains axes of length 1.

_STACKS_ARE_VECTORS = contextvars.ContextVar('stacks_are_vectors', default=False)


def was_a_vector(space: spaces.Space) -> bool:
    """Return whether one of today's pictures was read as a vector."""
    if not is_picture(space):
        return False
    axis = _earlier_height_axis(space.shape)
    return len(space.shape) > 4 or min(space.shape[axis : axis + 2]) < SMALLEST_SIDE


def as_vector(space: spaces.Space) -> spaces.Space:
    """Return a stack that was a vector as one that still is, and any other space as it is."""
    return spaces.Box(0, 255, space.shape, np.int16) if was_a_vector(space) else space


def stands_for_a_stack(space: spaces.Box) -> bool:
    """Return whether a Box is one that `as_vector` makes."""
    stack = spaces.Box(0, 255, space.shape, np.uint8)
    return space.dtype == np.int16 and space == as_vector(stack)


@contextlib.contextmanager
def stacks_as_vectors(on: bool = True) -> Iterator[None]:
    """Have the wrappers that are built or unpickled meanwhile read stacks as they did."""
    token = _STACKS_ARE_VECTORS.set(on)
    try:
        yield
    finally:
        _STACKS_ARE_VECTORS.reset(token)


def as_read(spec: EnvSpec) -> EnvSpec:
    """Return the spec that a wrapper is to work on: the same one, but for `stacks_as_vectors`."""
    leaves = spaces.leaves(spec.observation_space).values()
    if _STACKS_ARE_VECTORS.get() and any(map(was_a_vector, leaves)):
        return _with_leaves(spec, as_vector)
    return spec


def earlier_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a picture's shape. If its sides were other axes, axes of 1 now set those apart."""
    axis = _earlier_height_axis(shape)
    if axis == height_axis(shape):
        return shape
    return (*shape[:axis], 1, *shape[axis : axis + 2], 1, *shape[axis + 2 :])


def with_earlier_axes(space: spaces.Space) -> spaces.Space:
    """Return a picture in its `earlier_shape`, and any other space as it is."""
    if is_picture(space) and earlier_shape(space.shape) != space.shape:
        return spaces.Box(0, 255, earlier_shape(space.shape), np.uint8)
    return space


def earlier_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that build a network of that time."""
    found = dict(arguments)
    if isinstance(spec := found.get('env_spec'), EnvSpec):
        found['env_spec'] = _with_leaves(spec, as_vector)
        if found.get('trunk', 'pictures') == 'pictures':  # A user's trunk gets the true shape.
            found['env_spec'] = _with_leaves(found['env_spec'], with_earlier_axes)
    if 'pictures' in found:
        found['pictures'] = [(start, earlier_shape(shape)) for start, shape in found['pictures']]
    return found


def _with_leaves(spec: EnvSpec, change: Callable[[spaces.Space], spaces.Space]) -> EnvSpec:
    def changed(space: spaces.Space) -> spaces.Space:
        if isinstance(space, spaces.Dict):
            return spaces.Dict({key: changed(part) for key, part in space.spaces.items()})
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(map(changed, space.spaces))
        return change(space)

    return dataclasses.replace(spec, observation_space=changed(spec.observation_space))


def _earlier_height_axis(shape: tuple[int, ...]) -> int:
    return int(len(shape) == 4 or (len(shape) == 3 and shape[0] < min(shape[1:])))
