import dataclasses
import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import page, results
from benchmarks.sides import judges, recipe, stopwatch, tasks
from benchmarks.sides.motors import Motors
from benchmarks.versus import environments, running, tables
from benchmarks.versus.workloads import WORKLOADS
from metarl_tf import check_env
from metarl_tf.actors import layers
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import MotorsEnv, PointEnv, RL2Env, normalize
from metarl_tf.experiment import SetTaskSampler
from metarl_tf.optimizers import muon


def job_of(name, **changes):
    return SimpleNamespace(**WORKLOADS[name].job | {'seed': 1} | changes)


@pytest.fixture
def executed(monkeypatch):
    """Stands in for the sides: ours takes 10 s to its target, and a peer 40."""
    keys = []

    def execute(run, python):
        keys.append(run.key)
        seconds = 10 if run.side == 'ours' else 40
        report = {'seconds': seconds, 'steps': 500, 'steps_per_second': 500 / seconds}
        return report | {'scores': [[500, seconds, -150]], 'versions': {'python': '3'}}

    monkeypatch.setattr(running, 'execute', execute)
    monkeypatch.setattr(running, 'python_of', lambda name, folder: Path(sys.executable))
    return keys


def test_the_page_is_that_of_the_stored_results():
    assert page.PAGE.read_text('utf-8') == page.render()


def test_a_second_start_does_only_what_is_left_or_has_failed(executed, monkeypatch):
    arguments = ['--only', 'pendulum', '--sides', 'ours', 'sb3', '--out', 'out']
    with monkeypatch.context() as patch:
        patch.setattr(running, 'python_of', environments.python_of)
        patch.setitem(environments.RECIPES, 'sb3', [])
        Path('taken').touch()
        assert not command.main([*arguments, '--seeds', '1', '--peers', 'taken'])
    assert '| Stable-Baselines3 | **failed** in 1 of 1' in Path('out/tables.md').read_text()

    assert not command.main([*arguments, '--seeds', '1', '2'])
    done = [(key.split(', ')[1], key[-1]) for key in executed]
    assert done == [('ours', '1'), ('sb3', '1'), ('ours', '2'), ('sb3', '2')]
    table = Path('out/tables.md').read_text()
    assert '| Stable-Baselines3 | 40 | 40, 40 | **4.0** |' in table
    assert '| SBX | not run |' in table
    assert Path('out/curves.png').stat().st_size


def test_results_of_other_settings_are_measured_again(executed):
    workload = WORKLOADS['pendulum']
    for each in (workload, workload, dataclasses.replace(workload, target=-100)):
        running.complete([running.Run('pendulum', each, 'ours', 1, 1)], Path('out'), Path())
    assert len(executed) == 2
    assert not tables.Results(WORKLOADS, results.load('versus', Path('out'))).records


def test_a_side_that_crashes_is_a_result(capsys):
    run = running.Run('pendulum', WORKLOADS['pendulum'], 'garage_tf', 1, 1)
    report = running.execute(run, Path(sys.executable))
    assert report == {'failed': "ModuleNotFoundError: No module named 'garage'"}


def test_an_error_of_several_lines_is_named_by_its_first():
    python = Path('python').absolute()
    python.write_text(f'#!{sys.executable}\nraise ValueError("A bad model.\\nLine 2.")\n')
    python.chmod(0o755)
    run = running.Run('pendulum', WORKLOADS['pendulum'], 'garage_tf', 1, 1)
    assert running.execute(run, python) == {'failed': 'ValueError: A bad model.'}


@pytest.mark.parametrize(
    ('seconds', 'score', 'cells'),
    [
        (5, -150, '5 | 5 | **0.50** (we lose)'),
        (301, -500, 'not reached | not reached (-500) | over 30.0'),
        (301, -150, 'not reached | not reached (-150) | over 30.0'),
    ],
)
def test_losses_and_capped_runs_are_shown(seconds, score, cells):
    def record(side, seconds, score):
        about = {'workload': 'pendulum', 'side': side, 'seed': 1, 'threads': 1, 'steps': 9000}
        figures = {'seconds': seconds, 'scores': [[9000, seconds, score]]}
        return about | figures | {'job': WORKLOADS['pendulum'].job}

    stored = {'a': record('ours', 10, -150), 'b': record('sbx', seconds, score)}
    assert f'| SBX | {cells} |' in tables.targets(tables.Results(WORKLOADS, stored))


def test_ten_times_the_work_is_compared_with_the_point():
    def record(name, rate, megabytes):
        about = {'workload': name, 'side': 'ours', 'seed': 1, 'threads': 2}
        return about | {'job': WORKLOADS[name].job, 'steps_per_second': rate, 'added_mb': megabytes}

    stored = {'a': record('rl2_ppo_point', 1100, 10), 'b': record('more_trials', 1000, 70)}
    table = tables.growth(tables.Results(WORKLOADS, stored))
    assert '| The trials | **11.0** | **7.0** |' in table
    assert "| A trial's length | not run |" in table


