import enum
from collections.abc import Callable
from typing import Any, ClassVar, overload

from braze._run.conversion import Array
from braze._runtime import Artifact

class Stage: ...

class Backend:
    def __init__(
        self, *, device: str, precision: str, without: list[str], tensor_cores: bool, quantize: str
    ) -> None: ...

class Means:
    override: ClassVar[Means]
    decomposition: ClassVar[Means]
    fallback: ClassVar[Means]
    __members__: ClassVar[dict[str, Means]]
    name: str

class Answer:
    function: str
    def __init__(self, function: str, reason: str, /) -> None: ...

class Resolver:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(
        self,
        overrides: list[str],
        knows: Callable[[str], bool],
        resolve: Callable[[Means, str, str], Answer],
        /,
    ) -> None: ...

class Observation:
    results: Observation
    inputs: Observation
    errors: Observation

class Options:
    cache_directory: bytes
    cache_bytes: int
    observation: Observation
    def __init__(
        self,
        backend: Backend,
        archs: list[str],
        constants: list[str],
        verifies_each_pass: bool,
        dump_directory: str,
        on_stage: Callable[[str], None] | None,
        resolver: Resolver,
    ) -> None: ...
    def check_signals(self) -> None: ...
    def answer_calls(
        self,
        answer: Callable[[int, list[Any]], None],
        takes_addresses: Callable[[int], bool] | None,
    ) -> None: ...

class SizeRange:
    def __init__(
        self, symbol: str, least: int | None, most: int | None, hint: int | None, /
    ) -> None: ...

class Source:
    def __init__(
        self,
        text: str,
        input_structure: str,
        output_structure: str,
        ranges: list[SizeRange],
        expendable_inputs: list[int],
        exact_weights: list[str],
        weight_bounds: dict[str, tuple[int, int]],
        plans: list[str],
        /,
    ) -> None: ...

class LayerFacts:
    module: str
    place: str
    format: str
    parameters: list[str]
    is_observed: bool
    channels: int
    is_quantized: bool

class Guard:
    blames_input: bool
    is_declared: bool
    condition: str
    message: str
    place: str

class Report:
    guards: list[Guard]
    fallbacks: list[tuple[str, str]]
    coarse_types: set[str]
    changes_attributes: bool
    kernels: int
    launches: int
    arena_bytes: str
    is_cached: bool

class Size:
    constant: int | None
    symbols: set[str]
    def __init__(self, value: int, /) -> None: ...
    @staticmethod
    def symbol(name: str, /) -> Size: ...
    def to_mlir(self, aliases: dict[str, str], /) -> str: ...
    def __neg__(self) -> Size: ...
    def __add__(self, other: Size | int, /) -> Size: ...
    def __sub__(self, other: Size | int, /) -> Size: ...
    def __mul__(self, other: Size | int, /) -> Size: ...
    def __floordiv__(self, other: Size | int, /) -> Size: ...
    def __mod__(self, other: Size | int, /) -> Size: ...
    def min(self, other: Size | int, /) -> Size: ...
    def max(self, other: Size | int, /) -> Size: ...
    def is_known_non_negative(self) -> bool: ...
    def evaluate(self, values: dict[str, int], /) -> int | None: ...

class Handle: ...

class ResultKind(enum.Enum):
    none = ...
    tensor = ...
    parts = ...
    integer = ...
    real = ...
    boolean = ...
    sequence = ...
    other = ...

class Result:
    kind: ResultKind
    handle: Handle
    size: Size | None
    real: float | None
    dtype: str
    shape: list[Size]
    strides: list[Size] | None
    identity: int
    storage: int
    elements: list[Result]

class OutcomeKind(enum.Enum):
    done = ...
    unsupported = ...
    invalid = ...
    assumption = ...

class Outcome:
    kind: OutcomeKind
    reason: str
    results: list[Result]
    draws_random_numbers: bool
    falls_back: bool
    written: list[int]
    sizes: list[Size]

class Role(enum.Enum):
    argument = ...
    weight = ...
    strided_weight = ...
    operand = ...

class CallEvaluator:
    def __init__(self, resolver: Resolver, default_dtype: str, /) -> None: ...
    def parse_size(self, text: str, /) -> Size: ...
    def add_tensor(self, shape: list[Size], dtype: str, role: Role, /) -> Result: ...
    def call(
        self, callee: str, operands: list[Any], writes: list[int], result_count: int, /
    ) -> Outcome: ...
    def accept(self, sizes: list[Size], /) -> None: ...

def describe_condition(condition: Size, /) -> str: ...
def find_solution(conditions: list[Size], start: dict[str, int], /) -> dict[str, int] | None: ...
def is_implied(condition: Size, facts: list[Size], /) -> bool: ...
def release_free_memory() -> None: ...
def load_plugin(path: bytes) -> None: ...
def compile(
    sources: list[Source], weights: Callable[[str], Array], options: Options
) -> tuple[Artifact, Report]: ...
def check(sources: list[Source], options: Options) -> Report: ...
def list_layers(sources: list[Source], options: Options) -> list[list[LayerFacts]]: ...
def lower(
    sources: list[Source], weights: Callable[[str], Array], stage: Stage, options: Options
) -> str: ...
def list_rules() -> list[str]: ...
