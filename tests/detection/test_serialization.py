"""The memory-mapped file format of catalogs."""

import numpy as np
import pytest

from monitor.detection.serialization import load_memory_mapped, save_for_mapping


def test_loaded_catalog_is_equal_with_aligned_read_only_mapped_arrays(tmp_path, catalog):
    save_for_mapping(tmp_path / "catalog", (catalog, np.empty((0, 3))))
    loaded, empty_array = load_memory_mapped(tmp_path / "catalog")
    assert empty_array.shape == (0, 3)
    np.testing.assert_equal(vars(loaded), vars(catalog))
    for record in (*loaded.references, loaded.vocabulary):
        for array in record:
            assert not array.flags.writeable
            assert not array.flags.owndata
            assert array.ctypes.data % 64 == 0


@pytest.mark.parametrize("length", [0, 3, 8, 20, -1])
def test_truncated_file_is_rejected(tmp_path, length):
    path = tmp_path / "array"
    save_for_mapping(path, np.arange(100))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"empty|corrupt"):
        load_memory_mapped(path)
