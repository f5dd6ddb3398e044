"""A folder is carried on with, and its results are handed back, only for the same run."""

import functools
import json
import sys
import types
from pathlib import Path

import gymnasium
import keras
import pytest

from metarl_tf import TFTrainer
from metarl_tf.algos import PPO, RL2PPO
from metarl_tf.analysis import load_runs
from metarl_tf.comparison.folder import claim
from metarl_tf.core.identity import differences
from metarl_tf.describing import Describer
from metarl_tf.envs import GymEnv, PointEnv, VaryAttributes
from metarl_tf.experiment import SetTaskSampler, SnapshotConfig, SnapshotError, sweep
from metarl_tf.policies import MLPPolicy
from tests.cli.test_compare import in_process  # noqa: F401
from tests.toys import progress, python

SCRIPT = """
from pathlib import Path
from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import Algorithm
from metarl_tf.envs import PointEnv
from metarl_tf.policies import MLPPolicy

BONUS, DATA, returns = 1.0, Path(__file__).parent / 'data', []


def unused():
    return 'a'


def pay(reward):
    return reward + BONUS * (DATA.name in {'data', 'b', 'c'})


class Paid(PointEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, pay(reward), *rest


class Idle(Algorithm):
    def __init__(self, policy, weight=0.5):
        self.policy = policy

    def train(self, trainer):
        for epoch in trainer.step_epochs():
            trainer.obtain_episodes(epoch)


@wrap_experiment(log_dir='run', resume=True)
def launcher(ctxt):
    set_seed(1)
    env, trainer = Paid(done_bonus=2.0, max_episode_length=3), TFTrainer(ctxt, show_progress=False)
    trainer.setup(Idle(MLPPolicy(env, hidden_sizes=())), env)
    returns.append(trainer.train(n_epochs=2, batch_size=3))
    return trainer.epochs_done
"""


@pytest.fixture
def script():
    """Return a function that loads the script, with some text replaced, and gives its launcher."""

    def load(*edits, folder='project'):
        text, module = SCRIPT, types.ModuleType('script')
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        module.__file__ = str(Path(folder, 'script.py').absolute())
        sys.modules['script'] = module
        exec(compile(text, module.__file__, 'exec'), vars(module))
        return module.launcher

    yield load
    del sys.modules['script']


LONGER = ('n_epochs=2', 'n_epochs=4')
RICHER = ('= 1.0,', '= 9.0,')
HARMLESS = [
    ('def pay(reward):\n', 'def pay(reward):\n    """Add the bonus."""\n    # A comment.\n\n'),
    ("return 'a'", "return 'b'"),
    ('pay(reward), *rest', '(\n pay(reward)\n), *rest'),
]


def test_a_run_goes_on_for_longer_after_harmless_edits_and_in_another_place(script):
    launcher = script()
    assert (launcher(), launcher()) == (2, 2)
    assert script(*HARMLESS, LONGER, folder='elsewhere')() == 4
    assert not Path('run/earlier').exists()


@pytest.mark.parametrize(
    ('edit', 'words', 'can_be_ignored'),
    [
        (RICHER, 'pay.BONUS was 1.0, not 9.0', True),
        (('reward + BONUS', 'reward - BONUS'), 'pay has been edited', True),
        (('done_bonus=2.0', 'done_bonus=3.0'), 'done_bonus was 2.0, not 3.0', True),
        (('weight=0.5', 'weight=0.1'), 'algo.weight was 0.5, not 0.1', False),
        (('batch_size=3', 'batch_size=6'), 'batch_size was 3, not 6', False),
        (('set_seed(1)', 'set_seed(2)'), 'seed was 1, not 2', False),
    ],
)
def test_another_run_is_refused_with_what_differs(script, edit, words, can_be_ignored):
    script()()
    launcher = script(edit, LONGER)
    with pytest.raises(SnapshotError, match=words) as refusal:
        launcher()
    assert len(progress('run')) == 2
    assert ('ignore_edits' in str(refusal.value)) == can_be_ignored
    if can_be_ignored:
        assert (launcher({'ignore_edits': True}), launcher()) == (4, 4)
    else:
        with pytest.raises(SnapshotError, match=words):
            launcher({'ignore_edits': True})


