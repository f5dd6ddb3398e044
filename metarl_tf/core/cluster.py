"""Processes on a Ray cluster."""

import ipaddress
import logging
import os
import socket
import sys
import urllib.parse
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import psutil

from metarl_tf.core import imports

CONNECT_SECONDS = 5
"""How long an address has to accept a connection."""

_users: set['RayEngine'] = set()
"""The open engines that share a connection which this module made. The last to close ends it."""


class RayEngine:
    """Implements `Engine` with Ray's actors. A connection that the user made is left open.

    Args:
        address: As for `ray.init`. By default `RAY_ADDRESS`, or else a cluster is started here.
        cpus: The cores of each process.
    """

    def __init__(self, address: str | None, cpus: float) -> None:
        # Ray reads this as it starts. A library should not report on its users unasked.
        os.environ.setdefault('RAY_USAGE_STATS_ENABLED', '0')
        self._ray = imports.require('ray', 'Ray')
        self._cpus = cpus
        self._address: str | None = None
        if not self._ray.is_initialized():
            self._address = address or os.environ.get('RAY_ADDRESS') or 'local'
            self._connect(self._address)
            _users.add(self)
        else:
            if address not in (None, 'auto'):
                self._check_connected_to(str(address))
            if _users:
                self._address = next(iter(_users))._address
                _users.add(self)
        self._actor_class = self._ray.remote(num_cpus=cpus)(_Runner)

    @property
    def capacity(self) -> int:
        """How many processes the nodes that are alive have cores for."""
        cores = [node['Resources'].get('CPU', 0) for node in self._ray.nodes() if node['Alive']]
        return max(sum(int(count / self._cpus + 1e-9) for count in cores), 1)

    def spawn(self) -> '_RayProcess':
        """Ask for a process, without waiting for it."""
        return _RayProcess(self._ray, self._actor_class.remote([*map(os.path.abspath, sys.path)]))

    def broadcast(self, data: bytes) -> Any:
        """Put the data in Ray's store, from which each node fetches it once."""
        return self._ray.put(data)

    def why_late(self) -> str:
        """Return why a process might not have started."""
        total, free = self._ray.cluster_resources(), self._ray.available_resources()
        return (
            f'Each needs {self._cpus:g} CPUs, and the Ray cluster has {total.get("CPU", 0):g}, of '
            f'which {free.get("CPU", 0):g} are free. Lower n_workers, add nodes, or raise '
            'start_timeout if the cluster grows by itself.'
        )

    def close(self) -> None:
        """Leave the cluster, and stop it if it was started here."""
        if self in _users:
            _users.remove(self)
            if not _users:
                self._ray.shutdown()

    def _connect(self, address: str) -> None:
        # Ray itself tries a silent address for minutes.
        if address not in ('auto', 'local'):
            try:
                socket.create_connection(endpoint(address), CONNECT_SECONDS).close()
            except OSError as error:
                raise ConnectionError(
                    f'Nothing answers at {address} ({error}). Start a cluster there with `ray '
                    'start --head`, or leave address out to start one on this machine.'
                ) from None
        # Looking for TPUs would ask the clouds' metadata address.
        own = {'include_dashboard': False, 'resources': {'TPU': 0}} if address == 'local' else {}
        self._ray.init(address, logging_level=logging.WARNING, **own)

    def _check_connected_to(self, address: str) -> None:
        if any(user._address == address for user in _users):
            return
        head = self._ray.get_runtime_context().gcs_address
        if not leads_to(address, head):
            raise ValueError(
                f'address is {address!r}, but this process is connected to another Ray cluster, '
                f'whose head is {head}. Leave address out to use that one, or call ray.shutdown() '
                'first.'
            )


def leads_to(address: str, head: str) -> bool:
    """Return whether an address for `ray.init` names the cluster whose head is at 'host:port'."""
    head_host, head_port = endpoint(head)
    if address == 'local':
        return _is_this_machine(_numbers_of(head_host))
    host, port = endpoint(address)
    if port != head_port and '://' not in address:  # A head has another port for `ray://`.
        return False
    if host == head_host:
        return True
    given, connected = _numbers_of(host), _numbers_of(head_host)
    return bool(given & connected) or (_is_this_machine(given) and _is_this_machine(connected))


def _numbers_of(host: str) -> set[str]:
    """Return a host's IP addresses: none, if its name is unknown."""
    try:
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()


def _is_this_machine(numbers: set[str]) -> bool:
    own = {each.address for interface in psutil.net_if_addrs().values() for each in interface}
    return any(number in own or ipaddress.ip_address(number).is_loopback for number in numbers)


def endpoint(address: str) -> tuple[str, int]:
    """Return the host and the port of 'host:port' or 'ray://host:port'."""
    try:
        parts = urllib.parse.urlsplit(address if '://' in address else f'//{address}')
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(
        f"address must be 'host:port', 'ray://host:port', 'auto' or 'local', but got {address!r}."
    )


def check_address(address: Any) -> str | None:
    """Return `address` if it has a form that `ray.init` takes."""
    if address not in (None, 'auto', 'local'):
        endpoint(str(address))
    return address


class _Runner:
    def __init__(self, paths: list[str]) -> None:
        sys.path += [path for path in paths if path not in sys.path]

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


class _RayProcess:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray = ray
        self._actor = actor

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self._actor.call.remote(function, *args).future()

    def kill(self) -> None:
        if self._ray.is_initialized():
            self._ray.kill(self._actor)
