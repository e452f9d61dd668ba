"""Ctrl-C, forks, and running out of disk or memory."""

import contextlib
import io
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from agreement import sample
from processes import RUNTIME_LIBRARY, interrupted_by, run_python
from torch import nn

import braze


@contextlib.contextmanager
def files_limited_to(size):
    """Writing then fails as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


class Halving(nn.Module):
    """Never ends for an infinity."""

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, x):
        while bool(x.sum() > 1):
            x = x / 2
            self.steps.add_(1)
        return self.steps.clone()


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_ctrl_c_stops_an_endless_loop_and_changes_nothing(device):
    compiled = braze.compile(
        Halving().eval(), torch.tensor([4.0]), frontend="script", device=device
    )
    for endless in (torch.tensor([torch.inf]), np.array([np.inf], np.float32)):
        with interrupted_by(signal.SIGALRM):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            compiled(endless)
    assert compiled(torch.tensor([8.0])).item() == 3


def test_ctrl_c_stops_a_compile(monkeypatch):
    stages = []

    def begin(self, stage):
        stages.append(stage)
        if len(stages) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def many_kernels(x):
        return [x[i:].cumsum(0).exp() for i in range(200)]

    with monkeypatch.context() as patch, interrupted_by(signal.SIGINT):
        patch.setattr(braze._compile.progress.Progress, "begin", begin)
        braze.compile(many_kernels, sample(300))
    assert "verify" not in stages
    assert braze.compile(torch.neg, torch.ones(1))(torch.ones(1)).item() == -1


def test_a_call_releases_the_gil():
    compiled = braze.compile(Halving().eval(), torch.tensor([4.0]), frontend="script")
    # The loop ends only if this other thread gets to run.
    main = threading.main_thread().ident
    with interrupted_by(signal.SIGINT):
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()
        compiled(torch.tensor([torch.inf]))


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    path, x = tmp_path / "m.braze", sample(1, 256)
    braze.compile(nn.ReLU().eval(), x).save(path)
    old, large = path.read_bytes(), braze.compile(nn.Linear(256, 256).eval(), x)
    with files_limited_to(100_000), pytest.raises(braze.ArtifactError, match="cannot write"):
        large.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [old]


def test_a_full_disk_while_compiling():
    run_python("""
        import braze, pytest, resource, torch
        x, unlimited = torch.ones(4), resource.RLIM_INFINITY
        braze.compile(torch.neg, x)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, unlimited))
        with pytest.raises(braze.ArtifactError):
            braze.compile(torch.exp, x, cache=False)
        resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        torch.testing.assert_close(braze.compile(torch.exp, x, cache=False)(x), x.exp())
    """)


def test_running_out_of_memory(tmp_path):
    program = """
        import braze, pytest, resource, sys, torch
        x, unlimited = torch.ones(1, 4096), resource.RLIM_INFINITY
        braze.compile(torch.nn.Linear(4096, 4096).eval(), x).save(sys.argv[1])
        outer = braze.compile(lambda x: x.t() * x, x, dynamic_shapes=[{1: "n"}])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), unlimited))
        for attempt in (
            lambda: braze.load(sys.argv[1]),
            lambda: outer(torch.ones(1, 20000)),
            lambda: braze.compile(torch.exp, x, cache=False),
        ):
            with pytest.raises(braze.DeviceMemoryError):
                attempt()
        assert outer(x[:, :2]).tolist() == [[1, 1], [1, 1]]
    """
    run_python(program, tmp_path / "m.braze")


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_sizes_that_overflow_are_refused(device):
    def cube(n: int):
        return torch.ones(n, n, n).cumsum(0)

    compiled = braze.compile(cube, (2,), frontend="script", device=device)
    for n in (2**20, 2**21, 2**22, 2**32, 2**62):
        with pytest.raises((braze.DeviceMemoryError, braze.ExecutionError, braze.InputError)):
            compiled(n)
    assert torch.equal(compiled(3), cube(3))


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_each_call_sees_one_whole_set_of_weights(device):
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False)).eval()
    # Either set gives the identity, and a mixture would not.
    states = [{"0.weight": torch.eye(16) * k, "1.weight": torch.eye(16) / k} for k in (2, 8)]
    model.load_state_dict(states[0])
    x = sample(4, 16)
    compiled = braze.compile(model, x, device=device)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(compiled, x) for _ in range(300)]
        while not calls[-1].done():
            states.reverse()
            compiled.load_state_dict(states[0])
    assert all(torch.equal(call.result(), x) for call in calls)


def test_a_loaded_model_outlives_its_file(tmp_path):
    x, path = sample(2, 64), tmp_path / "m.braze"
    model = nn.Linear(64, 64).eval().requires_grad_(False)
    braze.compile(model, x).save(path)
    braze.compile(nn.ReLU().eval(), x).save(tmp_path / "other.braze")
    models = braze.load(path), braze.load(io.BytesIO(path.read_bytes()))
    # Unlike saving, copying writes into the same file.
    shutil.copyfile(tmp_path / "other.braze", path)
    for loaded in models:
        torch.testing.assert_close(loaded(x), model(x))


def test_a_fork_while_other_threads_call():
    run_python("""
        import braze, numpy as np, os, signal, threading, torch
        torch.set_num_threads(1)
        x = np.ones((256, 256), np.float32)
        compiled = braze.compile(torch.nn.Linear(256, 256).eval(), torch.from_numpy(x))
        expected, is_done = compiled(x), False

        def call():
            while not is_done:
                compiled(x)
                compiled.detach()

        threads = [threading.Thread(target=call) for _ in range(3)]
        for thread in threads:
            thread.start()
        statuses = []
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(20)
                compiled.detach()
                os._exit(not np.array_equal(compiled(x), expected))
            statuses.append(os.waitpid(child, 0)[1])
        is_done = True
        assert not any(statuses), statuses
    """)


class Endless(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(1))

    def forward(self):
        while bool(self.level > 0):
            self.level.sqrt_()
        return self.level.clone()


def test_a_child_that_is_forked_in_a_long_call_can_free_the_model(tmp_path):
    braze.compile(torch.jit.script(Endless().eval()), (), verify=False).save(tmp_path / "m.braze")
    program = """
        import ctypes, os, sys, threading, time
        runtime, model, results = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.c_void_p()
        assert not runtime.brazeLoadModel(sys.argv[2].encode(), None, ctypes.byref(model))
        call = model, None, ctypes.c_size_t(0), ctypes.byref(results)
        (caller := threading.Thread(target=runtime.brazeRunModel, args=call)).start()
        start = time.process_time()
        while time.process_time() < start + 0.3:
            assert caller.is_alive()
            time.sleep(0.05)
        if not (child := os.fork()):
            status = runtime.brazeRunModel(*call)
            runtime.brazeFreeModel(model)
            os._exit(status == 0)
        print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert run_python(program, RUNTIME_LIBRARY, tmp_path / "m.braze") == "0\n"


def test_a_forked_child_can_compile():
    run_python("""
        import braze, os, signal, torch
        torch.set_num_threads(1)
        x = torch.ones(4)
        braze.compile(torch.neg, x, cache=False)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(not torch.equal(braze.compile(torch.square, x + 1, cache=False)(x + 2), x + 8))
        assert os.waitpid(child, 0)[1] == 0
    """)
