"""A Ray cluster that talks to loopback only, for the tests and benchmarks."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

RAY_VARIABLES = {
    'RAY_USAGE_STATS_ENABLED': '0',
    'RAY_USAGE_STATS_REPORT_URL': 'http://127.0.0.1:9',
    'RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER': '0',  # Pins the node to loopback, on Linux too.
}
"""These must be set before Ray is imported."""


@contextlib.contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Keep any Ray that is started here from contacting other addresses."""
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, RAY_VARIABLES | {'HOME': home}),
    ):
        # The only switch for Ray's probe of the clouds' metadata addresses.
        Path(home, 'ray_bootstrap_config.yaml').write_text('{}')
        yield


@contextlib.contextmanager
def ray_cluster(*cpus: int) -> Iterator[Any]:
    """Start a node for each number of CPUs, the head first."""
    with ray_on_loopback():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for count in cpus:
                cluster.add_node(num_cpus=count, resources={'TPU': 0}, include_dashboard=False)
            yield cluster
        finally:
            cluster.shutdown()
