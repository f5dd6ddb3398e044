"""What the command shows when something goes wrong: one line, and no traceback."""

import contextlib
import importlib
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

import metarl_tf


def one_line(error: BaseException) -> str:
    """Describe an exception. If the user's own code raised it, say where."""
    parts = [str(error) or type(error).__name__, *getattr(error, '__notes__', ())]
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (*sysconfig.get_paths().values(), str(Path(metarl_tf.__file__).parent), '<')
    installed = tuple(path for path in libraries if path != sysconfig.get_path('data'))
    users_frames = [frame for frame in frames if not frame.filename.startswith(installed)]
    if users_frames:
        place = f'{Path(users_frames[-1].filename).name}, line {users_frames[-1].lineno}'
        parts.insert(0, f'{type(error).__name__} in {place}:')
    return ' '.join(' '.join(parts).split())


def format_warning(message: Any, *_: Any, **__: Any) -> str:
    """Stand in for `warnings.formatwarning`."""
    return f'warning: {" ".join(str(message).split())}\n'


def import_tensorflow_quietly() -> None:
    """Import TensorFlow without the banners that its C++ writes before its logging is set up."""
    sys.stderr.flush()
    with contextlib.ExitStack() as stack:
        kept = os.dup(2)
        stack.callback(os.close, kept)
        stack.callback(os.dup2, kept, 2)
        os.dup2(stack.enter_context(Path(os.devnull).open('w')).fileno(), 2)
        importlib.import_module('tensorflow')
