"""Writes the API's reference, from the docstrings, and the list of operators into a folder."""

import subprocess
import sys
from pathlib import Path

import pdoc

# The package gives what most programs need. The rest hold the types of its results, and adapters.
MODULES = "executable", "profiling", "reporting", "lightning", "transformers"


def main(folder: Path) -> None:
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc("braze", *(f"braze.{name}" for name in MODULES), output_directory=folder)
    with (folder / "operators.md").open("w") as page:
        tool = Path(sys.executable).with_name("braze-compile")
        subprocess.run([tool, "--operators"], stdout=page, check=True)
    print(f"Open {folder / 'braze.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
