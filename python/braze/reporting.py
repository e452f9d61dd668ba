"""What Braze tells about a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from braze._compile.diagnostics import describe_unsupported
from braze._run import pages
from braze._run.files import PathLike
from braze.errors import UnsupportedOp


@dataclass(frozen=True)
class Guard:
    """A check that turns some inputs away."""

    condition: str
    """What the dynamic sizes must satisfy, such as `length <= 512`; empty for a check of values."""
    message: str
    place: str
    is_from_capture: bool
    """False if the inputs that it excludes do not fit the model's operators."""
    is_declared: bool = False
    """Whether it is a bound from `dynamic_shapes`."""

    def __str__(self) -> str:
        return (self.condition or self.message) + (f"  ({self.place})" if self.place else "")


@dataclass(frozen=True)
class Fallback:
    """One use of an operator that runs in PyTorch."""

    name: str
    place: str

    def __str__(self) -> str:
        return self.name + (f"  ({self.place})" if self.place else "")


@dataclass(frozen=True)
class QuantizedLayer:
    """What `quantize` has made of a matrix product, a convolution or an embedding table."""

    name: str
    place: str
    format: str
    error: float | None
    """The relative distance of its result from the float layer's, on the same input."""

    def __str__(self) -> str:
        return f"{self.name}: {self.format}" + (f", error {self.error:.2%}" if self.error else "")


@dataclass
class Report:
    """A compiled model's facts, which show as a table in a terminal and in a notebook.

    A loaded model knows only its signature and weights.
    """

    signature: str = ""
    weight_bytes: int = 0
    quantize: str | None = None
    """The format that the weights were quantized to."""
    layers: list[QuantizedLayer] = field(default_factory=list)
    error: float | None = None
    """The quantized model's relative distance from the float one, where that was measured."""
    frontend: str = ""
    guards: list[Guard] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    kernels: int = 0
    launches: int = 0
    arena_bytes: str = ""
    """The arena's size in bytes, as an expression if sizes are dynamic."""
    rounds_to: tuple[str, ...] = ()
    """The types with fewer digits than float32 that results may pass through."""
    verification: str = ""
    is_random: bool = False
    is_cached: bool = False
    """Whether the code came from the compile cache."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each stage of compiling took."""

    def save(self, path: PathLike) -> None:
        """Writes the table as one HTML page, which needs no network."""
        pages.save_page(path, "Braze report", [self._tabulate()])

    def _tabulate(self) -> Element:
        return pages.make_facts("The compiled model", self._list_facts())

    def _repr_html_(self) -> str:
        return pages.to_fragment([self._tabulate()])

    def _list_facts(self) -> dict[str, list[str]]:
        weights = f"{self.weight_bytes} bytes" + (f", in {self.quantize}" if self.quantize else "")
        rows = {"Signature": self.signature.splitlines(), "Weights": [weights]}
        rows["Layers"] = [str(layer) for layer in self.layers]
        rows["Error"] = [] if self.error is None else [f"{self.error:.2%} of the float results"]
        if self.frontend:
            stages = ", ".join(f"{name} {time:.2f}" for name, time in self.seconds.items())
            source = ", from the cache" if self.is_cached else ""
            rows |= {
                "Arena": [f"{self.arena_bytes} bytes"],
                "Kernels": [f"{self.kernels}, in {self.launches} launches"],
                "Front end": [self.frontend],
                "Guards": [str(guard) for guard in self.guards] or ["none"],
                "Fallbacks": [str(fallback) for fallback in self.fallbacks],
                "Verified": [self.verification],
                "Compiled": [f"in {sum(self.seconds.values()):.2f} s{source}: {stages}"],
            }
        return rows

    def __str__(self) -> str:
        return "\n".join(
            f"{'' if i else title:11}{line}"
            for title, lines in self._list_facts().items()
            for i, line in enumerate(lines)
        )


@dataclass(frozen=True)
class CheckResult:
    """What a dry run found."""

    unsupported: list[UnsupportedOp]
    guards: list[Guard]

    def __str__(self) -> str:
        if self.unsupported:
            return describe_unsupported(self.unsupported)
        return "\n  ".join(["Every operator is supported", *(f"guard: {g}" for g in self.guards)])
