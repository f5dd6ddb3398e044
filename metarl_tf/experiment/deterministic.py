"""The run seed, under garage's module name."""

from metarl_tf.seeding import get_seed, set_seed

__all__ = ['get_seed', 'set_seed']
