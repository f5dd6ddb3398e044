"""Training every method on one family with one budget, and testing all on the same tasks."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import pandas as pd

from metarl_tf import TFTrainer, seeding
from metarl_tf.algos import PEARL, RL2SAC, SAC
from metarl_tf.algos.shared.off_policy import MIN_BUFFER_SIZE
from metarl_tf.analysis.page import Restyle, counted
from metarl_tf.analysis.scores import OUTSIDE, check_out, write_comparison
from metarl_tf.comparison.folder import check_as_scored, claim
from metarl_tf.comparison.methods import fitting, read_methods, shared_settings, train_options
from metarl_tf.core import checks
from metarl_tf.core.engines import LocalEngine
from metarl_tf.core.files import META_TEST, check_folder
from metarl_tf.describing import Describer
from metarl_tf.envs.probing import Prober
from metarl_tf.envs.wrapper import find_attribute, spec_of
from metarl_tf.evaluation import MetaEvaluator, MetaTestResult
from metarl_tf.experiment import Budget, sweep
from metarl_tf.experiment.epoch import clear_table
from metarl_tf.experiment.grid import grid_points
from metarl_tf.experiment.hangs import interrupting_hangs
from metarl_tf.experiment.run_state import identify
from metarl_tf.experiment.snapshotter import StrPath, stored_snapshots
from metarl_tf.experiment.sweeps import check_table, stored_outcome
from metarl_tf.recipes.building import Builder
from metarl_tf.recipes.presets import is_a, method_class, name_of, preset_of
from metarl_tf.recipes.problem import EnvRecipe, held_out_tasks, require_tasks
from metarl_tf.recipes.syntax import check_commas, merged, parse_settings, varied_path
from metarl_tf.tasks import SetTaskSampler

MINUTES = 2.0
"""The budget of a run by default."""

_CHECKPOINTS = 6

_TEST_STEPS = 10_000
"""The number of test tasks is such that one episode on each takes about this many steps."""

_FEWEST_TESTS = 50
_MOST_TESTS = 1000

_FIRST_TIMEOUT = 120.0
"""The seconds that a call to the env may take by default, when the env is first tried."""

_LEAST_TIMEOUT = 30.0
"""The least that the default allows for such a call within a run."""

_MINUTES_TO_START_AND_TEST = 0.5


@dataclasses.dataclass(frozen=True)
class _Terms:
    """What all the runs of a comparison have in common."""

    env: str | Callable[..., gymnasium.Env]
    vary: list[str]
    test_vary: list[str]
    steps: int | None
    minutes: float | None
    n_tests: int

    @property
    def budget(self) -> Budget:
        """That of each run."""
        return Budget(steps=self.steps, minutes=self.minutes)

    def builder(self, options: dict[str, Any]) -> Builder:
        """Return the builder of a method, given its `train_options`."""
        settings = merged(preset_of(options['algo']), parse_settings(options['set']))
        del settings['epochs']
        usual: dict[str, Any] = {}
        if is_a(options['algo'], PEARL):  # Its trials are then as long as the other methods'.
            usual['episodes_per_trial'] = 2
        if is_a(options['algo'], RL2SAC):  # Short epochs end closer to the budget.
            usual['steps_per_epoch'] = 1
        if is_a(options['algo'], RL2SAC | SAC) and self.steps and self.steps < MIN_BUFFER_SIZE:
            usual['min_buffer_size'] = self.steps
        takes = checks.parameters(method_class(options['algo']))
        settings = {name: x for name, x in usual.items() if name in takes} | settings
        bare = EnvRecipe.take(self.env, self.vary, options['reveal'], settings)
        return Builder(options['algo'], bare, settings, self.budget, self.n_tests, meta_tests=False)

    def outside(self, recipe: EnvRecipe) -> EnvRecipe:
        """Return an env's recipe with the ranges of `test_vary`."""
        items = {varied_path(item): item for item in (*self.vary, *self.test_vary)}
        return recipe.but(vary=tuple(items.values()))


