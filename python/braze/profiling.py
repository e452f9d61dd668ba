"""Where a call spends its time."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from xml.etree.ElementTree import Element

from braze import _runtime
from braze._run import pages, roofline
from braze._run.files import PathLike, encode_path, replace_text
from braze.reporting import Report


@dataclass(frozen=True)
class KernelCounts:
    """What the simulator saw a kernel do. An instruction counts once for each warp."""

    blocks: int
    """The blocks that were run, over which the other counts are summed."""
    float_instructions: int
    matrix_instructions: int
    shared_accesses: int
    global_accesses: int
    shuffles: int
    barriers: int
    bank_conflicts: int
    """The passes over shared memory beyond the fewest that its accesses need."""
    sectors_read: int
    """A sector is 32 aligned bytes of global memory."""
    bytes_read: int
    """The bytes of those sectors that were asked for."""
    sectors_written: int
    bytes_written: int


@dataclass(frozen=True)
class KernelTime:
    """The launches of one kernel from one line of one module, added up."""

    kernel: str
    source: str
    launches: int
    seconds: float
    operations: float
    """A multiply-add counts two."""
    bytes: float
    """Each element that a launch reads or writes counts once."""
    fused: str
    """The primitives that the kernel computes, such as `matmul, add, max`."""
    counts: KernelCounts | None = None
    """The instruction counts, which only the simulator provides."""


def _show_bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _divide(part: float, whole: float) -> float:
    return part / whole if whole else 0


class Profile:
    """What `Executable.profile` measured. It shows as a table in a terminal and in a notebook."""

    def __init__(self, native: _runtime.Profile, report: Report) -> None:
        self._native, self._report = native, report
        self.kernels = [
            KernelTime(*row[:-1], KernelCounts(**row[-1]) if row[-1]["blocks"] else None)
            for row in native.rows
        ]
        """The kernels, slowest first."""
        self.seconds = sum(each.seconds for each in self.kernels)
        """The time of all the kernels together."""

    def save(self, path: PathLike) -> None:
        """Writes one page with the kernels and the model's report, if `path` ends in `.html`.

        Any other file gets every launch as a Chrome trace, which Perfetto shows.
        """
        if encode_path(path).lower().endswith((b".html", b".htm")):
            pages.save_page(path, "Braze profile", [*self._tabulate(), self._report._tabulate()])
        else:
            replace_text(path, self._native.to_chrome_trace())

    def _describe_time(self, x: KernelTime) -> dict[str, pages.Content]:
        share, size = _divide(x.seconds, self.seconds), x.bytes / x.launches
        row: dict[str, pages.Content] = {
            "Share": pages.make_bar(_divide(x.seconds, self.kernels[0].seconds), f"{share:.1%}"),
            "ms": pages.make_number(f"{x.seconds * 1e3:.3f}"),
            "Launches": pages.make_number(str(x.launches)),
            "GFLOP/s": pages.make_number(f"{_divide(x.operations, x.seconds) / 1e9:.1f}"),
            "GB/s": pages.make_number(f"{_divide(x.bytes, x.seconds) / 1e9:.1f}"),
            "Memory": pages.make_number(_show_bytes(size)),
        }
        if cores := self._native.cores:
            bound = roofline.find_bound(cores, x.operations / x.launches, size)
            use = _divide(bound.seconds * x.launches, x.seconds)
            row["Of the limit"] = pages.make_bar(use, f"{use:.0%} of {bound.cause}")
        return row | {"Kernel": x.kernel, "Fused operators": x.fused, "Source": x.source}

    def _list_limits(self, cores: int) -> dict[str, list[str]]:
        return {
            "Cores": [str(cores)],
            "Arithmetic": [f"{roofline.measure_operations(cores) / 1e9:.0f} GFLOP/s in float32"],
            "Memory": [
                f"{roofline.measure_bandwidth(cores, x) / 1e9:.0f} GB/s for {_show_bytes(x)}"
                for x in roofline.BUFFER_SIZES
            ],
        }

    def _tabulate(self) -> list[Element]:
        caption = f"Kernels by time, {self.seconds * 1e3:.3f} ms in all"
        tables = [pages.make_table(caption, list(map(self._describe_time, self.kernels)))]
        if cores := self._native.cores:
            tables.append(pages.make_facts("This machine's limits", self._list_limits(cores)))
        counted: list[dict[str, pages.Content]] = [
            {
                name.replace("_", " ").capitalize(): pages.make_number(str(count))
                for name, count in asdict(x.counts).items()
            }
            | {"Kernel": x.kernel}
            for x in self.kernels
            if x.counts
        ]
        return [*tables, pages.make_table("The simulator's counts", counted)] if counted else tables

    def _repr_html_(self) -> str:
        return pages.to_fragment(self._tabulate())

    def __repr__(self) -> str:
        return self._native.to_table().rstrip("\n")
