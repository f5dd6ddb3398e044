"""From a `memory=` argument to the layer that a network holds, and the check of a user's memory."""

import ast
import inspect
import re
from typing import Any

import numpy as np
import tensorflow as tf

from metarl_tf.core import checks
from metarl_tf.memories.adapters import UsersMemory
from metarl_tf.memories.memory import Memory
from metarl_tf.memories.recurrent import GRU, LSTM
from metarl_tf.memories.transformer import Transformer
from metarl_tf.networks.layer import check_forward, has_forward

BUILT_IN: dict[str, Any] = {'gru': GRU, 'lstm': LSTM, 'transformer': Transformer}

MOST_FITTED_WINDOW = 512

_ROWS = 3


def read_memory(memory: Any, steps: int | None = None) -> Any:
    """Return the memory that text such as 'lstm' or 'Transformer(window=32)' names.

    Anything but text is returned as it is. A transformer with no window of its own gets a window
    of `steps`, if that is given.
    """
    if not isinstance(memory, str):
        return memory
    name, args, kwargs = read_call(memory)
    cls = BUILT_IN[checks.choice('memory', name.lower(), BUILT_IN)]
    if len(args) > len(_sizes(cls)):
        raise ValueError(f'{cls.__name__} takes {", ".join(_sizes(cls))}, but got {memory!r}.')
    for key in kwargs:
        checks.choice(f'Each argument of {cls.__name__}', key, _sizes(cls))
    if cls is Transformer and steps and len(args) < len(_sizes(cls)):
        kwargs.setdefault('window', min(max(steps, 2), MOST_FITTED_WINDOW))
    return cls(*args, **kwargs)


def read_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Return the name and the arguments in 'name' or 'name(1, size=2)'. Nothing is run."""
    try:
        found: Any = re.fullmatch(r'\s*([\w.:]+)\s*(\(.*\))?\s*', text)
        call: Any = ast.parse(f'f{found[2] or "()"}', mode='eval').body
        keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        return found[1], [ast.literal_eval(each) for each in call.args], keywords
    except (TypeError, SyntaxError, ValueError, AttributeError):
        raise ValueError(
            f"memory must be written like 'lstm' or 'Transformer(window=32)', but got {text!r}."
        ) from None


def describe_memory(memory: Any) -> Any:
    """Invert `read_memory`. Text loads with no code run, and with no need of TensorFlow."""
    cls = type(memory)
    if cls not in BUILT_IN.values():
        return memory
    arguments = ', '.join(f'{name}={getattr(memory, name)}' for name in _sizes(cls))
    return f'{cls.__name__}({arguments})'


def another_like(memory: Memory) -> Any:
    """Return a `memory=` argument that builds a memory like this one, with weights of its own."""
    if type(memory) in BUILT_IN.values():
        return describe_memory(memory)
    layer = memory.layer if isinstance(memory, UsersMemory) else memory
    return type(layer).from_config(layer.get_config())


def build_memory(memory: Any, input_size: int) -> Memory:
    """Return a memory with its weights made, and with one flat state."""
    if type(memory) not in BUILT_IN.values():
        is_own_step = isinstance(memory, Memory) and has_forward(memory)
        if is_own_step and not isinstance(memory, tuple(BUILT_IN.values())):
            return _build_step(memory, input_size)
        return UsersMemory(input_size, memory)
    if not memory.built:
        memory.build((None, None, input_size))
    width = memory.get_build_config()['input_shape'][-1]
    if width != input_size:
        raise ValueError(
            f'This {type(memory).__name__} was built for {width} inputs, but is given '
            f'{input_size}. Make a new one for each policy.'
        )
    return memory


def check_memory(memory: Any, input_size: int = 64, n_steps: int = 20) -> None:
    """Refuse a memory that would train without an error, and yet not act as it was trained.

    Args:
        memory: As for `RecurrentPolicy`. If it is not built, this builds it.
        input_size: The width of its inputs. In a policy that is the last of `encoder_sizes`.
        n_steps: The length of the random sequences. Make them longer than any window that it has.

    Raises:
        ValueError: If it looks into the future or at other rows, gives other outputs a step at a
            time than on a whole sequence, or does not give the same outputs twice.
    """
    checks.count('n_steps', n_steps, 2, checks.MAX_OPEN_EPISODE)
    memory = read_memory(memory)
    layer = build_memory(memory, checks.count('input_size', input_size, maximum=2**16))
    rng = np.random.default_rng(0)
    inputs, others = rng.standard_normal((2, _ROWS, n_steps, input_size), np.float32)

    def in_pieces(inputs: np.ndarray, *cuts: int) -> np.ndarray:
        """Return the outputs of one call for each piece, when time is cut at these steps."""
        state = layer.initial_state(_ROWS)
        outputs = []
        for piece in np.split(inputs, cuts, 1):
            output, state = layer(tf.constant(piece), state)
            outputs.append(output)
        return np.concatenate(outputs, 1)

    def compare(outputs: np.ndarray, fault: str) -> None:
        expected = whole[: len(outputs), : outputs.shape[1]]
        wrong = ~np.isclose(outputs, expected, rtol=1e-3, atol=1e-4 * np.abs(whole).max())
        if wrong.any():
            step = wrong.any(axis=(0, 2)).argmax()
            raise ValueError(
                f'{type(memory).__name__} {fault} The outputs first differ at step {step + 1}, by '
                f'{np.abs(outputs - expected)[:, step].max():.2g}.'
            )

    whole = in_pieces(inputs)
    half = n_steps // 2
    if not np.isfinite(whole).all():
        raise ValueError(f'{type(memory).__name__} gives outputs that are not finite.')
    compare(in_pieces(inputs), 'does not repeat itself. All that it keeps must be in its state.')
    compare(
        in_pieces(np.concatenate([inputs[:1], others[1:]]))[:1],
        'mixes its rows, which are separate episodes.',
    )
    for known in (1, half, n_steps - 1):
        compare(
            in_pieces(np.concatenate([inputs[:, :known], others[:, known:]], 1))[:, :known],
            'looks into the future: an output changes with later inputs, or with padding.',
        )
    compare(
        in_pieces(inputs, *range(1, n_steps)),
        'steps differently from its sequence. Its state must hold all that later steps need.',
    )
    compare(in_pieces(inputs, half), 'does not carry on from the state that a sequence leaves.')


def _build_step(memory: Memory, input_size: int) -> Memory:
    """Build a user's memory that is written as `forward`, and check what one step gives."""
    name = type(memory).__name__
    state_size = checks.count(f'{name}.state_size', getattr(memory, 'state_size', None))
    output_size = checks.count(f'{name}.output_size', getattr(memory, 'output_size', None))
    if type(memory).initial_state is not Memory.initial_state:
        raise TypeError(
            f'{name} has forward, so its blank state is zeros. Leave out initial_state, and add '
            'any other start to the state within forward.'
        )
    outputs, state = memory(tf.zeros((2, 1, input_size)), memory.initial_state(2))
    if (outputs.shape, state.shape) != ((2, 1, output_size), (2, state_size)):
        raise ValueError(
            f'{name}.forward must return rows of its output_size and its state_size, which are '
            f'{output_size} and {state_size}, but gave {outputs[:, 0].shape} and {state.shape}.'
        )
    check_forward(memory, input_size, state_size, name=name)
    return memory


def _sizes(cls: type) -> list[str]:
    """Return the names of a built-in memory's own arguments."""
    return [name for name in inspect.signature(cls).parameters if name != 'kwargs']
