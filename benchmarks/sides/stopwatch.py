"""What every side is measured with: one clock, one rule for stopping, and one report."""

import ctypes
import gc
import importlib.metadata
import json
import platform
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.sides import judges

PACKAGES = [
    'garage',
    'gymnasium',
    'jax',
    'keras',
    'metarl_tf',
    'mujoco',
    'sb3_contrib',
    'sbx_rl',
    'stable_baselines3',
]
PACKAGES += ['tensorflow', 'tensorflow_cpu', 'torch']


class Stopwatch:
    """Its clock starts with the process, so imports and compiling count. Judging does not.

    Attributes:
        job: The fields of `benchmarks.versus.workloads.Workload`, its settings, `seed`, `threads`
            and `side`.
        new_agent: What a judge calls for the present policy. A side that learns sets it.
    """

    def __init__(self, text):
        self.job = SimpleNamespace(**json.loads(text))
        self.new_agent = None
        self._origin, self._laps, self._scores = self.job.started, [], []
        self._first_update = self._start_peak = self._start_size = None

    def score(self):
        """Judge the present policy. A side whose inputs no judge can make replaces this."""
        return judges.score(self.job, self.new_agent)

    def notice_updates(self, owner, method):
        """Take the first return of a method as the first update, and not the first epoch's end."""
        original = getattr(owner, method)

        def once(*args, **kwargs):
            setattr(owner, method, original)
            result = original(*args, **kwargs)
            self._first_update = time.time() - self._origin
            return result

        setattr(owner, method, once)

    def lap(self, steps):
        """Note that an epoch has ended, after so many env steps in all. Return whether to stop."""
        job, now = self.job, time.time() - self._origin
        self._laps.append([int(steps), round(now, 4)])
        if len(self._laps) == 1:
            self._first_update = self._first_update or now
            self._start_peak, self._start_size = peak_megabytes(), reset_peak()
        if job.kind == 'speed':
            over = len(self._laps) > 1 and now - self._laps[0][1] >= job.seconds
        else:
            over = now >= job.seconds if job.kind == 'target' else steps >= job.steps
            judged = self._scores[-1][0] if self._scores else 0
            if over or steps // job.judge_every > judged // job.judge_every:
                score = self.score()
                self._scores.append([int(steps), round(now, 2), round(score, 3)])
                over = over or (job.kind == 'target' and score >= job.target)
        self._origin = time.time() - now
        return over

    def report(self):
        (first_steps, first), (steps, last) = self._laps[0], self._laps[-1]
        return {
            'first_update': round(self._first_update, 2),
            'epochs': len(self._laps),
            'steps': steps,
            'seconds': round(last, 2),
            'steps_per_second': round((steps - first_steps) / (last - first or 1), 1),
            'peak_mb': round(max(self._start_peak, peak_megabytes())),
            'added_mb': round(peak_megabytes() - self._start_size),
            'scores': self._scores,
            'versions': _versions(),
        }


def main(algorithms):
    """Do the job of the command line with one of some functions, and write its report."""
    watch = Stopwatch(sys.argv[1])
    algorithms[watch.job.algo](watch.job, watch)
    Path('report.json').write_text(json.dumps(watch.report()))


def peak_megabytes():
    return int(Path('/proc/self/status').read_text().partition('VmHWM:')[2].split()[0]) / 1024


def reset_peak():
    """Give back the memory that compiling used, which would hide how an epoch's own grows."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path('/proc/self/clear_refs').write_text('5')
    return peak_megabytes()


def _versions():
    found = {
        (package.metadata['Name'] or '').lower().replace('-', '_'): package.version
        for package in importlib.metadata.distributions()
    }
    return {'python': platform.python_version(), **{n: found[n] for n in PACKAGES if n in found}}
