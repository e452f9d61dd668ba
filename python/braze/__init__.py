"""Braze, an ahead-of-time compiler for PyTorch models.

Importing this package loads neither PyTorch nor LLVM; compiling does.
"""

from braze import _runtime
from braze.compilation import check, compile, compile_generation, lower
from braze.device import Device, DeviceTensor, devices
from braze.errors import (
    ArtifactError,
    BrazeError,
    CaptureError,
    DeviceLostError,
    DeviceMemoryError,
    DeviceUnavailableError,
    ExecutionError,
    InputError,
    InternalError,
    UnsupportedOpError,
    VerificationError,
)
from braze.executable import Executable, TensorSpec, load
from braze.generation import Generator
from braze.profiling import Profile
from braze.quantization import Quantization
from braze.training import TrainingStep, compile_training

__version__ = _runtime.version

__all__ = [
    "ArtifactError",
    "BrazeError",
    "CaptureError",
    "Device",
    "DeviceLostError",
    "DeviceMemoryError",
    "DeviceTensor",
    "DeviceUnavailableError",
    "Executable",
    "ExecutionError",
    "Generator",
    "InputError",
    "InternalError",
    "Profile",
    "Quantization",
    "TensorSpec",
    "TrainingStep",
    "UnsupportedOpError",
    "VerificationError",
    "check",
    "compile",
    "compile_generation",
    "compile_training",
    "devices",
    "load",
    "lower",
]
