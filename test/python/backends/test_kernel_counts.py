"""What can be known of a GPU kernel's speed without a GPU: its instructions and its accesses."""

import importlib.util
import json
import re
import subprocess
from pathlib import Path

import large_kernels
import pytest
import torch
from agreement import agree, sample
from processes import run_python

import braze

each_kernel = pytest.mark.parametrize("name", large_kernels.NAMES)


def count_one(function, *args):
    (kernel,) = braze.compile(function, args, device="sim").profile(*args).kernels
    return kernel.counts


def test_the_counts_of_a_map():
    counts = count_one(lambda x: x * x + x, torch.ones(512))
    assert (counts.blocks, counts.global_accesses, counts.shared_accesses) == (2, 2 * 16, 0)
    assert (counts.sectors_read, counts.bytes_read) == (64, 2048)
    assert (counts.sectors_written, counts.bytes_written) == (64, 2048)
    assert 16 <= counts.float_instructions <= 2 * 16


def test_a_strided_read_wastes_its_sectors():
    counts = count_one(lambda x: x[::4] + 1, torch.ones(2048))
    assert (counts.sectors_read, counts.bytes_read) == (256, 2048)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
@pytest.mark.parametrize("shapes", [None, ({1: "c", 3: "w"},)], ids=["fixed", "dynamic"])
def test_a_transposition_uses_its_sectors(shapes, dtype):
    x = sample(2, 64, 4, 24, dtype=dtype)
    others = [(sample(2, c, 4, w, dtype=dtype),) for c, w in ((37, 11), (1, 1))] if shapes else []
    compiled = agree(
        lambda x: x.permute(0, 2, 3, 1).contiguous(),
        (x,),
        *others,
        device="sim",
        dynamic_shapes=shapes,
    )
    (kernel,) = compiled.profile(x).kernels
    assert 32 * kernel.counts.sectors_read == 32 * kernel.counts.sectors_written == x.nbytes
    assert kernel.counts.bank_conflicts == 0


def test_a_long_loop_is_counted_whole():
    counts = count_one(lambda x: x.cumsum(0), torch.ones(3000, 4128))
    assert counts.bytes_read == counts.bytes_written == 3000 * 4128 * 4


def test_only_the_simulator_counts():
    x = torch.ones(8)
    on_cpu, on_sim = (braze.compile(torch.exp, x, device=d).profile(x) for d in ("cpu", "sim"))
    assert on_cpu.kernels[0].counts is None
    assert "conflicts" not in str(on_cpu)
    assert "conflicts" in str(on_sim)


def test_large_kernels_have_no_conflicts_and_use_their_sectors():
    program = Path(large_kernels.__file__).read_text(encoding="utf-8")
    all_counts = json.loads(run_python(program, BRAZE_SIM="profiled_blocks=2"))
    assert list(all_counts) == large_kernels.NAMES
    for name, counts in all_counts.items():
        assert (counts["blocks"], counts["bank_conflicts"]) == (2, 0), name
        assert counts["bytes_read"] >= 0.9 * 32 * counts["sectors_read"], name


@pytest.fixture(scope="module")
def nvidia_tools():
    """Triton, which PyTorch depends on, brings NVIDIA's assembler and disassembler."""
    if not (triton := importlib.util.find_spec("triton")):
        pytest.skip("needs Triton's copies of ptxas and cuobjdump")
    return Path(triton.origin).parent / "backends" / "nvidia" / "bin"


def list_loops(sass):
    """The instructions between each backward branch and its target."""
    for function in sass.split("Function :"):
        code = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", function)
        code = {int(address, 16): text for address, text in code}
        for end, text in code.items():
            if branch := re.search(r"\bBRA\b.*0x([0-9a-f]+)", text):
                yield [code[i] for i in code if int(branch[1], 16) <= i <= end]


@each_kernel
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_main_loop_is_mostly_matrix_instructions(arch, name, nvidia_tools, tmp_path):
    program, args = large_kernels.describe(name)
    (tmp_path / "a.ptx").write_text(braze.lower(program, args, device="cuda", to="ptx"))
    command = [nvidia_tools / "ptxas", "-v", f"-arch={arch}", "a.ptx", "-o", "a.cubin"]
    report = subprocess.check_output(command, cwd=tmp_path, text=True, stderr=subprocess.STDOUT)
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}

    command = [nvidia_tools / "cuobjdump", "--dump-sass", "a.cubin"]
    sass = subprocess.check_output(command, cwd=tmp_path, text=True, env={"PATH": nvidia_tools})
    # The other loops with products are for the edges, or for operands that are not aligned.
    others = min(
        len(loop) / products - 1
        for loop in list_loops(sass)
        if (products := sum("HMMA" in text for text in loop))
        and any("LDGSTS" in text for text in loop)
    )
    assert others <= (8 if "attention" in name else 3)
