"""The memory that is available, under made-up cgroups and under real ulimits."""

from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from metarl_tf.core import room
from tests.toys import python

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason='These limits are those of Linux.')

GB = 10**9


@pytest.fixture
def cgroups(monkeypatch):
    """Return a function that lays out cgroups, on a machine with 500 GB to spare."""
    monkeypatch.setattr(psutil, 'virtual_memory', lambda: SimpleNamespace(available=500 * GB))
    monkeypatch.setattr(room, '_OWN_CGROUPS', Path('own'))
    monkeypatch.setattr(room, '_CGROUPS', Path('groups'))

    def lay_out(own, files):
        Path('own').write_text(own)
        for name, text in files.items():
            Path('groups', name).parent.mkdir(parents=True, exist_ok=True)
            Path('groups', name).write_text(f'{text}\n')

    return lay_out


def test_a_jobs_limit_counts_its_other_processes_and_not_its_cached_files(cgroups):
    files = {
        'slurm/memory.max': 400 * GB,
        'slurm/job_7/memory.max': 8 * GB,
        'slurm/job_7/memory.current': 6 * GB,
        'slurm/job_7/memory.stat': f'anon {3 * GB}\nactive_file {GB}\ninactive_file {2 * GB}',
        'slurm/job_7/step_0/memory.max': 'max',
        'slurm/job_8/memory.max': GB,
    }
    cgroups('0::/slurm/job_7/step_0\n', files)
    assert room.available_bytes() == 5 * GB
    with pytest.raises(ValueError, match=r'takes 6\.0 GB, but 5\.0 GB are available'):
        room.check_bytes('A batch', 6 * GB, 'Lower it.')


def test_the_first_version_of_cgroups_is_read_too(cgroups):
    files = {
        'memory/slurm/job_7/memory.limit_in_bytes': 8 * GB,
        'memory/slurm/job_7/memory.usage_in_bytes': 4 * GB,
        'memory/slurm/job_7/memory.stat': f'inactive_file 0\ntotal_inactive_file {2 * GB}',
        'memory/slurm/job_7/step_0/memory.limit_in_bytes': 2**63 - 4096,
        'memory/other/memory.limit_in_bytes': GB,
    }
    cgroups('5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/\n', files)
    assert room.available_bytes() == 6 * GB


@pytest.mark.parametrize(
    ('own', 'files', 'expected'),
    [
        ('0::/\n', {'memory.max': 2 * GB}, 2 * GB),
        ('4:memory:/docker/abc\n', {'memory/memory.limit_in_bytes': 2 * GB}, 2 * GB),
        ('0::/a\n', {'a/memory.max': GB, 'a/memory.current': 2 * GB}, 0),
        ('0::/a\n', {'a/memory.max': 'max'}, 500 * GB),
    ],
)
def test_containers_a_full_group_and_no_limit(cgroups, own, files, expected):
    cgroups(own, files)
    assert room.available_bytes() == expected


UNDER_A_LIMIT = """
import resource, sys, psutil
from metarl_tf.core import room
kind, used = getattr(resource, sys.argv[1]), getattr(psutil.Process().memory_info(), sys.argv[2])
resource.setrlimit(kind, (used + 10**8, resource.getrlimit(kind)[1]))
print(room.available_bytes())
"""


@pytest.mark.parametrize(('limit', 'used'), [('RLIMIT_AS', 'vms'), ('RLIMIT_DATA', 'data')])
def test_a_ulimit_holds(limit, used):
    assert int(python('-c', UNDER_A_LIMIT, limit, used).stdout) == pytest.approx(10**8, rel=0.1)