def test_an_error_stays_text_in_a_table():
    assert tables.text('a | <b>\n*c*') == r'a \| &lt;b&gt; \*c\*'


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['--env', 'CartPole-v1'], 'bounded Box'),
        (['--env', 'Nothing-v0'], "doesn't exist"),
        (['--steps', '5'], 'from 2,000'),
        (['--quick', '--publish'], 'standard workloads'),
        (['--quick', '--only', 'bandit'], 'does not have bandit'),
    ],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        command.parse(arguments)
    assert message in capsys.readouterr().err


def test_the_clock_stops_while_a_policy_is_judged(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    scores = iter([-900, -100])

    def score(job, new_agent):
        now.seconds += 100
        return next(scores)

    monkeypatch.setattr(stopwatch, 'time', SimpleNamespace(time=lambda: now.seconds))
    monkeypatch.setattr(stopwatch, 'reset_peak', lambda: 0)
    monkeypatch.setattr(judges, 'score', score)
    watch, stops = stopwatch.Stopwatch(json.dumps(vars(job_of('pendulum', started=-3)))), []
    for steps in (250, 500, 750, 1000):
        now.seconds += 1
        stops.append(watch.lap(steps))
    report = watch.report()
    assert stops == [False, False, False, True]
    assert report['scores'] == [[500, 5, -900], [1000, 7, -100]]
    assert (report['first_update'], report['steps_per_second']) == (4, 250)


def test_the_peers_trial_is_what_our_env_shows():
    theirs, ours = tasks.Trial(job_of('point')), RL2Env(normalize(PointEnv()))
    seen, over, episodes = theirs.reset()[0], False, 0
    ours.set_task({'goal': theirs.family.task})
    expected = ours.reset()[0]
    while not over:
        np.testing.assert_allclose(seen, expected, atol=1e-5)
        # The first episode runs out of time, and the second reaches the goal.
        action = episodes * np.clip(10 * (theirs.family.task - seen[:2]), -1, 1)
        seen, reward, over, _, _ = theirs.step(action)
        expected, paid, terminated, truncated, _ = ours.step(action)
        assert math.isclose(reward, paid, abs_tol=1e-5)
        if terminated or truncated:
            expected, episodes = ours.reset()[0], episodes + 1
    assert (episodes, terminated) == (2, True)


def test_the_plain_sides_recipe_is_our_default():
    algo = RL2PPO(task_sampler=SetTaskSampler(PointEnv))
    steps = algo.optimizer_args
    assert (algo.discount, algo.gae_lambda) == (recipe.DISCOUNT, recipe.GAE_LAMBDA)
    assert (algo.steps_per_update, algo.trials_at_once) == (recipe.STEPS_PER_UPDATE, recipe.TRIALS)
    assert (steps['max_optimization_epochs'], steps['n_minibatches'], steps['learning_rate']) == (
        recipe.PASSES,
        recipe.MINIBATCHES,
        recipe.RATE,
    )
    assert (algo.task_loss_weight, algo.bound_penalty, algo.early_entropy, algo.braking_kl) == (
        recipe.TASK_WEIGHT,
        recipe.BOUND_WEIGHT,
        recipe.ENTROPY,
        recipe.BRAKING_KL,
    )
    optimizer = muon.MuonAdam(recipe.RATE)
    assert recipe.RATE * optimizer.rms_rate == pytest.approx(recipe.MUON_RATE / 5)
    assert recipe.RATE * optimizer.weight_decay == recipe.MUON_RATE * recipe.MUON_DECAY
    assert optimizer.momentum == recipe.MOMENTUM
    assert algo.policy.arguments['init_std'] == recipe.STD
    assert (layers._SMALL_CHANGE, muon._NARROWEST) == (recipe.SMALL_CHANGE, recipe.NARROWEST)
    algo.optimizer.updates = 37
    assert algo.optimizer.planned_share == recipe.share_after(37)


def test_the_motors_of_a_race_are_ours():
    theirs, ours = Motors(), MotorsEnv()
    assert check_env(Motors) == []
    theirs.set_task(wiring := theirs.sample_tasks(1)[0])
    ours.set_task({'wiring': wiring})
    ours.position = theirs.reset(seed=0)[0]
    for action in np.random.default_rng(0).uniform(-1, 1, (5, 4)):
        assert theirs.step(action)[1] == pytest.approx(ours.step(action)[1], abs=1e-5)


def test_the_judges_know_a_good_agent_from_a_bad_one():
    goals = np.random.default_rng(judges.SEED).uniform(-2, 2, (500, 2))

    def homing(inputs):
        return 10 * (goals - inputs[:, :2]), np.zeros((500, 2))

    assert judges.score(job_of('point'), lambda n: homing) == 1
    assert judges.score(job_of('point'), lambda n: lambda x: homing(x)[::-1]) < 0.02

    def stay_while_it_pays(inputs):
        return None, (inputs[:, 1:6].argmax(1) + (inputs[:, 6] == 0)) % 5

    stubborn = judges.score(job_of('bandit'), lambda n: lambda x: (None, np.zeros(n, int)))
    assert abs(stubborn - 5) < 0.1
    assert judges.score(job_of('bandit'), lambda n: stay_while_it_pays) > 6
