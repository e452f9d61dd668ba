from braze._runtime import Artifact
from braze._tensors import Array

class Stage: ...

class Options:
    def __init__(
        self,
        device: str,
        archs: list[str],
        input_structure: str,
        output_structure: str,
        verifies_each_pass: bool,
    ) -> None: ...

def compile(program: str, weights: dict[str, Array], options: Options) -> Artifact: ...
def lower(program: str, stage: Stage, options: Options) -> str: ...
