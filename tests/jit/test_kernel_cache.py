"""Tests of kernel cache invalidation and recovery."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import monitor
from monitor.jit.kernel_cache import find_source_dependencies

PACKAGE_DIRECTORY = Path(monitor.__file__).parent
# The kernel depends on a constant that it imports only indirectly.
EXAMPLE_MODULES = {
    "__init__.py": "",
    "constants.py": "VALUE = 1\n",
    "unrelated.py": "",
    "indirect.py": "from . import (\n    constants,\n)\n\nDOUBLED = 2 * constants.VALUE\n",
    "kernel.py": """
from monitor.indirect import DOUBLED
from monitor.jit.decorators import jit_cached
from monitor.jit.kernel_cache import call_on_first_compile

@jit_cached
def get_value():
    return DOUBLED

call_on_first_compile(lambda: print("compiled"))
print(get_value())
""",
}


@pytest.fixture
def example_package(tmp_path):
    """Create a `monitor` package that contains the real `jit` package and EXAMPLE_MODULES."""
    package = tmp_path / "monitor"
    shutil.copytree(PACKAGE_DIRECTORY / "jit", package / "jit")
    for name, source in EXAMPLE_MODULES.items():
        (package / name).write_text(source)
    return package


def run_example_kernel(package):
    """Run the kernel in a new process and return the output lines."""
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", "import monitor.kernel"],
        cwd=package.parent,
        env=os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")},
        text=True,
        timeout=120,
    )
    return output.splitlines()


def test_kernel_is_recompiled_only_when_imported_module_changes(example_package):
    assert run_example_kernel(example_package) == ["compiled", "2"]
    (example_package / "unrelated.py").write_text("VALUE = 3\n")
    assert run_example_kernel(example_package) == ["2"]
    (example_package / "constants.py").write_text("VALUE = 5\n")
    assert run_example_kernel(example_package) == ["compiled", "10"]


def test_truncated_cache_files_are_replaced(example_package):
    run_example_kernel(example_package)
    for path in (example_package.parent / "cache").rglob("*.nb[ic]"):
        path.write_bytes(path.read_bytes()[:20])
    assert run_example_kernel(example_package) == ["compiled", "2"]
    assert run_example_kernel(example_package) == ["2"]


def test_cache_file_with_flipped_bit_is_replaced(example_package):
    kernel_path = example_package / "kernel.py"
    kernel_path.write_text(kernel_path.read_text().replace("return DOUBLED", "return 0x12345678"))
    run_example_kernel(example_package)
    [path] = (example_package.parent / "cache").rglob("*.nbc")
    content, constant = path.read_bytes(), (0x12345678).to_bytes(4, "little")
    # The constant is an operand in the machine code, so the file can still be unpickled.
    path.write_bytes(content.replace(constant, (0x12345679).to_bytes(4, "little")))

    assert run_example_kernel(example_package) == ["compiled", str(0x12345678)]
    assert run_example_kernel(example_package) == [str(0x12345678)]


def test_only_superseded_and_unused_kernel_directories_are_deleted(example_package):
    run_example_kernel(example_package)
    root = example_package.parent / "cache"
    [current_directory] = root.iterdir()
    cases = [  # directory name, file name, days since the last use, whether it is kept
        ("monitor.kernel-00000000000a", "a.nbc", 8, False),
        ("00000000000b", "a.nbi", 8, False),
        ("monitor.kernel-00000000000c", "a.nbc", 1, True),
        ("monitor.other-00000000000d", "a.nbc", 8, True),
        ("00000000000e", "notes.txt", 8, True),
        ("other_project", "a.nbc", 8, True),
    ]
    for name, file_name, age_days, _ in cases:
        (root / name / "package").mkdir(parents=True)
        (root / name / "package" / file_name).touch()
        os.utime(root / name, (time.time() - age_days * 86400,) * 2)
    os.utime(current_directory, (0, 0))

    assert run_example_kernel(example_package) == ["2"]

    expected_names = {current_directory.name, *(name for name, *_, is_kept in cases if is_kept)}
    assert {path.name for path in root.iterdir()} == expected_names


def find_expected_imports(path):
    """Find the files of `monitor` that `path` imports, with Python's parser and import system."""
    module_names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            module_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            module_names.add(node.module)
            if PACKAGE_DIRECTORY.parent.joinpath(*node.module.split(".")).is_dir():
                module_names |= {f"{node.module}.{alias.name}" for alias in node.names}
    own_names = [name for name in module_names if name.partition(".")[0] == "monitor"]
    return {Path(spec.origin) for spec in map(importlib.util.find_spec, own_names) if spec}


def test_dependencies_include_every_import_of_every_module():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        assert find_expected_imports(path) <= find_source_dependencies(path), path
