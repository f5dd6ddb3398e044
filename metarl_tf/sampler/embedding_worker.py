"""Sampling on the embeddings of a multi-task env's tasks."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from metarl_tf.sampler.slot import Job
from metarl_tf.sampler.workers import DefaultWorker, Share


class TaskEmbeddingWorker(DefaultWorker):
    """Collects whole episodes of a `MultiEnvWrapper`, each on one latent drawn for its own task.

    Batches have `env_infos['task_onehot']`, and `agent_infos` has the `latent`, with the
    `latent_mean` and `latent_log_std` of its task. The arguments are those of `DefaultWorker`.
    """

    def collect(self, jobs: Sequence[Job]) -> Share:
        """Do the jobs, which must be in slot order, with the agent's present weights."""
        if not hasattr(self.agent, 'embeddings'):
            raise TypeError(
                f'TaskEmbeddingWorker needs a GaussianMLPTaskEmbeddingPolicy; got {self.agent!r}.'
            )
        share = super().collect(jobs)
        batch, (means, deviations) = share.batch, self.agent.embeddings()
        tasks = np.repeat(batch.episode_infos['task'], batch.lengths)
        codes = {'task_onehot': np.eye(len(means), dtype=np.float32)[tasks]}
        latents = {'latent_mean': means[tasks], 'latent_log_std': np.log(deviations)[tasks]}
        return share._replace(
            batch=dataclasses.replace(
                batch, env_infos=batch.env_infos | codes, agent_infos=batch.agent_infos | latents
            )
        )
