"""Initial weights that follow the run seed."""

from typing import Any

import keras

from metarl_tf import seeding


def fresh(initializer: Any) -> Any:
    """Return a copy of a Keras initialiser, or of the one so named, with a seed of its own.

    An initialiser that is used twice would otherwise give the same numbers twice.
    """
    initializer = keras.initializers.get(initializer)
    config = initializer.get_config() if hasattr(initializer, 'get_config') else {}
    if 'seed' not in config:
        return initializer
    seed = seeding.derive(seeding.next_seed('weights'), 'initializer', config['seed'] or 0)
    return type(initializer).from_config(config | {'seed': seed % 2**31})


def small() -> Any:
    """Return the initialiser of a policy's last layer, which starts it near the uniform choice."""
    return keras.initializers.VarianceScaling(1e-4)
