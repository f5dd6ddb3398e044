"""The contract of a memory.

Axes: B rows, N sequences, T time, I inputs, H state.
"""

from typing import Any

import keras
import tensorflow as tf

from metarl_tf.core.trees import Tree
from metarl_tf.networks.layer import TENSORS, Layer
from metarl_tf.ops.scan import scan


class Memory(Layer):
    """A Keras layer whose output at each step depends on its state and on the inputs so far.

    A subclass sets `output_size`, and takes one of two forms. `check_memory` tests either.

    - It sets `state_size`, and defines one step as `forward(self, inputs, state, xp)`, which maps
      [B, I] and [B, H] to [B, output_size] and the next state. A blank state is zeros. It then
      acts in NumPy, as any `Layer` does.
    - It defines `initial_state` and `call`. Its state may then be any nest of tensors, and it acts
      through TensorFlow, which is slower.

    Attributes:
        output_size: The width of its output.
        state_size: H, in the first form.
    """

    output_size: int
    state_size: int

    def initial_state(self, n: Any) -> Tree:
        """Return the blank state: tensors of a fixed shape after a first axis of n, in any nest."""
        if not hasattr(self, 'state_size'):
            raise self._incomplete()
        return tf.zeros((n, self.state_size))

    def call(self, inputs: tf.Tensor, state: Tree = None) -> tuple[tf.Tensor, Tree]:
        """Map [N, T, I] inputs to [N, T, output_size] and the last state. T is 1 when acting."""
        if type(self).forward is Layer.forward:
            raise self._incomplete()
        if inputs.shape[1] != 1:
            return self._sequences(inputs, state)
        outputs, state = self.forward(inputs[:, 0], self._or_blank(state, inputs), TENSORS)
        return outputs[:, None], state

    def _sequences(self, inputs: tf.Tensor, state: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Do as `call` does, by a loop over `forward`. The built-in memories have faster ways."""
        variables = self.weights
        state = self._or_blank(state, inputs)

        def step(state: tf.Tensor, inputs: tf.Tensor, weights: Any) -> tuple[Any, ...]:
            with keras.StatelessScope(zip(variables, weights, strict=True)):
                outputs, state = self.forward(inputs, state, TENSORS)
            return state, outputs, ()

        weights = tuple(map(tf.convert_to_tensor, variables))
        like = tf.zeros_like(state[None, :, :1]) + tf.zeros(self.output_size), ()
        states, outputs, _ = scan(step, state, tf.transpose(inputs, [1, 0, 2]), weights, like)
        return tf.transpose(outputs, [1, 0, 2]), states[-1]

    def _or_blank(self, state: tf.Tensor | None, inputs: tf.Tensor) -> tf.Tensor:
        return self.initial_state(keras.ops.shape(inputs)[0]) if state is None else state

    def _incomplete(self) -> NotImplementedError:
        return NotImplementedError(
            f'{type(self).__name__} must define state_size and forward(inputs, state, xp), or else '
            'initial_state(n) and call(inputs, state).'
        )
