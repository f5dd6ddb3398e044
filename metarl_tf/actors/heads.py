"""The arithmetic of the heads. `arrays` describes the form of the functions.

A head has two functions: `forward` maps features to a distribution's parameters, and `choose` maps
the parameters and noise to actions. Zero noise chooses the mode.
"""

import math
from typing import Any

import numpy as np
import scipy  # It loads `special` at first use.

from metarl_tf.actors.arrays import NUMPY
from metarl_tf.core import spaces
from metarl_tf.core.trees import Tree

Parameters = dict[str, Any]


def actions_of(head: Any, parameters: Parameters, noise: np.ndarray) -> Tree:
    """Return what a frozen head chooses, in the shape of its space and not clipped."""
    chosen = head.choose(parameters, noise, NUMPY)
    if head.shape is None or chosen.ndim == 1 + len(head.shape):
        return chosen
    return chosen.reshape(-1, *head.shape)


def draw_noise(head: Any, rng: np.random.Generator, steps: int) -> np.ndarray:
    """Return [steps, noise_size]: standard normal where the head `is_normal`, and else Gumbel."""
    size = steps, head.noise_size
    if head.is_normal is True:
        return rng.standard_normal(size, np.float32)
    if head.is_normal is False:
        return rng.gumbel(size=size).astype(np.float32)
    normal = rng.standard_normal(size)  # A joint head needs both kinds, entry by entry.
    gumbel = -np.log(-scipy.special.log_ndtr(normal))
    return np.where(head.is_normal, normal, gumbel).astype(np.float32)


def gaussian(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to `mean` and `log_std`, each [..., A]."""
    hidden = w.hidden.forward(features, xp)
    mean = w.mean_layer.forward(hidden, xp)
    if w.std_layer is None:
        log_std = xp.zeros_like(mean) + w.constant_log_std(xp)
    else:
        log_std = _in_bounds(w, w.log_std + w.std_layer.forward(hidden, xp), xp)
    return {'mean': mean * w.scale + w.center, 'log_std': log_std}


def constant_log_std(w: Any, xp: Any) -> Any:
    """Return the `log_std` of a Gaussian whose deviation does not depend on its features."""
    return _in_bounds(w, w.log_std, xp)


def _in_bounds(w: Any, log_std: Any, xp: Any) -> Any:
    return xp.clip(log_std, *w.log_bounds) + w.log_scale


def choose_gaussian(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Any:
    """Return flat actions, given standard normal noise."""
    return parameters['mean'] + xp.exp(parameters['log_std']) * noise


def squashed(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to `mean` and `log_std`, each [..., A], from before the tanh."""
    return w.gaussian.forward(features, xp)


def choose_squashed(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Any:
    """Return flat actions, given standard normal noise."""
    return xp.tanh(choose_gaussian(w.gaussian, parameters, noise, xp)) * w.scale + w.center


def deterministic(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to `mean`, [..., A], in the env's units."""
    return {'mean': w.layer.forward(features, xp) * w.scale + w.center}


def choose_mean(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Any:
    """Return flat actions."""
    return parameters['mean']


def uniform(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to `mean`, [..., A]."""
    return {'mean': xp.zeros_like(features[..., :1]) + w.center}


def choose_uniform(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Any:
    """Return flat actions, given standard normal noise."""
    return parameters['mean'] + xp.where(w.finite, xp.erf(noise / math.sqrt(2)), noise) * w.scale


def categorical(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to `logits`, [..., A]."""
    return {'logits': w.logit_layer.forward(w.hidden.forward(features, xp), xp)}


def choose_category(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Any:
    """Return integers, given Gumbel noise."""
    return xp.argmax(parameters['logits'] + noise, -1) + w.start


def choices(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to `logits`, [..., K, M]: K choices, of at most M options each."""
    return {'logits': _by_choice(w, categorical(w, features, xp)['logits'], xp) + w.shifts}


def choose_each(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Any:
    """Return [..., K] integers, given Gumbel noise."""
    chosen = xp.argmax(parameters['logits'] + _by_choice(w, noise, xp), -1)
    return xp.cast(chosen + w.start, w.start.dtype)


def _by_choice(w: Any, values: Any, xp: Any) -> Any:
    return xp.reshape(values, (*xp.shape(values)[:-1], *w.shifts.shape))


def joint(w: Any, features: Any, xp: Any) -> Parameters:
    """Map [..., F] to each part's parameters, by its path."""
    hidden = w.hidden.forward(features, xp)
    return {path: part.forward(hidden, xp) for path, part in zip(w.paths, w.parts, strict=True)}


def choose_parts(w: Any, parameters: Parameters, noise: Any, xp: Any) -> Tree:
    """Return a dict or a tuple of actions, given each part's kind of noise."""
    spans = zip(w.paths, w.parts, w.edges, w.edges[1:], strict=False)
    parts = (actions_of(part, parameters[path], noise[:, a:b]) for path, part, a, b in spans)
    return spaces.from_leaves(w.space, parts)
