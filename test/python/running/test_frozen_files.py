"""Files and checkpoints from released versions; test/formats/README.md describes each."""

import numpy as np
import pytest
import torch
from agreement import DEVICE
from processes import ROOT
from torch import nn

import braze

FORMATS = ROOT / "test" / "formats"


def test_a_training_checkpoint_resumes():
    saved = torch.load(FORMATS / "checkpoint1.pt")
    model = nn.Sequential(
        nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 2)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    step = braze.compile_training(
        model, saved["batches"][0], optimizer, loss_fn=nn.MSELoss(), accumulate=2, device=DEVICE
    )
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    step.load_state_dict(saved["step"])
    torch.testing.assert_close([step(*batch) for batch in saved["batches"]], saved["losses"])
    torch.testing.assert_close(model.state_dict(), saved["final"])


def test_format_1_with_state_and_simulated_code_still_loads():
    loaded = braze.load(FORMATS / "format1-state.braze")
    x = np.ones((2, 3), np.float32)
    np.testing.assert_allclose(loaded(x), np.arange(3) + 4 / 3, rtol=1e-6)
    loaded.load_state_dict({"layer.weight": np.diag(np.float32([99, 0, 0]))})
    np.testing.assert_allclose(loaded(x), np.array([2, 1, 2]) + 4 / 3, rtol=1e-6)
    assert loaded.profile(x).kernels


def test_format_1_with_writes_in_place_still_loads():
    loaded = braze.load(FORMATS / "format1-writes.braze")
    x = np.float32([1, 2, 3])
    assert loaded(x, np.array([2, 0])).tolist() == [3, 1]
    with pytest.raises(braze.ExecutionError):
        loaded(x, np.array([3, 0]))
    assert x.tolist() == [2, 8, 18]
    loaded.load_state_dict({"scale": np.float32([0.5, 0, -1])})
    loaded(x, np.array([0, 0]))
    assert x.tolist() == [2, 0, -36]


def test_format_1_with_state_that_grows_still_loads():
    loaded = braze.load(FORMATS / "format1-sizes.braze")
    assert loaded(np.float32([3])).tolist() == [2, 4, 6]
    assert loaded(np.float32([4, 5])).tolist() == [3, 6, 9, 12, 15]


def test_format_1_still_loads():
    loaded = braze.load(FORMATS / "format1.braze")
    assert loaded.metadata == {"format": 1}
    table = np.arange(12, dtype=np.float32).reshape(4, 3) / 4
    x, index = np.array([[1, -2, 3], [0.5, 0, -1]], np.float32), np.array([3, 0])
    result = loaded(x, index)
    np.testing.assert_allclose(result.scores, np.sin(x @ table.T), atol=1e-6)
    np.testing.assert_array_equal(result.rows, table[index])
    np.testing.assert_array_equal(result.positive, x[x > 0])
    with pytest.raises(braze.ExecutionError, match="index 4 is out of bounds for size 4"):
        loaded(x, np.array([0, 4]))


def test_format_1_keeps_its_stream_and_takes_its_whole_state_dict(tmp_path):
    loaded, x = braze.load(FORMATS / "format1-random.braze"), np.zeros(4, np.float32)
    assert loaded.clone()(x).tolist() == loaded(x).tolist() == [848, 516, 45, 105]
    loaded.save(tmp_path / "again.braze")
    again = braze.load(tmp_path / "again.braze")
    again.load_state_dict({"scale": torch.tensor(2.0), "unused": torch.zeros(1)})
    assert (again(x) / 2).tolist() == [902, 214, 193, 232]


def test_format_1_with_a_language_model_still_loads():
    loaded = braze.load(FORMATS / "format1-language.braze", mmap=True)
    assert (loaded.length, loaded.context) == (2, 16)
    tokens = loaded.generate(np.array([[3, 4, 5]]), max_new_tokens=6)
    assert tokens.tolist() == [[3, 4, 5, 11, 3, 3, 3, 3, 3]]
