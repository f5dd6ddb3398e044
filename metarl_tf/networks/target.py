"""A slowly moving copy of a model's weights."""

from typing import Any

import keras
import tensorflow as tf

from metarl_tf.core.runtime import operand
from metarl_tf.saving import trainable_variables


class Target:
    """Calls a model with weights that trail its own. It works for users' layers too."""

    saved = ('variables',)

    def __init__(self, model: Any) -> None:
        self._model = model
        self._copies: dict[int, Any] = {}
        self._pairs()

    @property
    def variables(self) -> list[Any]:
        """The trailing weights. A frozen weight has none, and is read from the model."""
        return [copy for _, copy in self._pairs()]

    def __call__(self, *inputs: Any) -> Any:
        """Call the model with the trailing weights."""
        with keras.StatelessScope(self._pairs()):
            return self._model(*inputs)

    def follow(self, tau: float) -> None:
        """Move the weights a share `tau` of the way to the model's."""
        share = operand(tau)
        for source, copy in self._pairs():
            copy.assign(copy + share * (source - copy))

    def _pairs(self) -> list[tuple[Any, Any]]:
        """Return each trainable weight with its copy. One that was frozen till now gets a copy."""
        sources = trainable_variables(self._model)
        old = self._copies
        with tf.init_scope():
            self._copies = {
                id(v): old[id(v)] if id(v) in old else keras.Variable(v.numpy(), trainable=False)
                for v in sources
            }
        return list(zip(sources, self._copies.values(), strict=True))
