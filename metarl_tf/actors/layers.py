"""The arithmetic of the layers and the memories. `arrays` describes the form of the functions.

The Keras layer that each one belongs to makes its weights, and describes them. A function calls a
built-in part's `forward` directly, which saves time, and calls any other part as a layer.
Axes: B rows, N sequences, T time, O observation, W window, K heads.
"""

import math
from typing import Any

NORM_EPSILON = 1e-5

BIAS_GAIN = 8.0
"""An attention bias must move by several units to pick out a distance. Adam's steps are small."""

_SMALL_CHANGE = 0.03
"""`with_changes` is about linear in a change below this size, and logarithmic above it."""


def normalized(x: Any, xp: Any) -> Any:
    """Return the last axis with a mean of 0 and a variance of 1."""
    x = x - xp.mean(x, -1, keepdims=True)
    return x / xp.sqrt(xp.mean(x * x, -1, keepdims=True) + NORM_EPSILON)


def dense(w: Any, x: Any, xp: Any) -> Any:
    """Apply a `keras.layers.Dense` that a user's layer holds."""
    return xp.activations[w.activation](xp.matmul(x, w.kernel) + w.bias)


def mlp(w: Any, x: Any, xp: Any) -> Any:
    """Map [..., input_size] to [..., output_size]."""
    for i, kernel in enumerate(w.kernels):
        x = xp.matmul(x, kernel)
        if w.gains:
            x = normalized(x, xp) * w.gains[i]
        x = xp.activations[w.activation](x + w.biases[i])
    return x


def split_mlp(w: Any, x: Any, xp: Any) -> Any:
    """Apply each part to its own columns."""
    spans = zip(w.parts, w.edges, w.edges[1:], strict=False)
    return xp.concatenate([part.forward(x[..., a:b], xp) for part, a, b in spans], -1)


def encoder(w: Any, inputs: Any, xp: Any) -> Any:
    """Map [..., input_dim] to [..., output_dim]."""
    x = inputs if w.trunk is None else w.trunk(inputs)
    x = x if w.input_sizes is None else x / w.input_sizes
    return w.output_layer.forward(w.hidden.forward(x, xp), xp)


def trunk(w: Any, observations: Any, xp: Any) -> Any:
    """Apply a user's model to the first entries of [..., O], and pass the others around it."""
    encoded = w.model(xp.reshape(observations[..., : w.size], (-1, *w.shape)))
    shape = (*xp.shape(observations)[:-1], math.prod(encoded.shape[1:]))
    encoded = xp.reshape(xp.cast(encoded, 'float32'), shape)
    return xp.concatenate([encoded, observations[..., w.size :]], -1)


def body(w: Any, observations: Any, state: Any, xp: Any) -> tuple[Any, Any, Any]:
    """Return the features, the memory's output or None, and the next state. `state` may be None."""
    inputs = observations if w.trunk is None else w.trunk(observations)
    if w.use_changes:
        size = w.input_size + 1
        if state is None:
            last = xp.zeros((xp.shape(inputs)[0], size), 'float32')
        else:
            last, state = state[:, :size], state[:, size:]
        inputs, last = with_changes(inputs, last, w.effects, xp)
    encoded = w.encoder.forward(inputs, xp)
    if w.memory is None:
        return encoded, None, state
    remembered, state = w.memory(encoded, state)
    if w.use_changes:
        state = xp.concatenate([last, state], 1)
    if w.readout is not None:
        return w.readout(remembered, inputs), remembered, state
    features = xp.concatenate([remembered, encoded], -1) if w.skip else remembered
    return features, remembered, state


def product_readout(w: Any, memory: Any, inputs: Any, xp: Any) -> Any:
    """Return a layer over the memory's output and the inputs, beside products of the two."""
    mixed = w.mixed.forward(xp.concatenate([memory, inputs], -1), xp)
    products = w.gains.forward(memory, xp) * w.values.forward(inputs, xp)
    return xp.concatenate([mixed, products], -1)


def latent_encoder(w: Any, inputs: Any, xp: Any) -> Any:
    """Apply a product readout to the latent that ends the inputs, and to the entries before it."""
    return w.products.forward(inputs[..., -w.latent_dim :], inputs[..., : -w.latent_dim], xp)