def reading(setup, expression, before=''):
    """Return the edits that have the script's reward read an expression."""
    return [
        ('def unused():', f'import argparse, dataclasses\n{setup}\ndef unused():'),
        ('reward + BONUS', f'reward + {expression} + BONUS'),
        ('    set_seed(1)', f'    set_seed(1); {before}'),
    ]


SLOTS = '@dataclasses.dataclass(slots=True)\nclass Config:\n    extra: int\nconfig = Config(777)'
SETTER = """
class Config:
    def __init__(self, extra): self.extra = extra
    def set(self, extra): self.extra = extra
config = Config(777)"""
CLASS_VALUE = 'class Config:\n    extra = 777\n    def set(self, extra): self.extra = extra'


@pytest.mark.parametrize(
    'edits',
    [
        reading("config = {'extra': 777}", "config['extra']", "config['seed'] = 1"),
        reading('class Config: pass\nconfig = Config(); config.extra = 777', 'config.extra'),
        reading("config = {'extra': 777}", "config['extra']", 'config.update(seed=1)'),
        reading("config = {'extra': 777}", "config['extra']", "info = {}; info['extra'] = 0"),
        reading('extras = [777]', 'extras[0]', 'extras.append(0)'),
        reading(SETTER, 'config.extra'),
        reading(CLASS_VALUE, 'Config.extra'),
        reading(SLOTS, 'config.extra'),
        reading('args = argparse.Namespace(other=777)', 'len(str(args))'),
        reading('args = argparse.Namespace(extra=777)', 'args.extra'),
        reading('args = argparse.Namespace(other=777)', 'sum(vars(args).values())'),
    ],
    ids=[
        'a dict that is written to',
        'an object',
        'a dict that is updated',
        'a key that another dict is given',
        'a list that grows',
        'an object with a setter',
        'a value of a class',
        'slots',
        'options that are passed on',
        'an option',
        'all options',
    ],
)
def test_a_change_to_any_kind_of_config_is_another_run(script, edits):
    script(*edits)()
    with pytest.raises(SnapshotError, match='was 777, not 8'):
        script(*edits, ('777', '8'))()


def test_an_option_that_the_run_never_reads_changes_nothing(script):
    edits = reading('args = argparse.Namespace(extra=1, verbose=False)', 'args.extra')
    script(*edits)()
    assert script(*edits, ('verbose=False', 'verbose=True'), LONGER)() == 4


def test_a_tally_changes_nothing_until_it_is_read(script):
    counting = [
        ('def pay(reward):', 'calls = 0\ndef pay(reward):\n    global calls; calls += 1'),
        ('(PointEnv):\n', '(PointEnv):\n    steps, seen = 0, []\n'),
        ('action):\n', 'action):\n        Paid.steps += 1; self.seen.append(action)\n'),
    ]
    launcher = script(*counting)
    assert (launcher(), launcher()) == (2, 2)
    launcher = script(*counting, ('reward + BONUS', 'reward + calls + BONUS'))
    launcher({'log_dir': 'other'})
    with pytest.raises(SnapshotError, match=r'pay\.calls was \d+, not'):
        launcher({'log_dir': 'other'})


def test_a_seed_that_is_written_in_an_env_is_part_of_its_code(script):
    def layout(seed):
        return 'def pay(reward):', f'def pay(reward):\n    seed = {seed}; reward += seed'

    script(layout(42))()
    with pytest.raises(SnapshotError, match='pay has been edited'):
        script(layout(43))()


@pytest.mark.usefixtures('in_process')
def test_a_sweep_refuses_a_launcher_that_sets_another_seed(script):
    sweep(script(), {}, log_dir='s', show_progress=False)
    with pytest.raises(ValueError, match='launcher has been edited'):
        sweep(script(('set_seed(1)', 'set_seed(2)')), {}, log_dir='s', show_progress=False)


