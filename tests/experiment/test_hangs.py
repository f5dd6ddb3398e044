"""An env that hangs fails its own run, and one that is only slow does not."""

import re
import time
from pathlib import Path

import pytest

from metarl_tf import compare
from metarl_tf.envs import PointEnv
from metarl_tf.envs.probing import Prober
from metarl_tf.experiment import hangs, sweep


def make_launcher():
    class Env(PointEnv):
        def step(self, action):
            while self.stuck:  # It is busy, and calls the library, but never returns.
                super().step(action)
                time.sleep(0.01)
            time.sleep(0.05)
            return super().step(action)

    def launcher(ctxt, stuck):
        env = Env(never_done=True)
        env.stuck = stuck
        time.sleep(0 if stuck else 3)  # As if it compiled.
        return len(Prober(env, 60).play(0).rewards)

    return launcher


@pytest.mark.slow
def test_a_sweep_fails_the_run_that_hangs_and_waits_for_the_slow_one():
    with pytest.warns(UserWarning, match='1 of 2 runs failed'):
        table = sweep(make_launcher(), {'stuck': [True, False]}, n_workers=2, timeout=2)
    assert list(table.status) == ['failed', 'finished']
    assert re.search(r'Env\.step in .* has not returned in 2 s', table.error[0])
    assert table.result[1] == 60
    assert not list(Path().rglob('*pulse'))


def test_a_run_that_falls_silent_hangs_but_a_suspended_one_does_not(monkeypatch):
    now = 0.0
    monkeypatch.setattr(hangs.time, 'monotonic', lambda: now)
    pulse = hangs.Pulse(Path(), timeout=40)

    def after(*gaps):
        nonlocal now
        for gap in gaps:
            now += gap
            found = pulse.hang()
        return found

    assert after(*[1] * 100) is None  # It has not started.
    Path(hangs._PULSE).write_text('7 ')
    assert after(1, 3600, *[1] * 30) is None
    assert 'has not returned in 40 s' in after(*[1] * 10)


@pytest.mark.parametrize('method', ['__init__', 'reset', 'step'])
def test_compare_gives_up_on_an_env_that_hangs_at_its_first_try(method, monkeypatch):
    def wait(*args, **kwargs):
        time.sleep(100)

    monkeypatch.setattr(hangs, 'LOOK_SECONDS', 0.1)
    stuck = type('Stuck', (PointEnv,), {method: wait})
    with pytest.raises(TimeoutError, match=r'wait in test_hangs\.py has not returned in 0\.5 s'):
        compare(stuck, methods=['blind'], steps=10, timeout=0.5)
    assert not Path('comparison').exists()