def with_changes(inputs: Any, last: Any, effects: Any, xp: Any) -> tuple[Any, Any]:
    """Put after each input its change since the step before, on a scale that shows small ones.

    Args:
        inputs: One step, [B, O], or sequences, [N, T, O].
        last: [N, O + 1]: the step before the first and then a 1, or zeros if there was none.
        effects: None, to show all changes. Or [O], with a 1 for each of RL2's inputs that an action
            brings about. Only those are shown, and none where the end flag tells of a reset.
        xp: The array namespace.

    Returns:
        The inputs at twice their width, and the `last` of whatever step comes next.
    """
    is_step = len(inputs.shape) == 2
    marked = xp.concatenate([inputs, xp.ones_like(inputs[..., :1])], -1)
    before = last if is_step else xp.concatenate([last[:, None], marked[:, :-1]], 1)
    changes = (inputs - before[..., :-1]) * before[..., -1:]
    if effects is not None:
        is_reset = xp.maximum(xp.sign(inputs[..., -1:]), 0.0)  # The flag may be standardised.
        changes = changes * (1 - is_reset) * effects
    changes = xp.sign(changes) * xp.log(1 + xp.abs(changes) / _SMALL_CHANGE) / 2
    shape = (-1, *xp.shape(inputs)[1:-1], 2 * inputs.shape[-1])
    pairs = xp.reshape(xp.concatenate([inputs[..., None], changes[..., None]], -1), shape)
    return pairs, marked if is_step else marked[:, -1]


def gru(w: Any, inputs: Any, state: Any, xp: Any) -> tuple[Any, Any]:
    """Take a step, and return the outputs and the next state."""
    n = w.units
    input_bias, recurrent_bias = w.bias_rows(xp)
    x = xp.matmul(inputs, w.kernel) + input_bias
    h = xp.matmul(state, w.recurrent_kernel) + recurrent_bias
    gates = xp.sigmoid(x[:, : 2 * n] + h[:, : 2 * n])
    candidate = xp.tanh(x[:, 2 * n :] + gates[:, n:] * h[:, 2 * n :])
    state = candidate + gates[:, :n] * (state - candidate)
    return state, state


def gru_bias_rows(w: Any, xp: Any) -> tuple[Any, Any]:
    """Return the bias of the inputs and that of the state, each as one row."""
    return w.bias[:1], w.bias[1:]


def lstm(w: Any, inputs: Any, state: Any, xp: Any) -> tuple[Any, Any]:
    """Take a step, and return the outputs and the next state."""
    n = w.units
    x = xp.matmul(inputs, w.kernel) + w.bias + xp.matmul(state[:, :n], w.recurrent_kernel)
    gates = xp.sigmoid(x)
    cell = gates[:, n : 2 * n] * state[:, n:] + gates[:, :n] * xp.tanh(x[:, 2 * n : 3 * n])
    output = gates[:, 3 * n :] * xp.tanh(cell)
    return output, xp.concatenate([output, cell], 1)


def transformer(w: Any, inputs: Any, state: Any, xp: Any) -> tuple[Any, Any]:
    """Take a step from the cache, and return the outputs and the next state."""
    width = w.width
    embedded = w.embedding(inputs)  # One half is for this step, and the other for the next.
    x = embedded[:, :width] + state[:, -width:]
    flat_cache = state[:, :-width]
    cache = xp.reshape(flat_cache, (-1, w.window - 1, w.step_size))
    empty = xp.equal(cache[:, None, :, 0], 0)
    pair_size = (w.step_size - 1) // w.n_layers
    # The next state drops the oldest step, and gains a 1 and each layer's key and value.
    next_cache = [flat_cache[:, w.step_size :], xp.ones_like(x[:, :1])]
    for i, layer in enumerate(w.stack):
        past = cache[..., 1 + i * pair_size : 1 + (i + 1) * pair_size]
        x, pair = layer.forward(x, past, empty, xp)
        next_cache.append(pair)
    return normalized(x, xp), xp.concatenate([*next_cache, embedded[:, width:]], 1)


def attention_step(w: Any, x: Any, past: Any, empty: Any, xp: Any) -> tuple[Any, Any]:
    """Return a layer's outputs and this step's key and value, given the last W - 1 such pairs."""
    projected, width, size = w.projection(normalized(x, xp)), x.shape[1], past.shape[2] // 2
    queries = xp.reshape(projected[:, :width], (-1, width // size, size)) * size**-0.5
    pair = projected[:, None, width:]
    before = queries @ xp.swapaxes(past[..., :size], 1, 2)
    now = queries @ xp.swapaxes(pair[..., :size], 1, 2)
    scores = xp.concatenate([xp.where(empty, -math.inf, before), now], 2)
    scores = scores + BIAS_GAIN * w.biases[:, ::-1]
    # Each softmax has one more score, of zero, so that a head can read nothing.
    top = xp.max(scores, 2, keepdims=True, initial=0)
    weights = xp.exp(scores - top)
    read = weights[..., :-1] @ past[..., size:] + weights[..., -1:] * pair[..., size:]
    read = read / (xp.sum(weights, 2, keepdims=True) + xp.exp(-top))
    return after_attention(w, x, xp.reshape(read, (-1, width)), xp), pair[:, 0]


def after_attention(w: Any, x: Any, read: Any, xp: Any) -> Any:
    """Return a layer's outputs, given its inputs and what its heads have read."""
    x = x + w.merge(read)
    return x + w.last(w.hidden(normalized(x, xp)))
