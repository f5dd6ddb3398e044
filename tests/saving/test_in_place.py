"""With `resume=True`, the objects that a script has built again get their state back."""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import PointEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler, SnapshotConfig, SnapshotError
from metarl_tf.experiment.in_place import fill
from metarl_tf.sampler import TaskSampler


class Level:
    def __init__(self, reach=1.0):
        self.reach = reach


class Widening(TaskSampler):
    def __init__(self, level, lock=None):
        self.level, self.lock, self.family = level, lock, SetTaskSampler(PointEnv)

    def draw(self, n_tasks, seed, with_replacement=False):
        return self.family.fixed([{'goal': (self.level.reach, 0.0)}] * n_tasks).draw(n_tasks, seed)


class Reaching(PointEnv):
    reach = 1.0

    def sample_tasks(self, n):
        return [{'goal': (self.reach, 0.0)}] * n


class Idle(RL2PPO):
    """It samples, and makes no update."""

    def __init__(self, level=None, **kwargs):
        super().__init__(meta_batch_size=1, max_episode_length=1, memory='GRU(2)', **kwargs)
        self.goals = []

    def train_once(self, itr, episodes):
        self.goals.append(round(-float(episodes.raw_rewards[0])))


def run(n_epochs, level, **arguments):
    def widen(trainer, metrics):
        level.reach += 1
        trainer.save()

    set_seed(0)
    trainer = TFTrainer(SnapshotConfig('run', resume=True), show_progress=False)
    trainer.setup(algo := Idle(**arguments))
    trainer.train(n_epochs, callbacks=[widen])
    return algo.goals


@pytest.mark.filterwarnings('ignore:task_sampler cannot be pickled')
@pytest.mark.parametrize(
    ('new_level', 'new_sampler'),
    [
        (Level, Widening),
        (Level, lambda level: Widening(level, threading.Lock())),
        (Reaching, lambda family: SetTaskSampler(Reaching, env=family)),
    ],
    ids=['its own', 'one that cannot be pickled', "a family's"],
)
def test_a_curriculum_goes_on_and_the_scripts_callback_still_moves_it(new_level, new_sampler):
    goals = [run(n, level := new_level(), task_sampler=new_sampler(level)) for n in (2, 4)]
    assert goals == [[1, 2], [3, 4]]
    assert level.reach == 5


def test_so_do_the_test_tasks_and_any_other_argument():
    for n_epochs in (1, 2):
        level, tasks = Level(), SetTaskSampler(PointEnv)
        evaluator = MetaEvaluator(test_task_sampler=Widening(level), n_test_tasks=1)
        run(n_epochs, level, task_sampler=tasks, meta_evaluator=evaluator)
    assert level.reach == 3
    with pytest.raises(SnapshotError, match="was 'SetTaskSampler', not 'Widening'"):
        run(3, level, task_sampler=Widening(level))


def test_an_argument_of_a_subclass_gets_its_state():
    for n_epochs in (1, 2):
        set_seed(0)
        level, trainer = Level(), TFTrainer(SnapshotConfig('run', resume=True), show_progress=False)
        trainer.setup(Idle(level=level, task_sampler=SetTaskSampler(PointEnv)))
        trainer.train(n_epochs)
        level.reach += 1
        trainer.save()
    assert level.reach == 3


def test_parts_refer_to_each_other_as_the_stored_ones_did():
    def curriculum():
        made, easy, hard = Level(), Level(1), Level(2)
        parts = {'current': easy, 'easy': easy, 'hard': hard, 'all': [easy, hard], 'owner': made}
        vars(made).update(parts, odds=np.ones(2), count=itertools.count(), more=SimpleNamespace())
        return made

    live, stored = curriculum(), curriculum()
    levels, odds = live.all, live.odds
    stored.current, stored.hard.reach, stored.odds[0], stored.count = stored.hard, 7, 5, iter([9])
    fill(live, vars(stored), stored, shared=())
    assert (live.current.reach, live.easy.reach, next(live.count)) == (7, 1, 9)
    assert live.current is live.hard is levels[1]
    assert live.owner is live
    assert odds.tolist() == [5, 1]