def test_a_comparison_refuses_an_env_with_another_seed_of_its_own():
    def record(seed):
        return {'blind': {'code': {'Maze.reset': {'SEED': seed}}}}

    terms = {'env': 'Maze', 'test_vary': [], 'n_tests': 50}
    claim(Path('c'), terms, record(42), ignore_edits=False)
    Path('c/method=blind/seed=1/snapshots/epoch_000001').mkdir(parents=True)
    with pytest.raises(ValueError, match='SEED was 42, not 43'):
        claim(Path('c'), terms, record(43), ignore_edits=False)


def test_a_number_in_an_env_never_stands_for_the_length_of_the_run():
    def record(n):
        code = {'launcher': {'integers': [n]}, 'launcher.<locals>.<lambda>': {'size': n}}
        return {'n_epochs': n, 'code': code}

    (found,) = differences(record(2), record(4))
    assert found.key.endswith('size')


def test_an_argument_that_only_one_of_two_envs_was_given_differs():
    def record(**arguments):
        return Describer().describe({'envs': [gymnasium.make('FrozenLake-v1', **arguments)]})

    (found,) = differences(record(), record(is_slippery=False))
    assert found.key.endswith('is_slippery')


def test_a_run_that_failed_in_its_first_epoch_holds_its_folder_to_nothing(script):
    with pytest.raises(ZeroDivisionError):
        script(('reward + BONUS', 'reward + BONUS / 0'))()
    assert script()() == 2


def test_a_restored_run_is_still_its_scripts(script):
    script()()
    trainer = TFTrainer(show_progress=False)
    trainer.restore('run')
    trainer.resume(3)
    assert script()() == 3
    with pytest.raises(SnapshotError, match='BONUS'):
        script(RICHER)()


@pytest.mark.usefixtures('eager')
@pytest.mark.parametrize('has_record', [True, False])
def test_a_decay_may_grow_with_the_run_and_in_no_other_way(has_record):
    def train(n_epochs, decay_epochs):
        env, rates = PointEnv(max_episode_length=3), {'decay_epochs': decay_epochs}
        rates['max_optimization_epochs'] = 1
        trainer = TFTrainer(SnapshotConfig('run', resume=True), show_progress=False)
        trainer.setup(PPO(env, MLPPolicy(env, hidden_sizes=()), optimizer_args=rates), env)
        trainer.train(n_epochs, 3)

    train(1, 1)
    if not has_record:
        Path('run/variant.json').unlink()
    with pytest.raises(SnapshotError, match='decay_epochs was 1, not 3'):
        train(2, 3)
    train(2, 2)
    assert len(progress('run')) == 2


@pytest.mark.usefixtures('in_process')
def test_a_sweep_keeps_lengthens_or_refuses_a_finished_run(script):
    def results(launcher, **options):
        return sweep(launcher, {}, log_dir='s', show_progress=False, **options)['result'].tolist()

    assert results(script()) == [2]
    finished = Path('s/default/seed=1/result.json').stat().st_mtime_ns
    assert results(script(*HARMLESS)) == [2]
    assert Path('s/default/seed=1/result.json').stat().st_mtime_ns == finished
    assert results(script(LONGER)) == [4]
    with pytest.raises(ValueError, match=r'BONUS was 1\.0, not 9\.0'):
        results(script(LONGER, RICHER))
    assert results(script(LONGER, RICHER), ignore_edits=True) == [4]
    assert results(script(LONGER, RICHER)) == [4]
    assert not list(Path('s').rglob('earlier'))


@pytest.mark.usefixtures('in_process')
def test_a_sweep_of_a_plain_function_grows_but_does_not_change():
    def results(scale, xs, **options):
        launcher = functools.partial(lambda ctxt, x, scale: x * scale, scale=scale)
        return sweep(launcher, {'x': xs}, show_progress=False, **options)['result'].tolist()

    assert (results(1, [2]), results(1, [2, 3])) == ([2], [2, 3])
    with pytest.raises(ValueError, match='scale was 1, not 100'):
        results(100, [2])
    assert results(100, [2], ignore_edits=True) == results(100, [2]) == [2]


