"""Copies of an env that keep what was set on it."""

import copy
from typing import Any

import gymnasium

from metarl_tf.core.specs import layers
from metarl_tf.saving import pickling


def copy_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return a deep copy. Unlike Gymnasium's own, it keeps an `EzPickle` env's attributes."""
    memo: dict[int, Any] = {}
    tasks = (each for layer in layers(env) for each in vars(layer).get('task_envs', ()))
    for core in (each.unwrapped for each in (env, *tasks)):
        if id(core) not in memo and (recipe := pickling.reduce_env(core)):
            build, arguments, attributes = recipe[:3]
            memo[id(core)] = twin = build(*arguments)
            vars(twin).update(copy.deepcopy(attributes, memo))
    return copy.deepcopy(env, memo)


def pickle_env(env: gymnasium.Env) -> gymnasium.Env:
    """Return the copy that a worker or a restored run gets."""
    return pickling.loads(pickling.dumps(env))
