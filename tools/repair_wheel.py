"""Turns a wheel that fits only this machine into a manylinux wheel.

python repair_wheel.py WHEEL GLIBC FOLDER, where GLIBC is the oldest that it must run on, as 2.35
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile


def run(*command: object) -> None:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def unbind_arc4random(library: Path) -> None:
    """Debian's LLVM needs glibc 2.36 for this one function, which the wheel's libbsd has too.

    patchelf frees the symbol, but leaves the demand for its version. That entry is made to
    repeat another. If a second symbol needed the version, the wheel's trial would fail to load.
    """
    run("patchelf", "--clear-symbol-version", "arc4random", library)
    with library.open("r+b") as file:
        elf = ELFFile(file)
        section = elf.get_section_by_name(".gnu.version_r")
        start = section["sh_offset"]
        for need, iterator in section.iter_versions():
            offset, versions = start + need["vn_aux"], list(iterator)
            for version in versions:
                if version.name == "GLIBC_2.36":
                    other = next(x for x in versions if x is not version)
                    version.entry.update({key: other[key] for key in ("vna_hash", "vna_name")})
                    file.seek(offset)
                    file.write(elf.structs.Elf_Vernaux.build(version.entry))
                offset += version["vna_next"]
            start += need["vn_next"]


def search_only_the_wheel(path: Path, libraries: Path) -> None:
    """auditwheel follows each file's own search path, and would add what it misses there again."""
    # A stand-alone program is a copy of its runner, and must search nowhere.
    if path.name in ("braze-run", "braze-stand-alone"):
        run("patchelf", "--remove-rpath", path)
    else:
        folder = "$ORIGIN/lib" if path.parent == libraries.parent else "$ORIGIN/../lib"
        run("patchelf", "--force-rpath", "--set-rpath", folder, path)


def main(wheel: Path, glibc: str, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run("wheel", "unpack", wheel, "--dest", folder)
        (root,) = Path(folder).iterdir()
        libraries = root / "braze" / "lib"
        for library in libraries.glob("libLLVM.so*"):
            unbind_arc4random(library)
        for path in root.rglob("*"):
            if path.is_file() and is_elf(path):
                search_only_the_wheel(path, libraries)
        run("wheel", "pack", root, "--dest-dir", folder)
        platform = f"manylinux_{glibc.replace('.', '_')}_x86_64"
        # The TorchScript importer binds to the PyTorch that the process has loaded.
        options = ["--only-plat", "--plat", platform, "--exclude=libtorch*", "--exclude=libc10*"]
        run("auditwheel", "repair", *options, "-w", destination, *Path(folder).glob("*.whl"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
