"""Which addresses name the cluster that a process has joined. Ray and the network are mocks."""

import socket
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from metarl_tf.core import cluster

HERE, HEAD, OTHER = '192.0.2.1', '192.0.2.2', '192.0.2.3'
NUMBERS = {'localhost': '127.0.0.1', 'head': HEAD, 'other': OTHER}
NUMBERS |= {number: number for number in (HERE, HEAD, OTHER, '127.0.0.1')}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def look_up(host, port):
        if host not in NUMBERS:
            raise socket.gaierror
        return [(None, None, None, None, (NUMBERS[host], 0))]

    monkeypatch.setattr(socket, 'getaddrinfo', look_up)
    monkeypatch.setattr(socket, 'create_connection', mock.Mock())
    monkeypatch.setattr(psutil, 'net_if_addrs', lambda: {'eth0': [SimpleNamespace(address=HERE)]})


@pytest.mark.parametrize(
    ('address', 'head', 'expected'),
    [
        ('head:6379', HEAD, True),
        ('ray://head:10001', HEAD, True),
        ('localhost:6379', HERE, True),
        ('local', HERE, True),
        ('head:6380', HEAD, False),
        ('other:6379', HEAD, False),
        ('unknown:6379', HEAD, False),
        ('ray://other:10001', HEAD, False),
        ('localhost:6379', HEAD, False),
        ('local', HEAD, False),
    ],
)
def test_an_address_must_name_the_heads_machine_and_port(address, head, expected):
    assert cluster.leads_to(address, f'{head}:6379') == expected


def test_a_second_engine_joins_only_the_cluster_of_the_first(monkeypatch):
    ray = mock.Mock()
    ray.is_initialized = lambda: ray.init.called
    ray.get_runtime_context().gcs_address = f'{HEAD}:6379'
    monkeypatch.setattr(cluster.imports, 'require', lambda *_: ray)
    monkeypatch.setattr(cluster, '_users', set())

    tunnel = 'ray://localhost:10001'
    engines = [cluster.RayEngine(address, 1) for address in (tunnel, tunnel, 'head:6379', None)]
    with pytest.raises(ValueError, match=f'another Ray cluster, whose head is {HEAD}:6379'):
        cluster.RayEngine('other:6379', 1)
    for engine in engines:
        assert not ray.shutdown.called
        engine.close()
    assert (ray.init.call_count, ray.shutdown.call_count) == (1, 1)
