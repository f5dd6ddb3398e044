"""What a trained policy's inputs and actions mean, and whether they do so in another env."""

import re
from typing import Any

from metarl_tf.core.contracts import actor_of
from metarl_tf.core.specs import EnvSpec, space_changes
from metarl_tf.saving.state import named_parts
from metarl_tf.transforms.pipeline import Pipeline

SAME_SPACES = (
    'Give the env the spaces that it had, and convert its numbers if their units have changed, as '
    "Gymnasium's TransformObservation and TransformAction can"
)
"""The remedy for other spaces."""

_NOT_OF_OBSERVATIONS = re.compile(r' (scale_reward|normalize_reward|expected_action_scale)=\S+')


def bare_spec(spec: EnvSpec, pipeline: Pipeline) -> EnvSpec:
    """Return the spaces beneath an env's transforms, given its spec above them."""
    bare = pipeline.transforms[-1].inner if pipeline.transforms else spec
    return EnvSpec(bare.observation_space, bare.action_space)


def bind_policy(policy: Any, spec: EnvSpec, pipeline: Pipeline) -> None:
    """Note the env that a policy is to train on, and refuse one that it would misread."""
    bare = bare_spec(spec, pipeline)
    # A policy that is built around the user's, as MAML's is, shares its statistics.
    statistics = getattr(policy, 'statistics', None)
    inner = [
        part
        for _, part in named_parts(policy)
        if hasattr(part, 'trained_under') and part.statistics is statistics
    ]
    for each in inner:
        if each.trained_under is not None:
            _check(each, bare, pipeline)
    for each in (policy, *inner):
        each.trained_under, each.trained_on = str(pipeline), bare


def _check(policy: Any, bare: EnvSpec, pipeline: Pipeline) -> None:
    override = 'To start from its weights all the same, set policy.trained_under = None.'
    before, now = policy.trained_under, str(pipeline)
    if before != now and not _show_the_same(policy, pipeline):
        raise ValueError(
            f'The policy was trained under [{before}], but this env is wrapped in [{now}], so its '
            'inputs and actions would mean something else. Put on normalize and the other '
            f'wrappers as they were. {override}'
        )
    if policy.trained_on is not None and (changes := space_changes(policy.trained_on, bare)):
        raise ValueError(
            f'The policy was trained on other spaces: {"; ".join(changes)}. {SAME_SPACES}. '
            f'{override}'
        )


def _show_the_same(policy: Any, pipeline: Pipeline) -> bool:
    """Return whether other transforms than its own show a policy the same observations.

    Its actions are then the same too, if the spaces above and beneath the transforms are.
    """
    if policy.trained_on is None or pipeline.has_rl2_inputs or actor_of(policy).observes:
        return False  # It is also shown actions and rewards, in the units that they have there.
    return _of_observations(policy.trained_under) == _of_observations(str(pipeline))


def _of_observations(wrappers: str) -> list[str]:
    """Return the parts of a pipeline's text that bear on observations."""
    transforms = [x for x in wrappers.split(', ') if x and 'normalize_obs=False' not in x]
    return [_NOT_OF_OBSERVATIONS.sub('', transform) for transform in transforms]
