"""Locate the external programs that integration tests use."""

import os
import shutil

import pytest

# Debian installs daemons in /usr/sbin. CI installs the programs that Debian lacks in /opt/peers.
_EXTRA_SEARCH_DIRECTORIES = ["/usr/sbin", "/opt/peers/bin"]


def require_program(name):
    """Return the path of the program `name`. If it is missing, skip the test (a failure in CI)."""
    search_path = os.pathsep.join([*os.get_exec_path(), *_EXTRA_SEARCH_DIRECTORIES])
    path = shutil.which(name, path=search_path)
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path
