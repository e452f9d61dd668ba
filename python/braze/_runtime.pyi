from typing import overload

from braze._tensors import Array

_Spec = tuple[str, str, tuple[int | str, ...]]

class Signature:
    name: str
    input_structure: str
    output_structure: str
    inputs: list[_Spec]
    outputs: list[_Spec]

class Artifact:
    @staticmethod
    def read(path: bytes) -> Artifact: ...

class Model:
    device: str
    weight_bytes: int
    metadata: str
    entries: list[Signature]
    @overload
    def __init__(self, artifact: Artifact, threads: int, /) -> None: ...
    @overload
    def __init__(self, other: Model, /) -> None: ...
    def run(self, entry: int, inputs: list[Array]) -> list[Array]: ...
    def save(self, path: bytes, metadata: str) -> None: ...
    def describe(self) -> str: ...
