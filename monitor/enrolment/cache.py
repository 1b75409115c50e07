"""The on-disk cache of enrolment results. Entries are memory-mapped, so processes share them."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from monitor.detection.serialization import load_memory_mapped, save_for_mapping
from monitor.jit.kernel_cache import find_source_dependencies, get_cache_directory


class CacheSection(NamedTuple):
    """A subdirectory of the cache directory, with least-recently-used eviction."""

    directory_name: str
    max_entry_count: int


def load_or_build[T](section: CacheSection, key: str, build: Callable[[], T]) -> T:
    """Return the cached value of `key`, or call `build` and cache its result.

    A corrupt entry is rebuilt. If the cache is not writable, the result is returned uncached.
    """
    file_name = hashlib.sha256((_hash_enrolment_sources() + key).encode()).hexdigest()[:32]
    path = get_cache_directory() / section.directory_name / file_name
    value: T
    try:
        value = load_memory_mapped(path)
    except OSError, ValueError:
        pass
    else:
        with contextlib.suppress(OSError):
            os.utime(path)  # the modification time records the last use
        return value
    value = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        save_for_mapping(path, value)
        _evict_least_recently_used(path.parent, section.max_entry_count)
        value = load_memory_mapped(path)
    return value


def list_enrolment_sources() -> list[Path]:
    """Return the source files that can affect an enrolment result.

    The list is derived from the imports of the catalog loader, so it follows renamed and added
    modules. Subpackages are included whole, because some modules only run as subprocesses.
    """
    imported_paths = find_source_dependencies(Path(__file__).with_name("catalog_loader.py"))
    subpackages = {path.parent for path in imported_paths} - {Path(__file__).parents[1]}
    return sorted(imported_paths.union(*(directory.glob("*.py") for directory in subpackages)))


@cache
def _hash_enrolment_sources() -> str:
    """Hash the enrolment code, so that any change to it invalidates all cache entries."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, list_enrolment_sources()))).hexdigest()


def _evict_least_recently_used(directory: Path, max_entry_count: int) -> None:
    # Hidden files are the temporary files of concurrent writers.
    paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    if len(paths) > max_entry_count:
        for path in sorted(paths, key=lambda path: path.stat().st_mtime)[:-max_entry_count]:
            path.unlink()
