"""examples/denoise."""

import numpy as np
import pytest
import soundfile
from processes import ROOT, assert_fails, run

EXAMPLE = ROOT / "examples" / "denoise"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("denoise")
    run("python", EXAMPLE / "export.py", "denoise.braze", cwd=folder)
    (folder / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    return folder


def denoise(folder, name):
    script = f"import runpy; runpy.run_path({str(EXAMPLE / 'denoise.py')!r}, run_name='__main__')"
    return run("python", "-c", script, "denoise.braze", name, "clean.wav", cwd=folder)


def test_the_example_removes_hiss_without_pytorch(folder):
    for rate, channels, subtype in [(16000, 1, "PCM_16"), (44100, 2, "PCM_24"), (8000, 1, "FLOAT")]:
        time = np.arange(3 * rate + 1)[:, None] / rate
        notes = 0.3 * np.sin(2 * np.pi * 440 * (1 + time // 0.5) * time) * (time % 0.5 < 0.3)
        hiss = 0.05 * np.random.default_rng(0).standard_normal((len(time), channels))
        soundfile.write(folder / "noisy.wav", notes + hiss, rate, subtype)

        assert denoise(folder, "noisy.wav").stderr == ""
        clean, own_rate = soundfile.read(folder / "clean.wav", always_2d=True)
        assert (own_rate, clean.shape) == (rate, hiss.shape)
        assert np.linalg.norm(clean - notes) < np.linalg.norm(hiss) / 3

    for length in (0, 1, 700):
        soundfile.write(folder / "silent.wav", np.zeros(length), 8000)
        assert denoise(folder, "silent.wav").stderr == ""
        np.testing.assert_array_equal(soundfile.read(folder / "clean.wav")[0], np.zeros(length))
    assert_fails(denoise(folder, "denoise.braze"), "Error opening 'denoise.braze'")
