import os

import pytest
import torch

os.environ["BRAZE_VERIFY_EACH_PASS"] = "1"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
