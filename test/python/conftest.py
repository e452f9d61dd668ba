import os
import uuid

import pytest
import torch

os.environ["BRAZE_VERIFY_EACH_PASS"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["BRAZE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch):
    """So that no test depends on which ran before it."""
    monkeypatch.setenv("BRAZE_CACHE_DIR", f"{os.environ['BRAZE_CACHE_DIR']}/{uuid.uuid4()}")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
