"""Training in several processes, as `torchrun` starts them."""

import os
import subprocess
import sys
from pathlib import Path


def test_two_processes_under_torchrun():
    script = Path(__file__).with_name("together.py")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, *launcher, "--nproc-per-node=2", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert all(f"process {rank} is done" in result.stdout for rank in (0, 1)), result.stderr
