import os

import pytest

from monitor.cpu import get_cpu_budget

CGROUP_V1_PERIOD_FILE = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected_core_count"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 16),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/a/b", {"a/cpu.max": "250000 100000\n", "a/b/cpu.max": "800000 100000\n"}, 3),
        ("0::/", {"cpu.max": "6400000 100000\n"}, 16),
        (
            "3:cpu,cpuacct:/docker/1\n2:memory:/",
            {**CGROUP_V1_PERIOD_FILE, "cpu/cpu.cfs_quota_us": "200000\n"},
            2,
        ),
        ("3:cpu,cpuacct:/", {**CGROUP_V1_PERIOD_FILE, "cpu/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_cpu_budget_is_minimum_of_affinity_count_and_cgroup_quotas(
    tmp_path, monkeypatch, membership, files, expected_core_count
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    cgroup_files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **cgroup_files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert get_cpu_budget(tmp_path) == expected_core_count
