"""One step of an agent as a SavedModel or a LiteRT file."""

import os
import re
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from metarl_tf.core import checks, spaces
from metarl_tf.core.run_files import check_folder
from metarl_tf.deploy.steps import ExploringStep, Step, flat_bounds
from metarl_tf.experiment.files import replace_synced

# Keras's name for the first and the old name of the second are understood too.
_FORMATS = {
    'saved_model': 'saved_model',
    'litert': 'litert',
    'savedmodel': 'saved_model',
    'tf_saved_model': 'saved_model',
    'tflite': 'litert',
}
_LITERT_SUFFIX = re.compile(r'\.(tflite|lite|litert)')
# Any other suffix is taken as part of a folder's name, as in `agent.v2`.
_OTHER_SUFFIX = re.compile(
    r'\.(ckpt|csv|engine|gguf|gz|h5|hdf5|js|json|keras|log|mlmodel|mlpackage|np[yz]|onnx|ort|pb'
    r'|pickle|pkl|pt[2eh]?|safetensors|tar|torchscript|trt|xml|zip)'
)


def export_step(
    path: str | os.PathLike[str], format: str | None, step: Step | ExploringStep
) -> None:
    """Write (observation, done, state, ...) -> (action, next_state, valid)."""
    path, suffix = Path(path).expanduser(), Path(path).suffix.lower()
    named = 'litert' if _LITERT_SUFFIX.fullmatch(suffix) else 'saved_model'
    format = named if format is None else _FORMATS[checks.choice('format', format, _FORMATS)]
    if _OTHER_SUFFIX.fullmatch(suffix) or named == 'litert' != format:
        raise ValueError(
            f'{path} has the suffix of another format. Name a folder for a SavedModel, or a '
            '.tflite file for LiteRT.'
        )
    if format == 'saved_model':
        check_folder("A SavedModel's path", path)
    archive = keras.export.ExportArchive()
    archive.track(step.policy)
    signature = [tf.TensorSpec(shape, tf.float32, name) for name, shape in step.shapes.items()]

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return _outputs(step, dict(zip(step.shapes, inputs, strict=True)))

    archive.add_endpoint('serving_default', serve, signature)
    if format == 'saved_model':
        archive.write_out(str(path), verbose=False)
        return
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        flatbuffer = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_synced(path, flatbuffer)


def _outputs(step: Step | ExploringStep, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return the `action`, or one for each part such as `action_arm`, `next_state` and `valid`.

    A call that is not `valid` leaves the state as it was, and its action is the nearest to zero.
    """
    action, next_state = step(inputs)
    read = [x for name, x in inputs.items() if name != 'reward' or step.needs_reward]
    numbers = tf.concat([tf.reshape(x, [-1]) for x in (*read, action, next_state)], 0)
    valid = tf.reduce_all(tf.abs(numbers) < np.inf)  # LiteRT has no `is_finite`.
    space = step.spec.action_space
    rest = np.clip(np.float32(0), *flat_bounds(space))
    return _by_name(space, tf.where(valid, action, rest)) | {
        'next_state': tf.where(valid, next_state, inputs['state']),
        'valid': valid,
    }


def _by_name(space: spaces.Space, action: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return each part of a flat action in its own shape, and discrete ones as integers."""
    leaves = spaces.leaves(space)
    names = [
        re.sub(r'\W', '_', f'action/{path}' if path else 'action', flags=re.A) for path in leaves
    ]
    if len(set(names)) < len(names):
        raise ValueError(f'The parts {list(leaves)} of the action do not make different names.')
    parts = tf.split(action, [leaf.flat_dim for leaf in leaves.values()])
    return dict(zip(names, map(_value, leaves.values(), parts), strict=True))


def _value(space: spaces.Space, flat: tf.Tensor) -> tf.Tensor:
    if isinstance(space, spaces.Box):
        return tf.reshape(flat, space.shape)
    if isinstance(space, spaces.MultiBinary):
        return tf.reshape(tf.cast(flat, tf.int64), space.shape)
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    choices = tf.stack([tf.argmax(code) for code in tf.split(flat, counts)])
    return tf.reshape(choices, space.shape) + np.asarray(space.start, np.int64)
