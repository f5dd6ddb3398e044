"""Workers: each runs the one rollout loop over some of the slots, with its own unit of work."""

import contextlib
import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import checks, spaces
from metarl_tf.core.batches import EpisodeBatch, TimeStep
from metarl_tf.core.contracts import Actor, actor_of
from metarl_tf.core.engines import one_blas_thread
from metarl_tf.core.specs import check_same_spaces, smallest_limit, time_limit
from metarl_tf.envs.batch.anatomy import Anatomy
from metarl_tf.envs.batch.wrapped import WrappedBatch
from metarl_tf.sampler import fragments
from metarl_tf.sampler.env_pool import EnvPool, GlobalsUsedError
from metarl_tf.sampler.loop import Rollout
from metarl_tf.sampler.plan import Collected, Plan, Unit
from metarl_tf.tasks.env_update import as_updates

MAX_LIVE_ENVS = 256
"""More copies of an env than this take turns. Slots are independent, so that changes no result."""

MAX_ROWS = 4096
"""The same for the rows of a native batch."""


class DefaultWorker:
    """Collects whole episodes, each from a blank state.

    A sampler builds its own workers. To drive one by hand, call `update_agent`, `update_env`, and
    then `rollout`.

    Under a parallel sampler `prepare` and `finish` run beside the policy. `collect` runs in other
    processes, where `agent` has only its `actor()`, `env_spec` and `statistics`.

    Args:
        seed: By default, the run seed.
        max_episode_length: A time limit. The env's own applies instead if it is smaller.
        worker_number: The slot that `rollout` samples.
        deterministic: Take the mode of the policy's distribution.
        tasks_in_turn: Take the tasks of a `MultiEnvWrapper` in turn, whatever its strategy.
    """

    n_envs: int | None = None

    @checks.with_flags
    def __init__(
        self,
        *,
        seed: int | None = None,
        max_episode_length: int | None = None,
        worker_number: int = 0,
        deterministic: bool = False,
        tasks_in_turn: bool = False,
    ) -> None:
        self.unit = Unit(deterministic=deterministic, tasks_in_turn=tasks_in_turn)
        self.max_episode_length = smallest_limit(max_episode_length)
        self.agent: Any = None
        self.pool = EnvPool()
        self._seed = seeding.or_run_seed(seed)
        self._number = checks.count('worker_number', worker_number, 0)
        self._plan: Plan | None = None
        self._stopped: list[Rollout] = []

    def update_agent(self, agent_update: Any) -> None:
        """Take a policy, or new parameter values for the present one. None changes nothing."""
        if isinstance(agent_update, dict):
            self.agent.set_param_values(agent_update)
        elif hasattr(agent_update, 'actor'):
            self.agent = agent_update
        elif agent_update is not None:
            raise TypeError(f'Expected a policy or its parameter values, but got {agent_update!r}.')

    def update_env(self, env_update: Any) -> None:
        """Take an env, or a task from a task sampler. None changes nothing."""
        if env_update is not None:
            (update,) = as_updates(env_update)
            n = self.n_envs or 1
            trial = 0
            if self._plan is not None:  # Go on after every trial that has been begun.
                begun = [each is not None for each in self._plan.unfinished]
                trial = (self._plan.trials + begun).max()
            slots = self._number * n + np.arange(n)
            self._plan = Plan.of(self._seed, [update] * n, slots=slots, trials=np.full(n, trial))

    def rollout(self) -> EpisodeBatch:
        """Collect one unit: an episode, a trial or a fragment."""
        if self.agent is None or self._plan is None:
            raise RuntimeError('Call update_agent and update_env before rollout.')
        batch, trials, unfinished = self.collect(self.prepare(self._plan))
        self._plan = dataclasses.replace(self._plan, trials=trials, unfinished=unfinished)
        assert batch is not None
        return self.finish(batch)

    def shutdown(self) -> None:
        """Close the envs that the worker built. Unfinished trials can be replayed later."""
        self._stopped = []
        self.pool.close()

    def prepare(self, plan: Plan) -> Plan:
        """Return a batch's plan as it is to be carried out."""
        return plan

    def collect(self, plan: Plan) -> Collected:
        """Carry out a plan, or a part of one, with the agent's present weights."""
        actor = actor_of(self.agent)
        with one_blas_thread():
            while True:
                with contextlib.suppress(GlobalsUsedError), self.pool.generators.watched():
                    return self._collect(plan, actor)

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Return the episodes of a whole plan as the algorithm is to get them."""
        return batch

    def connect(self, env: Anatomy, actor: Actor | None = None) -> int | None:
        """Refuse an env that does not fit the agent, share its statistics, and return the limit."""
        if env.checked_for is not self.agent.env_spec:
            check_same_spaces('the policy', self.agent.env_spec, 'the env', env.spec)
            _check_tasks(actor or actor_of(self.agent), env)
            env.checked_for = self.agent.env_spec
        for pipeline in env.pipelines:
            pipeline.share(self.agent.statistics)
        return smallest_limit(self.max_episode_length, time_limit(env.env))

    def _collect(self, plan: Plan, actor: Actor) -> Collected:
        stopped, self._stopped = self._stopped, []  # After a failure, none could be trusted.
        if not (self.unit.fragments or plan.pauses):
            return self._whole_trials(plan, actor)
        if fragments.stand_at(stopped, plan) and stopped[0].noise.size == actor.noise_size:
            return self._carry_on(stopped, plan, actor)
        checks.count('With fragments, n_envs', len(plan), maximum=MAX_LIVE_ENVS)
        rollouts = self._open(plan, actor)
        if sum(len(rollout.plan) for rollout in rollouts) == len(plan):
            self._replay(rollouts)
            return self._carry_on(rollouts, plan, actor)
        if self.unit.fragments or any(plan.unfinished):
            raise ValueError(
                f'Fragments need {len(plan)} live envs, but {self.pool.copy_error}. Use n_envs=1, '
                'or pass a function that builds the env.'
            ) from self.pool.copy_error
        # Several tasks have turned out to share one env, so their trials take turns on it.
        whole = dataclasses.replace(plan, steps=np.ones_like(plan.steps), pauses=False)
        collected = self._whole_trials(whole, actor)
        assert collected.batch is not None
        fragments.add_earlier_parts(collected.batch)
        return collected

    def _whole_trials(self, plan: Plan, actor: Actor) -> Collected:
        parts, done = [], 0
        while done < len(plan):
            for rollout in self._open(plan.part(done, MAX_ROWS), actor):
                batch, size = rollout.run(), len(rollout.plan)
                parts.append(Collected(batch, rollout.trials, [None] * size))
                done += size
        return Collected.join(parts)

    def _carry_on(self, rollouts: list[Rollout], plan: Plan, actor: Actor) -> Collected:
        """Run a plan that may stop in mid-trial, on rollouts that stand where it starts."""
        parts, done = [], 0
        for rollout in rollouts:
            rollout.plan, rollout.actor = plan.part(done, len(rollout.plan)), actor
            done += len(rollout.plan)
            self._time_limits(rollout.envs, actor)  # It also shares the present statistics.
            parts.append(fragments.run_fragment(rollout))
        self._stopped = rollouts
        return Collected.join(parts)

    def _replay(self, rollouts: list[Rollout]) -> None:
        """Bring new rollouts to where their trials stopped, and warn of any that cannot be."""
        lost = sum(map(fragments.replay, rollouts))
        self.pool.generators.check()
        if lost:
            name = type(rollouts[0].envs.envs[0].env.unwrapped).__name__
            warnings.warn(
                f'The resume is inexact: {name} did not repeat itself from the same seed and '
                f'actions, so {lost} episodes restart.',
                stacklevel=2,
            )

    def _open(self, plan: Plan, actor: Actor) -> list[Rollout]:
        """Return rollouts for as many of a plan's leading slots as can run at a time."""
        rollouts, done = [], 0
        for envs in self.pool.batches(plan, MAX_LIVE_ENVS, self.unit.fragments):
            part, limits = plan.part(done, len(envs.envs)), self._time_limits(envs, actor)
            rollouts.append(Rollout(envs, part, self.unit, limits, actor, self.pool.generators))
            done += len(part)
        return rollouts

    def _time_limits(self, envs: WrappedBatch, actor: Actor) -> np.ndarray:
        limits = {env: self.connect(env, actor) or math.inf for env in dict.fromkeys(envs.envs)}
        return np.array([limits[env] for env in envs.envs], np.float64)


