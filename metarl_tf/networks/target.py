"""A slowly moving copy of a model's weights."""

from typing import Any

import keras

from metarl_tf.saving import trainable_variables


class Target:
    """Calls a model with weights that trail its own. It works for users' layers too."""

    saved = ('variables',)

    def __init__(self, model: Any) -> None:
        self._model, self._sources = model, trainable_variables(model)
        self.variables = [keras.Variable(v.numpy(), trainable=False) for v in self._sources]

    def __call__(self, *inputs: Any) -> Any:
        """Call the model with the trailing weights."""
        with keras.StatelessScope(list(zip(self._sources, self.variables, strict=True))):
            return self._model(*inputs)

    def follow(self, tau: float) -> None:
        """Move the weights a share `tau` of the way to the model's."""
        for variable, source in zip(self.variables, self._sources, strict=True):
            variable.assign(variable + tau * (source - variable))
