"""Keras's Muon, set up for the small networks of a policy."""

import re
from typing import Any

import keras

_NARROWEST = 16
"""A kernel with fewer rows or columns is at a network's edge, where Adam serves better."""


@keras.saving.register_keras_serializable('metarl_tf')
class MuonAdam(keras.optimizers.Muon):
    """Muon (Jordan et al. 2024) for hidden kernels, and Adam for all other weights.

    Muon makes each step of a kernel about equally long in all of its directions. It takes every
    matrix with at least 16 rows and 16 columns, and only those decay. Its name, wherever an
    optimiser can be named, is 'muon_adam'.

    Args:
        learning_rate: Adam's rate, which scales Muon's steps too.
        rms_rate: The size of each entry of a Muon step, as a share of the rate.
        momentum: Muon's Nesterov momentum.
        weight_decay: Each step shrinks Muon's kernels by this times the rate.
        **kwargs: The other arguments of `keras.optimizers.Muon`.
    """

    exclude_layers: list[str]

    def __init__(
        self,
        learning_rate: Any = 6e-3,
        *,
        rms_rate: float = 0.5,
        momentum: float = 0.9,
        weight_decay: float | None = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate,
            rms_rate=rms_rate,
            momentum=momentum,
            weight_decay=weight_decay,
            **{'adam_weight_decay': None, 'exclude_embeddings': False} | kwargs,
        )

    def build(self, var_list: list[Any]) -> None:
        """Leave the narrow kernels to Adam, and make the slots."""
        narrow = [v for v in var_list if len(v.shape) == 2 and min(v.shape) < _NARROWEST]
        self.exclude_layers = [*self.exclude_layers, *(f'^{re.escape(v.path)}$' for v in narrow)]
        super().build(var_list)
