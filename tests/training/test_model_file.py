import numpy as np
import pytest

from monitor.training.model_file import TrainedModel, save_model


def test_failed_save_leaves_previous_model_unchanged(tmp_path):
    path = tmp_path / "model.npz"
    save_model(path, {"centres": np.arange(3)})
    digest = TrainedModel(path).digest

    with pytest.raises(ValueError, match="allow_pickle"):  # raised after the first array is written
        save_model(path, {"centres": np.arange(4), "invalid": np.array([None])})

    assert TrainedModel(path).digest == digest
    assert list(tmp_path.iterdir()) == [path]
