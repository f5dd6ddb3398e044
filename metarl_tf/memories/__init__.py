"""The layers that carry a policy's state from one step to the next."""

from metarl_tf.memories.choosing import check_memory
from metarl_tf.memories.memory import Memory
from metarl_tf.memories.recurrent import GRU, LSTM
from metarl_tf.memories.transformer import Transformer

__all__ = ['GRU', 'LSTM', 'Memory', 'Transformer', 'check_memory']
