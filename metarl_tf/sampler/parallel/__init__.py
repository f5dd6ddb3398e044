"""Sampling in other processes, with the results of `LocalSampler`."""

from metarl_tf.sampler.parallel.samplers import MultiprocessingSampler, ParallelSampler, RaySampler

__all__ = ['MultiprocessingSampler', 'ParallelSampler', 'RaySampler']
