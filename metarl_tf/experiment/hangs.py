"""Telling an env that hangs from a run that is slow.

A run may spend any time on an epoch, or on compiling. So only single calls to an env are timed: a
thread looks at the run's stack once a second, to see if it is still in the same call. Unlike a
timer around each call, that adds nothing to a step, and it names the function that is stuck.
"""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType

LOOK_SECONDS = 1.0

_LEAST_SILENCE = 30.0
"""The seconds that a run may hold the GIL, however short its timeout. Imports hold it long."""

_PULSE = '.metarl_tf_pulse'
_CALLERS_OF_ENVS = (
    'metarl_tf.envs.',
    'metarl_tf.tasks.',
    'metarl_tf.sampler.env_pool',
    'metarl_tf.recipes.problem',
)
"""The modules that build, step and close envs. Nothing else that they call takes long."""


class EnvWatch:
    """Follows the calls to envs of the thread that has made it.

    Attributes:
        looks: How many looks have found that the thread has moved on.
        place: The function that the thread is stuck in, if the last two looks found the same call.
        seconds: How long that call has taken so far.
        longest: The most that `seconds` has been.
    """

    def __init__(self) -> None:
        self.looks = 0
        self.place = ''
        self.seconds = 0.0
        self.longest = 0.0
        self._thread = threading.get_ident()
        self._call: FrameType | None = None

    @contextlib.contextmanager
    def looking(self, after_each_look: Callable[[], None]) -> Iterator[None]:
        """Keep looking, from another thread, until the block ends."""
        over = threading.Event()

        def keep_looking() -> None:
            while not over.wait(LOOK_SECONDS):
                self._look()
                after_each_look()

        thread = threading.Thread(target=keep_looking, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _look(self) -> None:
        call = _call_to_env(sys._current_frames().get(self._thread))
        if call is not None and call is self._call:
            self.place = f'{call.f_code.co_qualname} in {Path(call.f_code.co_filename).name}'
            # Looks are counted and no clock is read, so that a suspended job does not seem to hang.
            self.seconds += LOOK_SECONDS
            self.longest = max(self.longest, self.seconds)
        else:
            self.looks += 1
            self._call = call
            self.place = ''
            self.seconds = 0.0


@contextlib.contextmanager
def beating(folder: Path) -> Iterator[None]:
    """In a run's process, keep changing a file for as long as no call to an env is stuck."""
    watch = EnvWatch()
    path = folder / _PULSE
    written = ''

    def beat() -> None:
        nonlocal written
        if (text := f'{watch.looks} {watch.place}') != written:
            with contextlib.suppress(OSError):  # The run itself reports a full disk.
                path.write_bytes(text.encode(errors='replace'))
                written = text

    beat()
    try:
        with watch.looking(beat):
            yield
    finally:
        path.unlink(missing_ok=True)


class Pulse:
    """Reads what `beating` writes, from another process.

    If an env hangs in C code that holds the GIL, the run's own watch stops too. The file then stays
    as it is, so that hang is found as well.
    """

    def __init__(self, folder: Path, timeout: float) -> None:
        self._path = folder / _PULSE
        self._timeout = timeout
        self._text = ''
        self._still_for = 0.0
        self._read_at = time.monotonic()
        self.clear()

    def clear(self) -> None:
        """Remove the file, while no process writes it."""
        with contextlib.suppress(OSError):
            self._path.unlink()

    def hang(self) -> str | None:
        """Describe the run's hang, if it has one. Call this every `LOOK_SECONDS`."""
        text = ''
        now = time.monotonic()
        with contextlib.suppress(OSError):  # The run has not started yet.
            text = self._path.read_bytes().decode(errors='replace')
        if text and text == self._text:
            # In any longer gap this process was suspended, and probably the run with it.
            self._still_for += min(now - self._read_at, 2 * LOOK_SECONDS)
        else:
            self._still_for = 0.0
        self._text = text
        self._read_at = now
        _, _, place = text.partition(' ')
        limit = self._timeout if place else max(self._timeout, _LEAST_SILENCE)
        return _describe(place, limit) if self._still_for >= limit else None


class _Interruption(BaseException):
    """Ends a call to an env. It is no `Exception`, since those are caught on the way up."""


@contextlib.contextmanager
def interrupting_hangs(timeout: float) -> Iterator[EnvWatch]:
    """In this process, raise `TimeoutError` if a call to an env takes so many seconds.

    That takes a signal, which only the main thread can get, and not on Windows.
    """
    watch = EnvWatch()
    main = threading.main_thread()

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise _Interruption(_describe(watch.place, timeout))

    def check() -> None:
        if watch.seconds >= timeout:
            watch.seconds = 0.0
            signal.pthread_kill(main.ident or 0, signal.SIGVTALRM)

    with contextlib.ExitStack() as stack:
        if sys.platform != 'win32' and threading.current_thread() is main:
            before = signal.signal(signal.SIGVTALRM, interrupt)
            stack.callback(signal.signal, signal.SIGVTALRM, before)
            stack.enter_context(watch.looking(check))
        else:
            stack.enter_context(watch.looking(lambda: None))
        try:
            yield watch
        except _Interruption as interruption:
            error = TimeoutError(*interruption.args)
            raise error.with_traceback(interruption.__traceback__) from None


def _call_to_env(frame: FrameType | None) -> FrameType | None:
    """Return the outermost frame of others' code that one of `_CALLERS_OF_ENVS` has called."""
    call = None
    while frame is not None and frame.f_back is not None:
        callee = str(frame.f_globals.get('__name__'))
        caller = str(frame.f_back.f_globals.get('__name__'))
        if caller.startswith(_CALLERS_OF_ENVS) and not callee.startswith('metarl_tf.'):
            call = frame
        frame = frame.f_back
    return call


def _describe(place: str, timeout: float) -> str:
    return (
        f'The env hangs: {place or "a call"} has not returned in {timeout:g} s. If it is slow and '
        'not stuck, raise timeout.'
    )
