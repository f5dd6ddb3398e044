"""The settings that `train` starts from, before `--set`, by the name of each method."""

from metarl_tf.recipes.presets import PRESETS

__all__ = ['PRESETS']
