"""The commands and their options. Each imports what it needs, since that takes seconds."""

import contextlib
import dataclasses
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from metarl_tf import __version__
from metarl_tf.cli import terminal

DEBUG = 'METARL_TF_DEBUG'

_FLAGS = {
    'minutes': '--minutes',
    'n_epochs': '--epochs',
    'n_workers': '--workers',
    'threads': '--threads',
}
_READERS = ('evaluate', 'render', 'export', 'report', 'record', 'aggregate')
_COUNT = click.IntRange(min=1)
_NUMBER = click.IntRange(0, 2**32 - 1)
_PATH = click.Path(path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _set(help: str) -> Any:
    return click.option('--set', 'settings', multiple=True, metavar='KEY=VALUE', help=help)


def _length(help: str) -> Any:
    return _options(
        click.option('--epochs', type=_COUNT, help=help),
        click.option('--steps', type=_COUNT, help='Or else the env steps of training.'),
        click.option('--minutes', type=float, help='Or else its minutes, less those of compiling.'),
    )


def _variations(context: click.Context, option: click.Parameter, items: Sequence[str]) -> Any:
    if items:
        from metarl_tf.recipes.syntax import check_commas

        check_commas(items)
    return items


def _controllers(context: click.Context, option: click.Parameter, items: Sequence[str]) -> Any:
    """Return each controller's `module:Class` by its label, by default the class's name."""
    found = {}
    for item in items:
        label, _, name = (part.strip() for part in item.rpartition('='))
        label = label or name.rpartition(':')[2]
        if not re.fullmatch(r'[\w.]+:[\w.]+', name) or name.partition(':')[0].endswith('.py'):
            raise click.BadParameter(f'Expected LABEL=module:Class, with no .py, but got {item!r}.')
        if label in found:
            raise click.BadParameter(f'{label} is given twice. Give each a label of its own.')
        found[label] = name
    return found


_CONTROLLER = click.option(
    '--controller',
    'controllers',
    multiple=True,
    callback=_controllers,
    metavar='LABEL=MODULE:CLASS',
    help='Your own controller, with act(observation), to test on the same tasks and starts.',
)
_OLD_RUN = click.Path(exists=True, file_okay=False, path_type=Path)
_RUN = click.argument('run', type=_OLD_RUN)
_SET_ENV = _set("env.NAME for an argument of the env's constructor, or max_episode_length.")
_VARY = click.option(
    '--vary',
    multiple=True,
    callback=_variations,
    metavar='NAME=LOW:HIGH',
    help='Make tasks by varying an attribute of the env, an argument of its constructor as '
    'env.NAME, or action_delay, action_gain, observation_noise, observation_bias or push_force. '
    'NAME=A,B,C gives choices, *= gives factors, and LOW:HIGH:shared gives a whole array one draw. '
    'action_wiring=swapped+reversed+dead rewires the motors. METHOD() is called after each change.',
)
_EPOCH = click.option(
    '--epoch',
    default='last',
    callback=lambda context, option, text: int(text) if text.isdecimal() else text,
    help="The snapshot: 'last', 'best' or a number of epochs.",
)
_METRIC = click.option('--metric', multiple=True, help='A column of progress.csv to plot too.')
_IGNORE_EDITS = click.option(
    '--ignore-edits', is_flag=True, help='Edits to the env or to other code have changed no result.'
)
_WHERE = _options(
    click.option(
        '--workers',
        type=_NUMBER,
        help='Sample in this many processes; 0 for none. By default train uses every core '
        'if the env is slow, and resume as the run did.',
    ),
    click.option('--ray', metavar='ADDRESS', help="Sample on Ray: 'host:port', 'auto' or 'local'."),
)
_PLAY = _options(
    click.option('--env', help="In place of the run's own. Scripts and module:Class need it."),
    _VARY,
    _SET_ENV,
    click.option('--episodes', type=_COUNT, help='On each task. By default, as in training.'),
    click.option('--seed', type=_NUMBER, default=0, help='Seeds the start states and the noise.'),
    _EPOCH,
)


class _Command(click.Command):
    """Has the library's errors name an argument as the command line did."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (TypeError, ValueError) as error:
            from metarl_tf.core.checks import ArgumentError

            if isinstance(error, ArgumentError):
                items = context.params.get('settings', ())
                keys = [item.partition('=')[0].strip() for item in items]
                options = _FLAGS | {key.rpartition('.')[2]: f'--set {key}' for key in keys}
                error.name = ' '.join(options.get(word, word) for word in error.name.split(' '))
            raise


@click.group(context_settings={'help_option_names': ['-h', '--help'], 'max_content_width': 100})
@click.version_option(__version__)
@click.pass_context
def commands(context: click.Context) -> None:
    """Train, evaluate and compare meta-reinforcement learning agents.

    ENV is a Gymnasium id (Pendulum-v1), another package's (package:Env-v0), module:Class, or a
    built-in env (PointEnv). RUN is a run folder.
    To see the traceback of an error, set METARL_TF_DEBUG=1.

    resume runs code that RUN holds, so use it only on runs that you trust. The other commands read
    RUN as data.
    """
    # These commands import nothing from the working folder unasked: it may be a stranger's run.
    if context.invoked_subcommand not in _READERS:
        _allow_imports_from_here()


def _allow_imports_from_here() -> None:
    """Let module:Class name a module of the working folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _check_env_of(run: Path, options: dict[str, Any]) -> None:
    """Refuse a stored env that could run code. If the user names an env, let it be imported."""
    from metarl_tf.cli import playing, trust

    env, vary, settings = options['env'], options['vary'], options['settings']
    trust.check_stored_env(run, playing.train_parameters(run), env, vary, settings)
    if env is not None:
        _allow_imports_from_here()


commands.command_class = _Command


@commands.command(
    epilog='ALGO is rl2-ppo, rl2-trpo, rl2-sac, pearl, varibad, maml-ppo, maml-trpo, rl2-bc, '
    'te-ppo, ppo, trpo, novelty-ppo, td3, sac, diayn, or your own as module:Class. It may have a '
    "label and settings: 'short=rl2-ppo(discount=0.9)'."
)
@click.argument('algo', metavar='ALGO')
@click.argument('env', required=False)
@click.option(
    '--trials',
    metavar='PATH',
    help='Learn from a Minari data set, or from a CSV file whose columns --set trials.NAME names. '
    'rl2-bc is only tested on any ENV, and rl2-sac goes on to train there.',
)
@_VARY
@click.option('--reveal', is_flag=True, help='Show the agent its task, which makes the oracle.')
@_set('Change the preset: an argument of the algorithm, policy.NAME, env.NAME or normalize.NAME.')
@_length("By default, the preset's.")
@click.option('--seed', type=_NUMBER, default=1, show_default=True)
@click.option('--out', type=_FOLDER, help='The run folder. By default, a new one in runs/.')
@click.option('--from', 'start', type=_OLD_RUN, help='Start from the networks of this run.')
@click.option('--threads', type=_COUNT, help='For the updates. By default, one for each core.')
@_WHERE
def train(
    algo: str,
    env: str | None,
    trials: str | None,
    vary: Sequence[str],
    reveal: bool,
    settings: Sequence[str],
    seed: int,
    out: Path | None,
    start: Path | None,
    threads: int | None,
    workers: int | None,
    ray: str | None,
    **length: Any,
) -> None:
    """Train an agent on ENV, starting from the preset of ALGO."""
    terminal.import_tensorflow_quietly()
    from metarl_tf.cli import training

    parameters = {
        'algo': algo,
        'env': env,
        'reveal': reveal,
        'seed': seed,
        'set': settings,
        'vary': vary,
        **length,
    }
    parameters = training.with_method_read(parameters)
    if trials is not None:
        parameters['trials'] = trials
    if start is not None:
        parameters = training.starting_from(start, parameters)
    training.train(parameters, out, threads, training.sampler_settings(workers, ray))


def _words(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> list[str]:
    """Return the items of an option that may be repeated, and may list them with commas."""
    from metarl_tf.recipes.syntax import split_commas

    return [word for text in texts for word in split_commas(text)]


def _seeds(context: click.Context, option: click.Parameter, text: str) -> Sequence[int]:
    if ',' not in text:
        return range(1, _COUNT(text, option, context) + 1)
    return [_NUMBER(word, option, context) for word in _words(context, option, [text])]


@commands.command()
@click.argument('env')
@_VARY
@_set('As for train, in each method that takes it. METHOD.KEY=VALUE is for one alone.')
@click.option(
    '--methods',
    multiple=True,
    callback=_words,
    metavar='A,B,C',
    help='By default every meta-learner that fits, blind and oracle. Each may have a label and '
    "settings, as in 'short=rl2-ppo(discount=0.9)', or be yours, as module:Class.",
)
@click.option(
    '--seeds', callback=_seeds, default='3', metavar='N|A,B,C', help='How many (3), or which.'
)
@click.option('--minutes', type=float, help='The budget of each run. By default, 2.')
@click.option('--steps', type=_COUNT, help='Or else its env steps.')
@click.option(
    '--timeout', type=float, help='The seconds after which one call to the env is taken to hang.'
)
@click.option(
    '--test-vary', multiple=True, metavar='NAME=LOW:HIGH', help='Test on these tasks too.'
)
@_CONTROLLER
@_METRIC
@_IGNORE_EDITS
@click.option(
    '--out', type=_FOLDER, default='comparison', show_default=True, help='The folder to write.'
)
@click.option('--workers', type=_COUNT, help='The runs at a time. By default, one for each core.')
@click.option('--ray', metavar='ADDRESS', help="Run on Ray: 'host:port', 'auto' or 'local'.")
def compare(
    methods: list[str],
    metric: Sequence[str],
    workers: int | None,
    ray: str | None,
    out: Path,
    **options: Any,
) -> int:
    """Find which method suits ENV, and whether it needs adapting at all.

    Repeat the command to resume it. The exit status is 1 if a run has failed.
    """
    terminal.import_tensorflow_quietly()
    import pandas as pd

    from metarl_tf.comparison import comparing

    scores = comparing.compare(
        methods=methods or None, metrics=metric, n_workers=workers, address=ray, out=out, **options
    )
    found = scores.attrs
    if found['ranking']:
        print(f'\n{pd.DataFrame(found["ranking"]).to_string(index=False)}\n')
    print(found['verdict'], *found['remarks'], f'Wrote {out / "index.html"}', sep='\n')
    return int(bool(found['failed']))


@commands.command()
@_RUN
@_length("The total to reach. By default, the run's own.")
@click.option('--threads', type=_COUNT, help="For the updates. By default, the run's own.")
@click.option('--trials', metavar='PATH', help='Where its logged trials have moved to.')
@_WHERE
def resume(
    run: Path,
    trials: str | None,
    threads: int | None,
    workers: int | None,
    ray: str | None,
    **length: Any,
) -> None:
    """Carry on with a run.

    This runs code from its folder, so use it only on a run that you trust.
    """
    terminal.import_tensorflow_quietly()
    from metarl_tf.cli import training

    training.resume(run, length, threads, training.sampler_settings(workers, ray), trials)


@commands.command()
@_RUN
@click.option('--tasks', type=_COUNT, default=50, show_default=True, help='How many trials.')
@_PLAY
@click.option('--json', 'as_json', is_flag=True, help='Print one JSON object.')
@click.option('--plot', type=_FILE, help='Draw return against each varied number, as this file.')
@_CONTROLLER
@click.option('--out', type=_FOLDER, help='Write a page, with plots against time, to this folder.')
def evaluate(
    run: Path,
    tasks: int,
    episodes: int | None,
    seed: int,
    as_json: bool,
    plot: Path | None,
    controllers: dict[str, str],
    out: Path | None,
    **choices: Any,
) -> None:
    """Print a run's return by episode, on unseen tasks."""
    terminal.import_tensorflow_quietly()
    from metarl_tf.cli import playing

    _check_env_of(run, choices)
    if controllers:
        _allow_imports_from_here()
    if out is not None:
        from metarl_tf.analysis.control import evaluation_outputs

        evaluation_outputs(out.expanduser())
    with contextlib.redirect_stdout(sys.stderr), playing.Player(run, **choices) as player:
        if plot is not None:
            player.check_plot(plot, tasks)
        result = player.evaluate(tasks, episodes, seed, controllers)
    print(playing.result_as_json(result) if as_json else playing.describe_result(result))
    if plot is not None:
        player.plot(result, plot)
    if out is not None:
        print(f'Wrote {result.report(out, run.resolve().name)}', file=sys.stderr)


@commands.command()
@_RUN
@click.argument('file', type=_FILE)
@click.option('--task', type=click.IntRange(0, 9999), default=0, help='Which test task, or skill.')
@_PLAY
def render(
    run: Path, file: Path, task: int, episodes: int | None, seed: int, **choices: Any
) -> None:
    """Film a run's agent on one task, as an .mp4 or .gif FILE."""
    from metarl_tf.cli import rendering

    rendering.use_no_screen()
    terminal.import_tensorflow_quietly()
    _check_env_of(run, choices)
    rendering.render(run, file, task, episodes, seed, **choices)


@commands.command()
@_RUN
@click.argument('path', type=_PATH)
@click.option('--task', type=_NUMBER, help='The task or skill, for an agent that must be told.')
@click.option(
    '--deterministic/--stochastic',
    default=None,
    help='Never have noise, or take it as an input. By default it explores as in evaluation.',
)
@_EPOCH
def export(
    run: Path, path: Path, task: int | None, deterministic: bool | None, epoch: int | str
) -> None:
    """Write a run's agent as a SavedModel, or as the .tflite or .onnx file that PATH names."""
    terminal.import_tensorflow_quietly()
    from metarl_tf import load_agent

    agent = load_agent(run, deterministic, epoch=epoch)
    if task is None and agent.num_tasks:
        raise ValueError(f'This agent has {agent.num_tasks} tasks or skills. Choose with --task.')
    agent.new_task(task)
    agent.export(path)
    print(f'Wrote {path}')
    if deterministic is None and not agent.deterministic:
        print(f'On each task it explores, with noise, until episode {agent.n_exploration_eps + 1}.')
    if agent.needs_reward:
        print(
            'It must be given the true reward at each step. Where that cannot be measured, train '
            'with --set observe_reward=false.'
        )


@commands.command()
@click.argument('actor')
@click.argument('path', type=_FOLDER)
@click.option('--env', help="In place of the run's own. A controller needs it.")
@_VARY
@_SET_ENV
@click.option('--tasks', 'n_trials', type=_COUNT, default=100, help='How many trials (100).')
@click.option('--episodes', 'episodes_per_trial', type=_COUNT, help='Those of each trial.')
@click.option(
    '--snapshots',
    type=click.Choice(['last', 'mixed', 'history']),
    default='last',
    help="A run's kept snapshots may share the trials (mixed), or each trial (history).",
)
@click.option('--noise', default=0.0, help="On a controller's actions, as a share of their range.")
@click.option('--seed', type=_NUMBER, default=0, help='Seeds the start states and the noise.')
def record(actor: str, path: Path, **options: Any) -> None:
    """Write the trials of ACTOR, a run or a controller's module:Class, as a Minari data set."""
    terminal.import_tensorflow_quietly()
    from metarl_tf.cli import logs

    if Path(actor).is_dir():
        _check_env_of(Path(actor), options)
    else:
        _allow_imports_from_here()
    print(f'Wrote {logs.record(actor, path, **options)} to {path}')


@commands.command()
@click.argument('runs', nargs=-1, required=True, type=_PATH)
@click.option('--out', type=_PATH, default='report', show_default=True, help='The folder to write.')
@_METRIC
@_IGNORE_EDITS
def report(runs: Sequence[Path], out: Path, metric: Sequence[str], ignore_edits: bool) -> None:
    """Compare RUNS in one HTML page, with its figures as PDF, SVG and PNG.

    Each is a run folder, a folder with runs beneath it, or a progress.csv.
    """
    from metarl_tf.analysis import write_report

    print(f'Wrote {write_report(runs, out, metrics=metric or None, ignore_edits=ignore_edits)}')


@commands.command()
@click.argument('comparisons', nargs=-1, required=True, type=_OLD_RUN)
@click.option(
    '--out', type=_FOLDER, default='aggregate', show_default=True, help='The folder to write.'
)
def aggregate(comparisons: Sequence[Path], out: Path) -> None:
    """Sum up the scores in COMPARISONS, the folders that compare wrote for several families."""
    from metarl_tf import analysis

    table = analysis.aggregate(comparisons, out).filter(regex='^(Method|IQM)')
    print(table.to_string(index=False, float_format='{:.0f}'.format))
    print(f'Wrote {out / "index.html"}')


@commands.command()
@click.argument('env')
@_VARY
@_SET_ENV
@click.option('--json', 'as_json', is_flag=True, help='Print the findings as a JSON list.')
def check(env: str, vary: Sequence[str], settings: Sequence[str], as_json: bool) -> int:
    """Look for faults in ENV. The exit status is 1 if there are any, and not for a remark."""
    from metarl_tf import check_env
    from metarl_tf.recipes.problem import EnvRecipe, env_settings

    with contextlib.redirect_stdout(sys.stderr):
        built = EnvRecipe.take(env, vary, False, env_settings(settings))()
        with contextlib.closing(built):
            findings = check_env(built, remarks=True)
    has_faults = any(finding.is_fault for finding in findings)
    if as_json:
        print(json.dumps([dataclasses.asdict(finding) for finding in findings]))
    else:
        for finding in findings:
            heading = '' if finding.is_fault else 'Remark: '
            print(f'{heading}{finding.problem}\n  Remedy: {finding.remedy}')
        if not has_faults:
            print(f'No fault found in {env}.')
    return int(has_faults)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit: with 1 for a finding, 2 for an error, 130 for Ctrl-C."""
    warnings.formatwarning = terminal.format_warning
    try:
        status = commands.main(arguments, 'metarl-tf', standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message(), file=sys.stderr)
        status = 2
    except click.Abort:
        print('Interrupted.', file=sys.stderr)
        status = 130
    except Exception as error:
        if os.environ.get(DEBUG):
            raise
        message = terminal.one_line(error)
        if isinstance(error, click.ClickException):
            message = error.format_message()
        print(f'error: {" ".join(message.split())}', file=sys.stderr)
        status = 2
    sys.exit(status or 0)
