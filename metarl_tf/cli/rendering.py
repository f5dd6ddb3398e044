"""The command `render`."""

import atexit
import ctypes.util
import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from metarl_tf.core import checks, imports

SUFFIXES = ('.mp4', '.gif')
MAX_GIF_FRAMES = 1500
"""A GIF is built in memory."""

_MOST_FPS = 30


def use_no_screen() -> None:
    """Have MuJoCo and pygame draw in memory. This must come before they are imported."""
    os.environ.setdefault('SDL_VIDEODRIVER', 'dummy')
    os.environ.setdefault('SDL_AUDIODRIVER', 'dummy')
    os.environ.setdefault('PYGAME_HIDE_SUPPORT_PROMPT', '1')
    # Gymnasium frees its closed viewer once more as the interpreter exits, which fails noisily.
    atexit.register(setattr, sys, 'unraisablehook', lambda unraisable: None)
    has_screen = os.environ.get('DISPLAY') or os.environ.get('WAYLAND_DISPLAY')
    if sys.platform == 'linux' and not has_screen:
        # OSMesa needs no driver, so where it is installed it is the surer of the two.
        for backend, library in (('osmesa', 'OSMesa'), ('egl', 'EGL')):
            if ctypes.util.find_library(library):
                os.environ.setdefault('MUJOCO_GL', backend)


def render(
    run: Path, path: Path, task: int, n_episodes: int | None, seed: int, **choices: Any
) -> None:
    """Film one trial. `choices` are the arguments of `Player`."""
    checks.choice("The file's suffix", path.suffix.lower(), SUFFIXES)
    imageio = imports.require('render', 'render', module='imageio.v2')
    from metarl_tf.cli.playing import Player

    player = Player(run, **choices, render_mode='rgb_array')
    if player.agent.num_tasks:
        checks.count('--task', task, minimum=0, maximum=player.agent.num_tasks - 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{path.stem}.partial{path.suffix}')
    fps = player.env.metadata.get('render_fps') or _MOST_FPS
    stride = math.ceil(int(fps) / _MOST_FPS)
    is_gif = path.suffix.lower() == '.gif'
    if is_gif:
        options = {'duration': 1000 * stride / fps, 'loop': 0}
    else:
        options = {'fps': fps / stride, 'macro_block_size': 1}
    try:
        with player, imageio.get_writer(partial, **options) as writer:
            film = _Film(player.env, writer, stride, MAX_GIF_FRAMES if is_gif else sys.maxsize)
            returns = player.trial(task, player.tasks(task + 1)[task], n_episodes, seed, film)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    print(f'Wrote {path}. Returns: {", ".join(f"{each:.4g}" for each in returns)}')


class _Film:
    """Writes every so many frames of an env, each with the number of its episode."""

    def __init__(self, env: Any, writer: Any, stride: int, max_frames: int) -> None:
        self._env = env
        self._writer = writer
        self._stride = stride
        self._max_frames = max_frames
        self._steps = 0

    def __call__(self, episode: int) -> None:
        from PIL import Image, ImageDraw

        self._steps += 1
        if (self._steps - 1) % self._stride:
            return
        if self._steps > self._max_frames * self._stride:
            raise ValueError(
                f'A GIF holds at most {self._max_frames} frames. Write an .mp4 instead.'
            )
        frame = self._frame()
        height, width = (size - size % 2 for size in frame.shape[:2])  # H.264 needs even sizes.
        image = Image.fromarray(np.ascontiguousarray(frame[:height, :width, :3], np.uint8))
        label = {'font_size': max(height // 25, 8), 'stroke_width': 2, 'stroke_fill': 'white'}
        ImageDraw.Draw(image).text((8, 6), f'Episode {episode + 1}', 'black', **label)
        self._writer.append_data(np.asarray(image))

    def _frame(self) -> np.ndarray:
        try:
            frame = self._env.render()
        except Exception as error:
            if 'mujoco' not in sys.modules or not hasattr(self._env.unwrapped, 'model'):
                raise
            raise RuntimeError(
                f'MuJoCo cannot draw here ({error}). With no screen it needs OSMesa or EGL: on '
                'Debian or Ubuntu, `apt install libosmesa6`.'
            ) from error
        if np.ndim(frame) != 3:
            raise ValueError(f"The env's render must return an RGB array, but gave {frame!r:.60}.")
        return np.asarray(frame)
