"""Activations by name, since a name can be saved and NumPy has each one too."""

from typing import Any

from metarl_tf.actors.arrays import ACTIVATIONS

_ALIASES = {'identity': 'linear', 'swish': 'silu'}


def activation_name(argument: str, activation: Any) -> str:
    """Return the name of None, a name, or a function such as `tf.nn.relu`."""
    name = 'linear' if activation is None else activation
    if str(getattr(activation, '__module__', '')).startswith(('tensorflow', 'keras')):
        name = getattr(activation, '__name__', activation)
    if isinstance(name, str) and _ALIASES.get(name, name) in ACTIVATIONS:
        return _ALIASES.get(name, name)
    raise ValueError(
        f'{argument} must be None or one of {", ".join(ACTIVATIONS)}, by name or as '
        f"TensorFlow's or Keras's function, but got {activation!r}. For any other, pass a Keras "
        'model of your own as trunk=.'
    )
