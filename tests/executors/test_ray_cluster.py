import socket
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from monitor.errors import UsageError
from monitor.executors import ray_cluster
from tests.executors.local_ray_cluster import kill_process_tree, start_ray_cluster
from tests.executors.scan_process import wait_until
from tests.support.command import CLI_COMMAND, parse_json_lines, run_cli


@pytest.fixture(scope="session")
def require_ray():
    """Skip the test without Ray. List it first, so that no other fixture is built in vain."""
    pytest.importorskip("ray")


def test_ray_scan_matches_single_worker_when_node_dies(
    require_ray, scan_arguments, single_worker_records
):
    with start_ray_cluster(node_count=2) as cluster:
        command = [*CLI_COMMAND, *scan_arguments, "--ray", cluster.address]
        environment = cluster.client_environment
        with psutil.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            try:
                kill_process_tree(wait_until(cluster.find_busy_raylet, process))
                output, _ = process.communicate(timeout=300)
            finally:
                if process.poll() is None:
                    process.kill()

    assert parse_json_lines(output) == single_worker_records


def test_unreachable_ray_address_is_usage_error(require_ray, scan_arguments):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistened_socket.getsockname()[1]}"
        process = run_cli(*scan_arguments, "--ray", address, expected_status=2)

    assert "cannot connect to the head node" in process.stderr


@pytest.mark.parametrize(
    ("python_version", "expected_prefix"),
    [
        ((3, 14, 0), "--ray requires the `ray` extra"),
        ((3, 15, 0), "--ray needs Python 3.14, because Ray has no build for Python 3.15"),
    ],
)
def test_missing_ray_error_says_what_to_install(python_version, expected_prefix, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # makes `import ray` raise ImportError
    monkeypatch.setattr(ray_cluster, "sys", SimpleNamespace(version_info=python_version))

    with pytest.raises(UsageError) as error:
        ray_cluster.RayExecutor(None, "127.0.0.1:0", None)

    assert str(error.value).startswith(expected_prefix)
    assert 'pip install ".[ray]"' in str(error.value)
