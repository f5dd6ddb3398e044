"""Stepping one env with an agent, as a user's own loop would."""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metarl_tf.core import action_masks, checks
from metarl_tf.core.specs import EnvSpec
from metarl_tf.deploy.agent import Agent
from metarl_tf.envs.stability import check_physics
from metarl_tf.evaluation.controllers import controller_policy


class Step(NamedTuple):
    """One step, in the env's own units. It shares no array with the env, except through `info`."""

    observation: Any
    action_mask: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def play(
    agent: Any,
    env: gymnasium.Env,
    seed: int,
    limit: int | None,
    after_reset: Callable[[], Any] = lambda: None,
) -> Iterator[Step]:
    """Yield each step of one episode, once the agent has observed it."""
    observation, info = env.reset(seed=seed)
    observation = copy.deepcopy(observation)
    after_reset()
    for n_steps in itertools.count(1):
        mask = copy.deepcopy(action_masks.given_with(observation, info))
        action = copy.deepcopy(_act(agent, observation, mask))
        following, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
        check_physics(env)
        ends = bool(terminated), bool(truncated or n_steps == limit) and not terminated
        if not (limit or any(ends)) and n_steps == checks.MAX_OPEN_EPISODE:
            raise ValueError(
                f'An episode has not ended in {n_steps:,} steps. Give the env a time limit, or add '
                '--set max_episode_length=N.'
            )
        following = copy.deepcopy(following)
        agent.observe(following, float(reward), *ends)
        yield Step(observation, mask, action, float(reward), following, *ends, dict(info))
        if any(ends):
            return
        observation = following


def _act(agent: Any, observation: Any, mask: Any) -> Any:
    """Return an agent's action. One of the library's is given any action mask too."""
    if not (isinstance(agent, Agent) and action_masks.fits(agent.env_spec.action_space)):
        return agent.act(observation)
    if mask is None and agent.needs_mask:
        mask = np.ones(agent.env_spec.action_space.flat_dim)
    return agent.act(observation, mask)


def controller_agent(label: str, build: Callable[[], Any], spec: EnvSpec) -> Agent:
    """Return a user's controller with the methods of an agent."""
    policy = controller_policy(label, build, spec)
    return Agent(
        policy, (), keeps_memory=False, max_episode_length=None, deterministic=True, seed=0
    )
