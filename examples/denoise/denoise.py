"""Removes steady noise from a WAV file with the model that export.py saves, and without PyTorch.

python denoise.py denoise.braze noisy.wav clean.wav
"""

import argparse
import sys

import soundfile

import braze


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "noisy", "clean"):
        parser.add_argument(name)
    options = parser.parse_args()
    try:
        with soundfile.SoundFile(options.noisy) as file:
            frames = file.read(dtype="float32", always_2d=True)
        if len(frames):
            frames = braze.load(options.model)(frames.T).T
        with open(options.clean, "wb") as out:
            soundfile.write(out, frames, file.samplerate, file.subtype, format=file.format)
    except (braze.BrazeError, soundfile.SoundFileError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
