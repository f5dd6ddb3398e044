"""Time garage's own `te_ppo_point` example. Runs in garage's environment, on Python 3.8.

Usage: garage_te_ppo.py EPOCHS
The last line of output is a JSON list of the seconds that each epoch took.
"""

import json
import runpy
import sys

import garage.trainer
from garage_rl2 import TimedTrainer


class ReportingTrainer(TimedTrainer):
    def train(self, *args, **kwargs):
        super().train(*args, **kwargs)
        print(json.dumps(self.seconds))


if __name__ == '__main__':
    garage.trainer.TFTrainer = ReportingTrainer
    sys.argv = ['te_ppo_point', '--n_epochs', sys.argv[1]]
    runpy.run_module('garage.examples.tf.te_ppo_point')
