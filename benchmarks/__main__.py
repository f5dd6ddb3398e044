"""Compare metarl_tf with its peers, and write raw results, tables and plots.

Run it on an idle Linux machine. It installs the peers first; garage needs Python 3.8, so set
PYTHON38 if that is not `python3.8`. Started again, it does only the runs that are left or failed.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks import page, results
from benchmarks.versus import environments, plots, running, tables, workloads


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser('python -m benchmarks', description=__doc__)
    add = parser.add_argument
    add('--quick', action='store_true', help='one short repeat, in under 15 minutes')
    add('--revision', help='add this git revision of ours as one more side')
    names = ['speed', 'target', *workloads.WORKLOADS]
    add('--only', nargs='+', choices=names, metavar='NAME', help=f'of: {", ".join(names)}')
    add('--env', help="compare TD3's curves alone, on this Gymnasium id")
    add(
        '--steps',
        type=int,
        help=f'the same, for this many env steps (default: {workloads.CURVE_STEPS})',
    )
    add('--seeds', nargs='+', type=int, help='one repeat for each (default: 11 12 13)')
    add('--sides', nargs='+', choices=workloads.SIDES, help='run only these')
    add('--again', action='store_true', help='replace the results that there are already')
    add('--peers', type=Path, default='~/.cache/metarl_tf/peers', help='where they are installed')
    add('--out', type=Path, help='default: data/benchmarks/versus, or quick')
    add('--publish', action='store_true', help='keep the results in the checkout, for the manual')
    args = parser.parse_args(argv)

    custom = args.env is not None or args.steps is not None
    if args.publish and (custom or args.quick or args.out or args.revision):
        parser.error('--publish is for the standard workloads and sides, and has its own folder.')
    if custom and (args.quick or args.only):
        parser.error('--env and --steps choose the workload, so leave out --quick and --only.')
    if args.steps is not None and not 2000 <= args.steps <= 10**7:
        parser.error(f'--steps must be from 2,000 to 10,000,000, but got {args.steps:,}.')
    if any(not 0 <= seed < 2**31 for seed in args.seeds or ()):
        parser.error('--seeds must be from 0 to 2,147,483,647.')
    try:
        args.commit = args.revision and environments.commit_of(args.revision)
        args.workloads = choose(args) if not custom else larger(args.env, args.steps)
    except ValueError as error:
        parser.error(str(error))
    if args.commit:
        args.workloads = workloads.with_revision(args.workloads)
    return args


def choose(args: argparse.Namespace) -> dict[str, workloads.Workload]:
    known = workloads.quick(workloads.WORKLOADS) if args.quick else workloads.WORKLOADS
    for name in set(args.only or ()) - {*known, *running.KINDS}:
        raise ValueError(f'--quick does not have {name}.')
    return {n: w for n, w in known.items() if not args.only or {n, w.kind} & set(args.only)}


def larger(env_id: str | None, steps: int | None) -> dict[str, workloads.Workload]:
    import gymnasium

    env_id, steps = env_id or workloads.CHEETAH, steps or workloads.CURVE_STEPS
    try:
        env = gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f'--env: {error}') from None
    space = env.action_space
    if not (isinstance(space, gymnasium.spaces.Box) and space.is_bounded()):
        raise ValueError(f'TD3 needs a bounded Box of actions, but {env_id} has {space}.')
    if env.spec.max_episode_steps is None:
        raise ValueError(f'{env_id} has no time limit, so a test episode might never end.')
    return {f'{env_id.replace("/", "_")}_{steps}': workloads.curve(env_id, steps)}


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if a run of ours has failed. A peer's failure is a result."""
    args = parse(argv)
    peers = args.peers.expanduser().absolute()
    out = args.out or Path('data/benchmarks', 'quick' if args.quick else running.BENCHMARK)
    out = results.FOLDER if args.publish else out
    runs = running.plan(args.workloads, args.seeds or ([11] if args.quick else [11, 12, 13]))
    runs = [run for run in runs if not args.sides or run.side in args.sides]
    runs = running.against(args.commit, runs, peers) if args.commit else runs
    try:
        running.complete(runs, out, peers, args.again)
    except KeyboardInterrupt:
        raise SystemExit(f'Stopped. The finished runs are kept in {out}.') from None

    found = tables.Results(args.workloads, results.load(running.BENCHMARK, out), args.commit)
    if args.publish:
        print(f'{tables.report(found)}\nWrote {page.write()}')
    else:
        picture = plots.draw(found, out / 'curves.png')
        text = tables.report(found) + ('\n![Return against steps](curves.png)\n' * picture)
        (out / 'tables.md').write_text(text, 'utf-8')
        print(f'\n{text}\nThese tables, the plots and the raw results are in {out}')
    return any('failed' in run for name in args.workloads for run in found.runs(name, 'ours'))


if __name__ == '__main__':
    raise SystemExit(main())
