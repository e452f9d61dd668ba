from collections.abc import Callable
from typing import overload

from braze._tensors import Array

_Spec = tuple[str, str, tuple[int | str, ...]]

class Signature:
    name: str
    input_structure: str
    output_structure: str
    reads_only_values: bool
    inputs: list[_Spec]
    outputs: list[_Spec]

class Artifact:
    device: str
    @staticmethod
    def read(path: bytes) -> Artifact: ...

class Model:
    device: str
    attached: bool
    tensor_names: list[str]
    weight_bytes: int
    metadata: str
    entries: list[Signature]
    @overload
    def __init__(self, artifact: Artifact, ordinal: int, threads: int, wait: float, /) -> None: ...
    @overload
    def __init__(self, other: Model, /) -> None: ...
    def run(self, entry: int, inputs: list[Array]) -> list[Array]: ...
    def run_on_device(
        self, entry: int, inputs: list[object], queue: int, allocate: Callable[..., object]
    ) -> None: ...
    def expect_runnable(self) -> None: ...
    def attach(self) -> None: ...
    def detach(self) -> None: ...
    def load_weights(self, tensors: dict[str, Array]) -> None: ...
    def write_state(self, name: str, value: Array) -> None: ...
    def save(self, path: bytes, metadata: str, with_weights: bool) -> None: ...
    def describe(self) -> str: ...

class DeviceReport:
    name: str
    absence: str
    model: str
    arch: str
    bytes: int
    holder: int

def list_devices() -> list[DeviceReport]: ...

class DeviceTensor:
    device: str
    dlpack_device: tuple[int, int]
    dtype: str
    shape: list[int]
    @overload
    def __init__(self, model: Model, dtype: str, shape: list[int], /) -> None: ...
    @overload
    def __init__(self, model: Model, source: Array, /) -> None: ...
    def to_capsule(self) -> object: ...
    def copy_to_host(self, queue: int) -> Array: ...

class DirectCall:
    def __init__(self, model: Model, entry: int, /) -> None: ...
    def run(self, arguments: tuple[object, ...], /) -> tuple[object, ...] | None: ...

class Profile:
    rows: list[tuple[str, str, int, float, float, float]]
    def __init__(self, model: Model, entry: int, inputs: list[Array], /) -> None: ...
    def to_table(self) -> str: ...
    def to_chrome_trace(self) -> str: ...
