"""A real multi-node Ray cluster on 127.0.0.1 that contacts no other address."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import psutil

OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # The head node sends a report even when reporting is disabled. An invalid URL prevents that.
    "RAY_USAGE_STATS_REPORT_URL": "off",
    # Otherwise Ray replaces 127.0.0.1 with the local address that has a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass
class LocalRayCluster:
    address: str
    client_environment: dict[str, str]
    raylets: list[psutil.Process]  # one per worker node

    def find_busy_raylet(self):
        """Return the raylet of a node that is running a logo-monitor task, or None."""
        for raylet in self.raylets:
            with suppress(psutil.Error):
                titles = (" ".join(child.cmdline()) for child in raylet.children(recursive=True))
                if any(title.startswith("ray::_run_remote_task") for title in titles):
                    return raylet
        return None


def kill_process_tree(root):
    """Send SIGKILL to `root` and all of its descendants, which simulates a node failure."""
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def start_ray_cluster(node_count):
    """Start a head node without CPUs and `node_count` worker nodes with one CPU each."""
    # pytest's temporary paths exceed the length limit of a Unix socket path.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file, the head node queries the metadata services of three cloud providers.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        environment = os.environ | OFFLINE_ENVIRONMENT
        environment |= {"RAY_TMPDIR": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token_hex()}
        with psutil.Popen(
            [sys.executable, __file__, str(node_count)],
            env=environment | {"HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as cluster_process:
            try:
                address, *raylet_pids = cluster_process.stdout.readline().split()
                raylets = [psutil.Process(int(pid)) for pid in raylet_pids]
                yield LocalRayCluster(address, environment, raylets)
            finally:
                kill_process_tree(cluster_process)


def _run_cluster(node_count):
    """Start the nodes, print the address and the raylet PIDs, and run until stdin closes."""
    from ray import cluster_utils

    node_options = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
    fast_health_checks = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}
    cluster = cluster_utils.Cluster()
    cluster.add_node(num_cpus=0, _system_config=fast_health_checks, **node_options)
    nodes = [cluster.add_node(num_cpus=1, **node_options) for _ in range(node_count)]
    raylet_pids = [node.all_processes["raylet"][0].process.pid for node in nodes]
    print(cluster.address, *raylet_pids, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _run_cluster(int(sys.argv[1]))
