"""What a file may name when it is read as data. Nothing else is imported, built or called.

No class here imports, opens or runs what its arguments name. Users add their own by registering
them with Keras, or as `custom_objects`.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from metarl_tf.saving.names import is_ours

_LIBRARY = {
    'metarl_tf': 'EnvSpec InOutSpec',
    'metarl_tf.core.spaces': 'Box Dict Discrete MultiBinary MultiDiscrete Tuple',
    'metarl_tf.embeddings': 'GaussianMLPEmbedding MLPEncoder TrajectoryAutoencoder',
    'metarl_tf.policies': """
        CategoricalGRUPolicy CategoricalMLPPolicy ContextConditionedPolicy ContinuousMLPPolicy
        GaussianGRUPolicy GaussianMLPPolicy GaussianMLPTaskEmbeddingPolicy MAMLPolicy MLPPolicy
        Policy RecurrentPolicy SkillPolicy TanhGaussianMLPPolicy UniformRandomPolicy
        VariBADPolicy""",
    'metarl_tf.q_functions': 'ContinuousMLPQFunction RecurrentQFunction',
    'metarl_tf.transforms': 'AddOnehot DropOnehot Normalize NormalizeVectors RL2Inputs',
}
DATA_CLASSES = {f'{module}:{name}' for module in _LIBRARY for name in _LIBRARY[module].split()}
"""The library's classes that agents are made of, by their stored names."""

# The modules that define Keras's arithmetic. Left out are the layers that load a file: TFSMLayer,
# the wrappers of other frameworks, and the lookups, whose vocabulary may be a path.
_KERAS_MODULES = re.compile(
    r'keras\.src\.('
    r'(activations|constraints|dtype_policies|initializers|losses|metrics|ops|optimizers|quantizers'
    r'|regularizers)\..+|models\.(functional|sequential)'
    r'|layers\.(activations|attention|convolutional|core|merging|normalization|pooling'
    r'|regularization|reshaping|rnn|preprocessing\.image_preprocessing)\..+'
    r'|layers\.preprocessing\.(category_encoding|discretization|hashed_crossing|hashing'
    r'|mel_spectrogram|normalization|pipeline|rescaling|stft_spectrogram))'
)
_KERAS_VALUES = re.compile('__(bytes|ellipsis|keras_tensor|numpy|slice|tensor|tuple)__')


def unknown_to_keras(value: Any) -> Iterator[str]:
    """Yield each name in a value's Keras configs that is neither listed here nor registered."""
    if isinstance(value, Mapping):
        if 'class_name' in value and not _is_known(value):
            is_function = value['class_name'] == 'function'
            yield str(value.get('config') if is_function else value['class_name'])
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from unknown_to_keras(item)


def registered(name: str) -> Any:
    """Return the class or function of this name that the program has given Keras, or None."""
    import keras

    known = keras.saving.get_custom_objects()
    found = [known[key] for key in known if key.endswith(f'>{name}')]
    own = [each for each in found if not is_ours(each)]
    return keras.saving.get_registered_object(name) or (own[0] if len(own) == 1 else None)


def _is_known(config: Mapping[str, Any]) -> bool:
    """Look a config's target up as Keras will, but import nothing."""
    import keras

    kind = config['class_name']
    module = str(config.get('module'))
    name = config.get('config') if kind == 'function' else kind
    if isinstance(kind, str) and _KERAS_VALUES.fullmatch(kind):
        return True
    # Keras reads a config with no module in its legacy format, by other rules.
    if 'module' not in config or not isinstance(name, str):
        return False
    key = name if kind == 'function' else config.get('registered_name', kind)
    if kind not in ('__lambda__', '__typespec__') and keras.saving.get_registered_object(key):
        return True
    home = sys.modules.get(module) if module.partition('.')[0] == 'keras' else None
    target = vars(home).get(name) if home else None
    return bool(_KERAS_MODULES.fullmatch(getattr(target, '__module__', '')))
