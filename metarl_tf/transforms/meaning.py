"""What a trained policy's inputs and actions mean, and whether another env changes that."""

from typing import Any, NamedTuple

import numpy as np

from metarl_tf.core import spaces
from metarl_tf.core.contracts import actor_of
from metarl_tf.core.specs import EnvSpec, space_changes
from metarl_tf.saving.state import named_parts
from metarl_tf.transforms.pipeline import Pipeline
from metarl_tf.transforms.rl2_inputs import RL2Inputs

_NOT_OF_OBSERVATIONS = ('scale_reward', 'normalize_reward', 'expected_action_scale')


class Meaning(NamedTuple):
    """What a policy keeps in `trained_under` and `trained_on`.

    Attributes:
        wrappers: The text of an env's transforms.
        spec: The spaces beneath them, if they are known.
    """

    wrappers: str
    spec: EnvSpec | None

    @classmethod
    def of(cls, spec: EnvSpec | None, pipeline: Pipeline) -> 'Meaning':
        """Return the meaning in an env, given its spec above its transforms."""
        bare = pipeline.transforms[-1].inner if pipeline.transforms else spec
        return cls(str(pipeline), bare and EnvSpec(bare.observation_space, bare.action_space))

    def misfit(self, now: 'Meaning') -> str | None:
        """Say how another env differs, if it does, in words that follow 'was trained'."""
        if self.wrappers != now.wrappers:
            return (
                f'under [{self.wrappers}], but this env is wrapped in [{now.wrappers}], so its '
                'inputs and actions would mean something else. Put on normalize and the other '
                'wrappers as they were.'
            )
        if self.spec and now.spec and (changes := space_changes(self.spec, now.spec)):
            return (
                f'on other spaces: {"; ".join(changes)}. Give the env the spaces that it had, and '
                "convert its numbers if their units have changed, as Gymnasium's "
                'TransformObservation and TransformAction can.'
            )
        return None


def bind_policy(policy: Any, spec: EnvSpec, pipeline: Pipeline) -> None:
    """Note the env that a policy is to train on, and refuse one that it would misread."""
    now = Meaning.of(spec, pipeline)
    policies = [policy]
    # A policy that is newly built around the user's, as MAML's is, shares its statistics.
    if getattr(policy, 'trained_on', None) is None:
        inner = (part for _, part in named_parts(policy) if hasattr(part, 'trained_under'))
        policies += [each for each in inner if each.statistics is policy.statistics]
    for each in policies:
        if getattr(each, 'trained_under', None) is None:
            continue
        before = Meaning(each.trained_under, getattr(each, 'trained_on', None))
        if misfit := _misfit(each, before, now):
            raise ValueError(
                f'The policy was trained {misfit} To start from its weights all the same, set '
                'policy.trained_under = None.'
            )
    _check_statistics(policy, pipeline)
    for each in policies:
        each.trained_under, each.trained_on = now


def check_weights_fit(policy: Any, trained_under: str, trained_on: EnvSpec | None) -> None:
    """Refuse weights from another policy if they would misread the env that this one is for."""
    if policy.trained_under is None:
        return
    now = Meaning(policy.trained_under, policy.trained_on)
    if misfit := _misfit(policy, Meaning(trained_under, trained_on), now):
        raise ValueError(
            f'These weights were trained {misfit} To load them all the same, first set '
            'policy.trained_under = None.'
        )


def _check_statistics(policy: Any, pipeline: Pipeline) -> None:
    """Refuse statistics of another width than the observations that `normalize` gets."""
    normalizer = pipeline.observation_normalizer
    if normalizer is None or 'observation' not in policy.statistics.moments:
        return
    space = normalizer.inner.observation_space
    blank = spaces.values_of(space, spaces.unflat_rows(space, np.zeros((1, space.flat_dim))))
    width = normalizer.measured(blank).size
    held = np.size(policy.statistics['observation'].mean)
    if held != width:
        raise ValueError(
            f"The policy's statistics are of {held} numbers, but normalize gets {width} here. Put "
            'normalize where it was, or learn them anew: set policy.statistics.moments = {}.'
        )


def _misfit(policy: Any, before: Meaning, now: Meaning) -> str | None:
    """Like `Meaning.misfit`, but let transforms differ in what the policy never sees."""
    if before.wrappers != now.wrappers and before.spec and now.spec:
        # A policy that is shown its actions and rewards depends on how those are scaled too.
        sees_only_observations = not (
            RL2Inputs.__name__ in now.wrappers or actor_of(policy).observes
        )
        if sees_only_observations and _of_observations(before) == _of_observations(now):
            before = before._replace(wrappers=now.wrappers)
    return before.misfit(now)


def _of_observations(meaning: Meaning) -> list[list[str]]:
    """Return each transform that bears on observations, as its name and its options that do.

    Runs store their transforms in the form of `str(Pipeline)`, so this reads that form.
    """
    transforms = [text.split() for text in meaning.wrappers.split(', ') if text]
    return [
        [word for word in words if word.partition('=')[0] not in _NOT_OF_OBSERVATIONS]
        for words in transforms
        if 'normalize_obs=False' not in words
    ]