def _check_tasks(actor: Actor, env: Anatomy) -> None:
    given = env.multi and env.multi.num_tasks
    if actor.needs_task and given != actor.num_tasks:
        raise ValueError(
            f'The policy embeds {actor.num_tasks} tasks, so the env must be a MultiEnvWrapper of '
            f'as many, but {env.env} has {given or "none"}.'
        )


class FragmentWorker(DefaultWorker):
    """Collects an exact number of steps, from episodes that carry on from one call to the next.

    The batch's `episode_infos` say which episodes `finished` in it, and give the `earlier_rewards`,
    `earlier_success` and `earlier_cost` of each, so that what is logged is of whole episodes. If
    the steps do not record the actor's state, `earlier_state` is that at each one's start, or None
    if blank.

    Args:
        n_envs: The number of slots, if the algorithm does not set it.
        timesteps_per_call: Each slot's steps are rounded up to a multiple of this.
        **kwargs: The arguments of `DefaultWorker`.
    """

    def __init__(
        self, *, n_envs: int | None = None, timesteps_per_call: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.n_envs = checks.optional_count('n_envs', n_envs, MAX_LIVE_ENVS)
        self.timesteps_per_call = checks.count('timesteps_per_call', timesteps_per_call)
        self.unit = dataclasses.replace(self.unit, fragments=True)

    def prepare(self, plan: Plan) -> Plan:
        """Round each slot's steps up to a multiple of `timesteps_per_call`."""
        if self.timesteps_per_call == 1:
            return plan
        return dataclasses.replace(plan, steps=plan.steps + -plan.steps % self.timesteps_per_call)


class RL2Worker(DefaultWorker):
    """Collects trials: several episodes on one task, through which the actor's state is kept.

    Args:
        n_episodes_per_trial: The episodes of a trial.
        n_test_episodes: More episodes that end the trial. Each is free of noise, and starts from
            the state that the others left.
        keep_memory: If false, every episode starts from a blank state.
        **kwargs: The arguments of `DefaultWorker`.
    """

    @checks.with_flags
    def __init__(
        self,
        *,
        n_episodes_per_trial: int = 2,
        n_test_episodes: int = 0,
        keep_memory: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        tests = checks.count('n_test_episodes', n_test_episodes, minimum=0)
        episodes = checks.count('n_episodes_per_trial', n_episodes_per_trial, 0 if tests else 1)
        self.unit = dataclasses.replace(
            self.unit, episodes=episodes, test_episodes=tests, keep_memory=keep_memory
        )


class TaskEmbeddingWorker(DefaultWorker):
    """Collects whole episodes of a `MultiEnvWrapper`, each on one latent drawn for its own task.

    Batches have `env_infos['task_onehot']`, and `agent_infos` has the `latent`, with the
    `latent_mean` and `latent_log_std` of its task. The arguments are those of `DefaultWorker`.
    """

    def prepare(self, plan: Plan) -> Plan:
        """Refuse a policy that has no embeddings."""
        if not hasattr(self.agent, 'embeddings'):
            raise TypeError(
                f'TaskEmbeddingWorker needs a GaussianMLPTaskEmbeddingPolicy; got {self.agent!r}.'
            )
        return plan

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Add each step's task, and the distribution of its latent."""
        means, deviations = self.agent.embeddings()
        tasks = np.repeat(batch.episode_infos['task'], batch.lengths)
        codes = {'task_onehot': np.eye(len(means), dtype=np.float32)[tasks]}
        latents = {'latent_mean': means[tasks], 'latent_log_std': np.log(deviations)[tasks]}
        return dataclasses.replace(
            batch, env_infos=batch.env_infos | codes, agent_infos=batch.agent_infos | latents
        )


class PEARLWorker(DefaultWorker):
    """Collects whole episodes with a `ContextConditionedPolicy`.

    `PEARL` gives each slot a belief. Otherwise they act on the policy's own `z`, in turn.

    Args:
        accum_context: Add each transition to the policy's `context`.
        **kwargs: The arguments of `DefaultWorker`. With `deterministic`, actions have no noise.
    """

    @checks.with_flags
    def __init__(self, *, accum_context: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.accum_context = accum_context

    def update_agent(self, agent_update: Any) -> None:
        """Take a policy, or new parameter values for the present one. None changes nothing."""
        if hasattr(agent_update, 'actor') and not hasattr(agent_update, 'belief_state'):
            raise TypeError(f'PEARLWorker needs a ContextConditionedPolicy; got {agent_update!r}.')
        super().update_agent(agent_update)

    def prepare(self, plan: Plan) -> Plan:
        """Give the policy's own belief to slots that have none."""
        own = self.agent.belief_state
        states = own[plan.slots % len(own)] if plan.states is None else plan.states
        return dataclasses.replace(plan, states=states)

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Add the steps to the policy's context, if that was asked for."""
        if self.accum_context:
            actions = spaces.clip(batch.env_spec.action_space, batch.actions)
            for i, following in enumerate(batch.next_observations):
                step = TimeStep(
                    env_spec=batch.env_spec,
                    observation=batch.observations[i],
                    action=actions[i],
                    reward=batch.rewards[i],
                    next_observation=following,
                    step_type=batch.step_types[i],
                )
                self.agent.update_context(step)
        return batch
