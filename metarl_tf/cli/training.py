"""The commands `train` and `resume`."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metarl_tf import TFTrainer, configure, set_seed, wrap_experiment
from metarl_tf.algos import RL2BC, RL2PPO, RL2SAC, RL2TRPO, NoveltyPPO, train_novel_policies
from metarl_tf.analysis.advice import advice_on
from metarl_tf.analysis.runs import read_runs
from metarl_tf.cli.logs import moved_trials, take_trials
from metarl_tf.cli.playing import Player, describe_result, train_parameters
from metarl_tf.comparison.folder import check_not_compared
from metarl_tf.core import checks
from metarl_tf.core.files import META_TEST, read_variant
from metarl_tf.experiment import Budget
from metarl_tf.recipes.building import Builder
from metarl_tf.recipes.cores import gains_from_workers
from metarl_tf.recipes.presets import is_a, method_class, preset_of, read_method
from metarl_tf.recipes.problem import EnvRecipe
from metarl_tf.recipes.syntax import merged, parse_settings
from metarl_tf.sampler import LocalSampler, MultiprocessingSampler, RaySampler

_N_NOVEL_POLICIES = 4
_EPISODES_AT_ONCE = {'n_envs', 'num_evaluation_episodes', 'num_tasks_sample'}
_OF_NETWORKS = re.compile(
    r'policy|normalize|memory|observe_reward|latent_dim|skills_num|reward_inputs|scale_context'
    r'|\w+_sizes|decode_\w+|use_\w+_in_context|use_information_bottleneck'
)
"""The keys of `--set` that shape a run's networks and wrappers."""

_POLICY_SHAPE = {'use_changes': False, 'readout': None, 'head_sizes': [64]}
"""The arguments of RL2's default policy that vary by method and release, as a run that does not
name them had them."""