def test_a_report_groups_the_seeds_of_one_run_whatever_their_lengths(script):
    for seed, name, edits in ((1, 'a', []), (2, 'b', [LONGER]), (3, 'c', [RICHER])):
        script(('set_seed(1)', f'set_seed({seed})'), *edits)({'log_dir': f'runs/{name}'})
    assert set(load_runs('runs').group) == {'a, b', 'c'}
    assert load_runs('runs', ignore_edits=True).group.nunique() == 1


def test_code_is_described_alike_in_every_process(monkeypatch):
    Path('mine.py').write_text(
        'NAMES = {"a", "b", "c"}\ndef f(x, g=lambda: object()):\n return x in {"d", "e"} | NAMES'
    )
    command = 'import mine, metarl_tf.describing as d; d = d.Describer(); d.describe(mine.f)'
    printed = set()
    for hash_seed in '12':
        monkeypatch.setenv('PYTHONHASHSEED', hash_seed)
        printed.add(python('-c', f'{command}; print(d.code())').stdout)
    (text,) = printed
    assert "'NAMES': ['a', 'b', 'c']" in text


def test_code_is_followed_through_an_import_and_a_gymnasium_id(monkeypatch):
    monkeypatch.syspath_prepend('.')
    Path('far_envs.py').write_text(
        'import gymnasium\nSIZE = 3\nclass Far(gymnasium.Env):\n def reset(self): return SIZE\n'
        'gymnasium.register("Far-v0", "far_envs:Far")'
    )

    def launcher():
        import far_envs  # noqa: F401

        return GymEnv('Far-v0')

    describer = Describer()
    describer.describe(launcher)
    assert describer.code()['Far.reset']['SIZE'] == 3


def test_a_long_chain_of_functions_is_read_to_its_end():
    functions = {'__name__': '__main__'}
    exec('\n'.join(f'def f{i}(): return f{i + 1}()' for i in range(1000)), functions)
    describer = Describer()
    describer.describe(functions['f0'])
    assert 'f999' in describer.code()


@pytest.mark.parametrize(
    'build',
    [
        lambda x: PointEnv(goal=(x, 0)),
        lambda x: GymEnv('Pendulum-v1', g=x),
        lambda x: VaryAttributes(GymEnv('Pendulum-v1'), {'g': (x, 9)}),
        lambda x: SetTaskSampler(PointEnv).fixed([{'goal': (x, 0)}]),
        lambda x: SetTaskSampler(lambda: PointEnv(done_bonus=x)),
        lambda x: keras.Sequential([keras.layers.Dense(x)]),
        lambda x: keras.optimizers.schedules.PolynomialDecay(x, 10),
    ],
)
def test_objects_differ_by_their_arguments_and_not_by_their_use(build):
    def record(value):
        describer = Describer()
        return {'x': describer.describe(value), 'code': describer.code()}

    used = build(1)
    if hasattr(used, 'reset'):
        used.reset()
        used.step(used.action_space.sample())
    assert record(used) == record(build(1))
    assert any(differences(record(used), record(build(2))))


def test_settings_hold_a_subclasss_own_and_what_it_inherits():
    class Mine(RL2PPO):
        def __init__(self, weight=1.0, discount=0.8, **kwargs):
            super().__init__(discount=discount / 2, **kwargs)

    given = {'task_sampler': SetTaskSampler(PointEnv), 'memory': 'GRU(2)'}
    mine, parents = Mine(**given).settings, RL2PPO(discount=0.4, **given).settings
    assert json.loads(json.dumps(mine, allow_nan=False)) == mine
    own = {name: mine[name] for name in mine if mine[name] != parents.get(name)}
    assert own == {'weight': 1.0, 'own_discount': 0.8}
    assert mine['policy']['memory'] == 'GRU(units=2)'