@checks.with_flags
def compare(
    env: str | Callable[..., gymnasium.Env],
    *,
    vary: Sequence[str] = (),
    settings: Sequence[str] = (),
    methods: Sequence[str] | Mapping[str, Any] | None = None,
    controllers: Mapping[str, Any] | None = None,
    seeds: Sequence[int] = (1, 2, 3),
    minutes: float | None = None,
    steps: int | None = None,
    test_vary: Sequence[str] = (),
    metrics: Sequence[str] = (),
    out: StrPath = 'comparison',
    n_workers: int | None = None,
    address: str | None = None,
    timeout: float | None = None,
    ignore_edits: bool = False,
    restyle: Restyle | None = None,
    show_progress: bool = True,
) -> pd.DataFrame:
    """Train and test several methods on a family of tasks, and write `index.html` and `scores.csv`.

    Called again, it keeps the runs that finished and resumes the others. It may then be given more
    methods or seeds. It refuses runs that had other settings, defaults or env code. A run that
    fails does not stop the rest.

    Args:
        env: A Gymnasium id, a built-in env's name, `module:Class`, or a function that builds one.
        vary: Items such as 'g=5:15', as for the command's `--vary`.
        settings: Items such as 'episodes_per_trial=4', as for `--set`. Each goes to the methods
            that take it, or, as in 'pearl.latent_dim=8', to one.
        methods: By default every meta-learner that fits, 'blind' and 'oracle'. A list has items
            such as 'rl2-ppo:transformer', 'short=rl2-ppo(discount=0.9)' and 'module:Class'. A dict
            maps labels to such text, to classes, or to functions of `task_sampler`.
        controllers: By a label, the class of each of your own controllers, a function that builds
            it, or 'module:Class'. They are tested on the same tasks and starts.
        seeds: Each method's.
        minutes: The budget of each run; 2 by default.
        steps: Or else its env steps.
        test_vary: Replaces or adds to items of `vary`, for a second test outside their ranges.
        metrics: More columns of `progress.csv` to plot.
        out: The folder for the page and the runs.
        n_workers: The runs at a time. By default, one for each core.
        address: A Ray cluster to run on, as for `sweep`.
        timeout: The seconds after which one call to the env, such as a step, is taken to hang, and
            its run fails. By default 30, a tenth of the run's minutes, or ten times the slowest
            call in a first try of the env, whichever is most.
        ignore_edits: Keep and resume the runs although the env or its code has changed, since the
            change makes no difference.
        restyle: As for `write_report`.
        show_progress: Say how long it will take, and print a line as each run ends.

    Returns:
        What `scores.csv` holds, with a row for each run that finished.
    """
    lists = {'vary': vary, 'settings': settings, 'test_vary': test_vary, 'metrics': metrics}
    for name, items in lists.items():
        if isinstance(items, str | dict) or not all(isinstance(item, str) for item in items):
            raise TypeError(f"{name} must be a list of text, such as ['g=5:15']; got {items!r}.")
    asked = read_methods(methods)
    check_commas([*vary, *test_vary])
    if steps is None and minutes is None:
        minutes = MINUTES
    budget = Budget(steps=steps, minutes=minutes)
    first_timeout = _FIRST_TIMEOUT if timeout is None else checks.positive('timeout', timeout)
    root = check_folder('out', out)
    check_out(root, metrics)
    check_table(root)

    bare = EnvRecipe.take(env, vary, False, parse_settings(shared_settings(settings, asked)))
    with interrupting_hangs(first_timeout) as watch, bare() as family:
        require_tasks(family, 'compare')
        find_attribute(family, 'set_task')(held_out_tasks(family, 1)[0])
        Prober(family, 5).play(0)  # An env that hangs or fails does so here, and not in each run.
        kept, notes = fitting(asked, family, settings, are_asked_for=methods is not None)
        options = train_options(kept, family, settings, budget.steps)
        chosen = [*options]
        filling = _TEST_STEPS // (spec_of(family).max_episode_length or _TEST_STEPS)
        n_tests = min(max(filling, _FEWEST_TESTS), _MOST_TESTS)
        terms = _Terms(env, [*vary], [*test_vary], budget.steps, budget.minutes, n_tests)
        theirs = _evaluator(bare, n_tests, n_tests).evaluate_controllers(controllers)

        points = grid_points({'method': chosen}, seeds)
        records = {}
        unseen = {}
        for method in chosen:
            with seeding.seeded_globals(0):  # So that the records are the same at every call.
                records[method], unseen[method] = _rehearse(terms, method, options[method])
        if not all(unseen.values()):
            notes.append('The family has few tasks, so training meets the test tasks too.')
        claim(root, Describer().describe(vars(terms)), records, ignore_edits)
        for name in points:
            check_as_scored(root / name, n_tests)
        left = [p['method'] for name, p in points.items() if not stored_outcome(root / name)]
        if show_progress:
            waiting = [options[method]['algo'] for method in left]
            at_once = n_workers or (None if address else LocalEngine(1).capacity)
            print(*notes, _forecast(family, budget, waiting, at_once), sep='\n', flush=True)

    def launcher(ctxt: Any, method: str, seed: int) -> None:
        _run(ctxt, terms, options[method] | {'seed': seed})

    if timeout is None:
        seconds = 60 * (budget.minutes or 0)
        timeout = max(_LEAST_TIMEOUT, seconds / 10, 10 * watch.longest)
    runs = sweep(
        launcher,
        {'method': chosen},
        seeds,
        log_dir=root,
        n_workers=n_workers,
        address=address,
        timeout=timeout,
        ignore_edits=True,  # `claim` has compared the runs already.
        show_progress=show_progress,
    )
    each = f'{steps:,} env steps' if steps else f'{budget.minutes:g} minutes'
    facts = [f'Each run trained for {each}, and was tested on the same {n_tests:,} tasks.', *notes]
    for flag, items in (('Varied', vary), ('Set', settings), ('Varied outside', test_vary)):
        if items:
            facts.append(f'{flag}: {", ".join(items)}.')
    tests = {label: result.arrays(with_steps=True) for label, result in theirs.items()}
    return write_comparison(root, bare.label, runs, facts, metrics, tests, restyle)


