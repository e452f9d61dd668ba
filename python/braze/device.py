"""The devices of this machine, and tensors that stay on one."""

from __future__ import annotations

from dataclasses import dataclass, field

from braze import _runtime
from braze._run import conversion, plugins
from braze.errors import DeviceUnavailableError

# DLPack's number for CUDA's legacy default stream, which is also CUDA's own.
DEFAULT_STREAM = 1
# DLPack's value for a consumer that does its own synchronization.
NO_STREAM = -1
_DLPACK_HOST = (1, 0)


@dataclass(frozen=True)
class Device:
    """What `braze.devices` tells about one device. It prints as a line."""

    name: str
    """What `device=` takes, such as `cuda:0`."""
    present: bool
    reason: str
    """Why the device is not present."""
    model: str
    arch: str
    memory: int
    """In bytes."""
    holder: int | None
    """The id of the process that holds the device exclusively."""
    _line: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._line


def devices() -> list[Device]:
    """Each device, and each kind of device that is absent. None of them is opened."""
    broken = []
    for kind in plugins.list_kinds():
        try:
            plugins.load_driver(kind)
        except DeviceUnavailableError as error:
            broken.append(
                Device(kind, False, str(error), "", "", 0, None, f"{kind} absent: {error}")
            )
    return [
        Device(d.name, not d.absence, d.absence, d.model, d.arch, d.bytes, d.holder or None, str(d))
        for d in _runtime.list_devices()
    ] + broken


class DeviceTensor:
    """A tensor in a device's memory, from `Executable.to_device` or from a call that took one.

    Other libraries take it through DLPack. It keeps its device open.
    """

    def __init__(self, native: _runtime.DeviceTensor) -> None:
        self._native = native
        self.device: str = native.device
        self.dtype: str = native.dtype
        self.shape: tuple[int, ...] = tuple(native.shape)

    def numpy(self) -> conversion.Array:
        """A copy in host memory, made after the work in the default stream."""
        return conversion.to_numpy(self._native.copy_to_host(DEFAULT_STREAM))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        queue = DEFAULT_STREAM if stream is None or stream <= 0 else stream
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            if copy:
                return _runtime.DeviceTensor(self._native, queue).to_capsule()
            capsule = self._native.to_capsule()
            if stream != NO_STREAM:
                self._native.hand_over(queue)
            return capsule
        if tuple(dl_device) != _DLPACK_HOST:
            raise BufferError(f"a tensor on {self.device} can go only there or to the host")
        if copy is False:
            raise BufferError(f"a tensor on {self.device} cannot reach the host without a copy")
        return self._native.copy_to_host_capsule(queue)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.dlpack_device

    def __repr__(self) -> str:
        return f"<braze.DeviceTensor: {self.dtype}{list(self.shape)} on {self.device}>"