def with_method_read(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a run's parameters with the settings in its ALGO moved to `set`, and any `label`."""
    label, algo, items = read_method(parameters['algo'])
    labelled = {} if label == parameters['algo'].strip() else {'label': label}
    return parameters | {'algo': algo, 'set': (*parameters['set'], *items)} | labelled


def starting_from(run: Path, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a new run's parameters, with the settings that shaped an old run's networks added."""
    old = train_parameters(run)
    cls = method_class(parameters['algo'])
    known = {'policy', 'normalize', 'memory', *checks.parameters(cls)}
    settings = parse_settings(old.get('set', ()))
    kept = {k: x for k, x in settings.items() if k in known and _OF_NETWORKS.fullmatch(k)}
    old_policy = read_variant(run).get('algo', {}).get('policy', {})
    if is_a(parameters['algo'], RL2PPO | RL2TRPO | RL2SAC | RL2BC):
        shape = {name: old_policy.get(name, usual) for name, usual in _POLICY_SHAPE.items()}
        kept['policy'] = kept.get('policy', {}) | shape
    if 'memory' in kept or 'memory' in kept.get('policy', {}):
        kept.pop('memory', None)
        kept.get('policy', {}).pop('memory', None)
        # The memory is taken as it was built, since a transformer's window was fitted to the old
        # run's trials. A user's own memory is left out, since naming it would import it.
        memory = old_policy.get('memory')
        is_given_again = 'memory' in parse_settings(parameters['set']).get('policy', {})
        if isinstance(memory, str) and ':' not in memory and not is_given_again:
            kept['memory'] = memory
    items = [f'{key}={value!r}' for key, value in kept.items()]
    reveal = parameters['reveal'] or bool(old.get('reveal'))
    return parameters | {'set': (*items, *parameters['set']), 'reveal': reveal, 'from': str(run)}


def train(
    parameters: dict[str, Any], out: Path | None, threads: int | None, where: dict[str, Any]
) -> None:
    """Start a run. Its `parameters` are kept in `variant.json`, for the other commands to read."""
    if out is not None:
        check_not_compared(out)
    name = parameters['algo']
    settings = merged(preset_of(name), parse_settings(parameters['set']))
    bare, trials = _sources(parameters, settings)
    length = _length_of(parameters) or settings['epochs']
    is_sequence = is_a(name, NoveltyPPO)
    n_policies = settings.pop('n_policies', _N_NOVEL_POLICIES) if is_sequence else None
    del settings['epochs']
    configure(threads=threads)
    set_seed(parameters['seed'])
    builder = Builder(name, bare, settings, length, trials=trials)
    algo = builder.algo()
    limit = algo.policy.env_spec.max_episode_length or 1
    for key in settings.keys() & _EPISODES_AT_ONCE:  # The sampler would see these only in mid-run.
        steps = (settings[key] or 0) * limit
        checks.count(f'{key} x max_episode_length', steps, 0, checks.MAX_BATCH_STEPS)

    may_probe = not (where or parameters.get('from') or trials)  # A robot gets no random actions.
    if may_probe and bare and gains_from_workers(bare, algo, length, builder.batch_size):
        print('The env takes most of the time, so it is sampled on every core. See --workers.')
        where = {'sampler_cls': MultiprocessingSampler}
    where = where | {'warm_start': parameters.get('from')}

    source = bare.name if bare else Path(parameters['trials']).stem
    words = parameters.get('label', name), source
    label = '_'.join(re.sub(r'[^\w.-]', '-', each.rpartition(':')[2]) for each in words)
    if parameters['reveal']:
        label += '_oracle'
    with _run_folder(out or Path('runs', label), use_existing=out is not None) as context:
        context = dataclasses.replace(context, parameters={'command': 'train', **parameters})
        if n_policies is None:
            with TFTrainer(context) as trainer:
                trainer.setup(algo, builder.env, **where)
                trainer.train(length, builder.batch_size)
            _finish(trainer)
            return
        for each in train_novel_policies(
            context,
            builder.env,
            lambda autoencoders: builder.algo(autoencoders=autoencoders),
            n_policies=n_policies,
            n_epochs=length,
            batch_size=builder.batch_size,
            **where,
        ):
            print(f'A policy is in {each.run_dir}')


def _sources(parameters: dict[str, Any], settings: dict[str, Any]) -> tuple[EnvRecipe | None, Any]:
    """Return the env and the logged trials, if any, and remove what they use from the settings."""
    name, path = parameters['algo'], parameters.get('trials')
    takes = checks.parameters(method_class(name)).get('trials')
    if path is not None and takes is None:
        raise ValueError(f'{name} does not learn from logs. For --trials, use rl2-bc or rl2-sac.')
    if path is None and takes is not None and takes.default is takes.empty:
        raise ValueError(f'{name} learns from logs, so give --trials PATH.')
    bare = None
    if parameters['env'] is not None:
        bare = EnvRecipe.take(parameters['env'], parameters['vary'], parameters['reveal'], settings)
    elif path is None or parameters['vary'] or parameters['reveal']:
        raise ValueError('Name an ENV. It may be left out only with --trials, and no --vary.')
    if path is None:
        return bare, None
    print(trials := take_trials(path, settings, bare))
    return bare, trials


@contextlib.contextmanager
def _run_folder(path: Path, use_existing: bool) -> Iterator[Any]:
    """Yield the context of a run. The folders that a refused run leaves empty are removed."""
    path = path.expanduser().absolute()
    existing = {each for each in (path, *path.parents) if each.exists()}
    context = wrap_experiment(lambda ctxt: ctxt, log_dir=path, use_existing_dir=use_existing)()
    try:
        yield context
    finally:
        with contextlib.suppress(OSError):
            for folder in (Path(context.snapshot_dir), *path.parents):
                if folder not in existing:
                    folder.rmdir()


def resume(
    run: Path,
    options: dict[str, Any],
    threads: int | None,
    where: dict[str, Any],
    trials: str | None,
) -> None:
    """Carry on with a run, up to the length in some `options`, or else its own."""
    length = _length_of(options)
    check_not_compared(run)
    if (run / 'policy_0').is_dir():
        raise ValueError(
            f'{run} holds several policies. Repeat its train command, with --out {run}.'
        )
    configure(threads=threads)
    with TFTrainer() as trainer:
        trainer.restore(run, trials=None if trials is None else moved_trials(run, trials), **where)
        trainer.resume(length)
    _finish(trainer)


def _length_of(options: dict[str, Any]) -> int | Budget | None:
    """Return what `--epochs`, `--steps` or `--minutes` asks for, if one of them was given."""
    epochs, steps, minutes = lengths = [options[k] for k in ('epochs', 'steps', 'minutes')]
    if lengths.count(None) < 2:
        raise ValueError('Give only one of --epochs, --steps and --minutes.')
    return epochs if steps is minutes is None else Budget(steps=steps, minutes=minutes)


def sampler_settings(workers: int | None, ray: str | None) -> dict[str, Any]:
    """Return the arguments of `setup` or `restore` that say where to sample."""
    if ray is not None:
        return {'sampler_cls': RaySampler, 'sampler_args': {'address': ray}, 'n_workers': workers}
    if workers:
        return {'sampler_cls': MultiprocessingSampler, 'n_workers': workers}
    return {} if workers is None else {'sampler_cls': LocalSampler}


def _n_local_workers(sampler: Any) -> int:
    """Return how many processes of this machine have sampled. Each had at least one slot."""
    if not isinstance(sampler, MultiprocessingSampler):
        return 1
    return min(sampler.n_workers or 1, len(sampler.trials))


def _finish(trainer: TFTrainer) -> None:
    """Evaluate the saved agent, and keep the result where the report finds it."""
    run = trainer.run_dir
    assert run is not None
    if train_parameters(run):
        n_workers = _n_local_workers(trainer.sampler)
        with Player(run) as player:
            result = player.evaluate_in_workers(n_workers) if n_workers > 1 else player.evaluate()
        print(describe_result(result))
        if player.on_test_tasks:
            result.save(run / META_TEST / f'epoch_{trainer.epochs_done:06}_agent.npz')
    if advice := advice_on('this run', read_runs(run)):
        print(advice)
    print(f'The run is in {run}')
