"""Imports that wait until they are used."""

import gc
import subprocess
import sys

from metarl_tf.core import imports

TRAINING = """
import sys
from metarl_tf.algos import RL2PPO
from metarl_tf import TFTrainer
print(sorted({'matplotlib.pyplot', 'scipy.signal', 'scipy.stats'} & set(sys.modules)))

import dowel.tensor_board_output, scipy.stats
print(dowel.tensor_board_output.plt.figure.__module__, scipy.stats.norm.cdf(0))
"""


def test_training_does_not_load_plotting_or_statistics_but_they_still_work():
    done = subprocess.run([sys.executable, '-c', TRAINING], capture_output=True, text=True)
    assert done.stdout.splitlines() == ['[]', 'matplotlib.pyplot 0.5'], done.stderr


def test_a_deferred_module_loads_at_first_use_even_within_the_block(tmp_path, monkeypatch):
    (tmp_path / 'slow_to_load.py').write_text('ANSWER = 42')
    monkeypatch.syspath_prepend(tmp_path)
    with imports.deferred('slow_to_load'):
        import slow_to_load

        assert 'ANSWER' not in vars(sys.modules['slow_to_load'])
        assert slow_to_load.ANSWER == 42
    assert vars(sys.modules.pop('slow_to_load'))['ANSWER'] == 42


def test_the_collector_is_left_as_it_was():
    with imports.no_garbage_collection():
        with imports.no_garbage_collection():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
