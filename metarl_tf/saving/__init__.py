"""How objects are described so that they can be stored and built again."""

from metarl_tf.saving.pickling import set_attributes
from metarl_tf.saving.state import Saveable, build
from metarl_tf.saving.state import get_state as get_state
from metarl_tf.saving.state import set_state as set_state
from metarl_tf.saving.state import trainable_variables as trainable_variables

# Stored pickles refer to these by name.
__all__ = ['Saveable', 'build', 'set_attributes']