def _evaluator(recipe: EnvRecipe, n_tests: int, n_tasks: int) -> MetaEvaluator:
    """Return the evaluator on the first `n_tasks` of a comparison's `n_tests` tasks."""
    with recipe() as env:
        tasks = SetTaskSampler(recipe).fixed(held_out_tasks(env, n_tests)[:n_tasks])
    return MetaEvaluator(test_task_sampler=tasks, seed=0)


def _rehearse(terms: _Terms, method: str, options: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Set up one of a method's runs, so as to refuse what would fail in each.

    Returns:
        The record that its runs are known by, and whether its tests are unseen.
    """
    try:
        builder = terms.builder(options)
        with TFTrainer() as trainer:
            trainer.setup(builder.algo(), builder.env)
            trainer.algo.check_plan(1, builder.batch_size)
            identity = identify(trainer.algo, trainer.sampler)
        if terms.test_vary:
            with builder.env() as inside, terms.outside(builder.env)() as outside:
                if inside.observation_space != outside.observation_space:
                    raise ValueError(
                        '--test-vary adds a number to the tasks. Give it to --vary too.'
                    )
    except (TypeError, ValueError) as error:
        error.add_note(f'That is for {method}.')
        raise
    record = {'set': options['set'], 'batch_size': builder.batch_size, **identity}
    return record, builder.tests_are_unseen


def _forecast(env: gymnasium.Env, budget: Budget, algos: Sequence[Any], at_once: int | None) -> str:
    """Say how long some runs will take, `at_once` at a time."""
    if not algos:
        return 'Every run has finished already.'
    minutes = [budget.minutes or 0.0] * len(algos)
    if budget.steps:
        start = time.monotonic()
        played = len(Prober(env, 200).play(0, deadline=start + 1).rewards)
        stepping = (time.monotonic() - start) / played
        updating = (method_class(algo).preset.update_seconds for algo in algos)
        minutes = [budget.steps * (stepping + each) / 60 for each in updating]
    total = sum(minutes) + _MINUTES_TO_START_AND_TEST * len(algos)
    wall = math.ceil(max(total / (at_once or 1), max(minutes) + _MINUTES_TO_START_AND_TEST))
    runs = counted(len(algos), 'run')
    about = 'roughly' if budget.steps else 'about'
    if at_once is None:
        return f"{runs}: {about} {wall:,} minutes, divided among the cluster's cores."
    return f'{runs}, {min(at_once, len(algos))} at a time: {about} {counted(wall, "minute")}.'


def _run(ctxt: Any, terms: _Terms, options: dict[str, Any]) -> None:
    """Spend one run's budget, with a snapshot and a smaller test at each checkpoint on the way."""
    builder, budget = terms.builder(options), terms.budget
    # With these, the commands `evaluate` and `render` can build the run's env again.
    named = {'command': 'train', 'env': terms.env} if isinstance(terms.env, str) else {}
    parameters = options | named | {'algo': name_of(options['algo']), 'vary': terms.vary}
    ctxt = dataclasses.replace(ctxt, snapshot_mode='none', parameters=parameters)
    folder = Path(ctxt.snapshot_dir)
    passed = 0

    def test(recipe: EnvRecipe, n_tasks: int) -> MetaTestResult:
        result = _evaluator(recipe, terms.n_tests, n_tasks).evaluate(trainer.algo)
        clear_table()  # Its figures would go into the next epoch's row.
        return result

    def checkpoint(*_: Any) -> None:
        nonlocal passed
        reached = int(_CHECKPOINTS * budget.spent(trainer))
        if reached > passed:
            passed = reached
            test(builder.env, terms.n_tests // 4).save(f'{place()}.npz')
            trainer.save()

    def place() -> Path:
        return folder / META_TEST / f'epoch_{trainer.epochs_done:06}'

    with TFTrainer(ctxt, show_progress=False) as trainer:
        if stored_snapshots(folder, 'epoch'):
            trainer.restore(folder)
        else:
            trainer.setup(builder.algo(), builder.env)
        passed = int(_CHECKPOINTS * budget.spent(trainer))
        trainer.resume(budget, builder.batch_size, callbacks=[checkpoint])
        test(builder.env, terms.n_tests).save(f'{place()}_agent.npz', with_steps=True)
        if terms.test_vary:
            test(terms.outside(builder.env), terms.n_tests).save(folder / OUTSIDE)
