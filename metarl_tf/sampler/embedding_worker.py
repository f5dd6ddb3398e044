"""Sampling on the embeddings of a multi-task env's tasks."""

import dataclasses

import numpy as np

from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.sampler.job import Job
from metarl_tf.sampler.workers import DefaultWorker


class TaskEmbeddingWorker(DefaultWorker):
    """Collects whole episodes of a `MultiEnvWrapper`, each on one latent drawn for its own task.

    Batches have `env_infos['task_onehot']`, and `agent_infos` has the `latent`, with the
    `latent_mean` and `latent_log_std` of its task. The arguments are those of `DefaultWorker`.
    """

    def prepare(self, jobs: list[Job]) -> list[Job]:
        """Refuse a policy that has no embeddings."""
        if not hasattr(self.agent, 'embeddings'):
            raise TypeError(
                f'TaskEmbeddingWorker needs a GaussianMLPTaskEmbeddingPolicy; got {self.agent!r}.'
            )
        return jobs

    def finish(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Add each step's task, and the distribution of its latent."""
        means, deviations = self.agent.embeddings()
        tasks = np.repeat(batch.episode_infos['task'], batch.lengths)
        codes = {'task_onehot': np.eye(len(means), dtype=np.float32)[tasks]}
        latents = {'latent_mean': means[tasks], 'latent_log_std': np.log(deviations)[tasks]}
        return dataclasses.replace(
            batch, env_infos=batch.env_infos | codes, agent_infos=batch.agent_infos | latents
        )
