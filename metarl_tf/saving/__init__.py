"""How objects are described so that they can be stored and built again."""

from metarl_tf.saving.pickling import set_attributes
from metarl_tf.saving.state import Saveable, build, get_state, set_state, trainable_variables

__all__ = ['Saveable', 'build', 'get_state', 'set_attributes', 'set_state', 'trainable_variables']
