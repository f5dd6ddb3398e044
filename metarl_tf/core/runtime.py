"""TensorFlow's settings for the whole process, and the compilation of updates."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import threadpoolctl

from metarl_tf.core import checks
from metarl_tf.core import compile_cache as cache

# A GPU's TF32 products keep ten bits, which loses finite differences and a ratio of exactly 1.
tf.config.experimental.enable_tensor_float_32_execution(False)
cache.choose()

_MOST_FOLDED = 128
"""A traced function holds a tensor of up to this many numbers as a constant."""


@dataclasses.dataclass
class _Process:
    has_chosen_threads: bool = False
    compiling_seconds: float = 0.0


_process = _Process()


@checks.with_flags
def configure(
    *,
    threads: int | None = None,
    device: str | None = None,
    eager: bool | None = None,
    tf32: bool | None = None,
    compile_cache: bool | str | os.PathLike[str] | None = None,
) -> None:
    """Choose how this process computes. An argument that is left out stays as it is.

    TensorFlow fixes its threads and devices at first use, so call this before building a model.

    Args:
        threads: CPU threads for TensorFlow and NumPy. By default, one for each core. A run repeats
            bit for bit only at the same count.
        device: 'cpu', 'gpu' or 'gpu:N'. By default, the first GPU if there is one.
        eager: Run updates uncompiled, so that a debugger can step through them. Very slow.
        tf32: Let a GPU round the inputs of products to ten bits, for speed. Off by default.
        compile_cache: Whether to keep compiled updates for later runs, or a folder for them. By
            default `METARL_TF_COMPILE_CACHE` says; and if it is not set, the user's cache folder.
    """
    if compile_cache is not None:
        cache.choose(compile_cache)
    try:
        if threads is not None:
            threads = checks.count('threads', threads, maximum=4096)
            if threads != settings()['threads']:
                tf.config.threading.set_intra_op_parallelism_threads(threads)
                tf.config.threading.set_inter_op_parallelism_threads(threads)
            threadpoolctl.threadpool_limits(threads)
            _process.has_chosen_threads = True
        if device is not None:
            tf.config.set_visible_devices(_gpus_of(device), 'GPU')
    except RuntimeError as error:
        raise RuntimeError(
            'TensorFlow has already started, so its threads and devices are fixed. '
            'Call configure() before building any model.'
        ) from error
    if eager is not None:
        tf.config.run_functions_eagerly(bool(eager))
    if tf32 is not None:
        tf.config.experimental.enable_tensor_float_32_execution(bool(tf32))


def settings() -> dict[str, Any]:
    """Return the threads, device, eager mode and precision in force."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count()
    gpus = tf.config.get_visible_devices('GPU')
    return {
        'threads': tf.config.threading.get_intra_op_parallelism_threads() or cores,
        'device': f'gpu:{gpus[0].name.rpartition(":")[2]}' if gpus else 'cpu',
        'eager': tf.config.functions_run_eagerly(),
        'tf32': tf.config.experimental.tensor_float_32_execution_enabled(),
    }


def prefer_threads(threads: int) -> None:
    """Go over to this many threads, unless `configure` has chosen, or TensorFlow has started."""
    if not _process.has_chosen_threads and threads != settings()['threads']:
        with contextlib.suppress(RuntimeError):
            configure(threads=threads)


def compiling_seconds() -> float:
    """Return the time that this process has spent in calls that had to trace or compile first."""
    return _process.compiling_seconds


def training_clock() -> float:
    """Return a clock's seconds. It stands still for compiling, whose time depends on the cache."""
    return time.perf_counter() - _process.compiling_seconds


@contextlib.contextmanager
def compiling(did_compile: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Add the time of a block to `compiling_seconds`, if it turns out to have compiled."""
    before, start = _process.compiling_seconds, time.perf_counter()
    yield
    if did_compile():  # This replaces what any blocks within it have added.
        _process.compiling_seconds = before + time.perf_counter() - start


class Compiled:
    """A `tf.function` whose calls count as `compiling` when they trace it."""

    def __init__(self, function: Callable[..., Any], xla: bool) -> None:
        # AutoGraph reads the source from disk each time, so editing a file would change a live run.
        self._function = tf.function(function, jit_compile=xla, autograph=False)
        # TensorFlow counts traces by the source, so it takes two algorithms for one that retraces.
        self._function._omit_frequent_tracing_warning = True
        self.get_concrete_function = self._function.get_concrete_function
        self.experimental_get_compiler_ir = self._function.experimental_get_compiler_ir
        self.experimental_get_tracing_count = self._function.experimental_get_tracing_count

    def __call__(self, *args: Any) -> Any:
        """Call the function."""
        n_traces = self.experimental_get_tracing_count()
        with compiling(lambda: self.experimental_get_tracing_count() > n_traces):
            return self._function(*args)


def compile_function(function: Callable[..., Any], xla: bool = True) -> Any:
    """Return `function` as a graph. Each new shape of its arguments compiles it again."""
    if xla:
        cache.load()
        function = cache.named_alike(function)
    return Compiled(function, xla)


def operand(number: Any) -> Any:
    """Return a setting as an input of the function that is being traced, and not as a constant.

    A run that differs only in such numbers then finds its program in the cache.
    """
    if not tf.inside_function():
        return number
    with tf.init_scope():
        copies = tf.constant(number, tf.float32, (_MOST_FOLDED + 1,))
    return tf.gather(copies, 0)


@contextlib.contextmanager
def explain_exhaustion(sizes: str) -> Iterator[None]:
    """Turn TensorFlow's failure to allocate into an error that names the sizes to lower."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError(
            f'An update does not fit in memory. Use narrower layers, or lower {sizes}.'
        ) from error


def read(variable: Any) -> np.ndarray:
    """Return a copy of a Keras variable's value, several times as fast as its `numpy` does."""
    value = variable.value
    return tf.raw_ops.ReadVariableOp(resource=value.handle, dtype=value.dtype).numpy()


def _gpus_of(device: str) -> list[Any]:
    kind, _, index = str(device).lower().partition(':')
    if device == 'cpu':
        return []
    if kind != 'gpu' or not (index or '0').isdigit():
        raise ValueError(f"device must be 'cpu', 'gpu' or 'gpu:N', but got {device!r}.")
    gpus = tf.config.list_physical_devices('GPU')
    if int(index or 0) >= len(gpus):
        raise ValueError(f"device is {device!r}, but TensorFlow sees {len(gpus)} GPUs. Use 'cpu'.")
    return [gpus[int(index or 0)]]
