"""The layers of the Python package and of lib/: what each part may import or include."""

import ast
import re
from pathlib import Path

import pytest
from processes import ROOT, run_python

PACKAGE = ROOT / "python" / "braze"

# From the lowest layer to the highest. A module is in the layer of its longest prefix, and may
# import from that layer and from those below it.
LAYERS = [
    ("errors", "options", "quantization", "_runtime", "_compiler", "_torchscript"),
    ("_integrations",),
    ("_run", "device"),
    ("_compile.diagnostics", "_compile.source", "profiling", "reporting"),
    ("executable",),
    ("generation",),
    ("_compile.code_cache", "_compile.progress", "_compile.session"),
    ("_torch.compat",),
    ("_torch", "_integrations.torchvision", "_integrations.transformers"),
    ("_torch.record",),
    ("_torch.fx", "_torch.resolve", "_torch.torchscript"),
    ("_compile", "_torch.train"),
    ("_integrations.lightning_steps", "_integrations.language"),
    ("compilation", "training", "lightning", "transformers", "_integrations.dynamo"),
    ("_cli", ""),
]
# These imports happen within a function, when PyTorch is known to be loaded.
LATE_IMPORTS = {
    ("_integrations", "_integrations.torchvision"),
    ("_integrations", "_integrations.transformers"),
    ("_integrations", "_integrations.language.compiling"),
    ("executable", "generation"),
    ("executable", "_torch.compiled_module"),
    ("_run.loaded_torch", "_torch.compat"),
    ("_torch.record.model_recorder", "_torch.resolve.decomposition_tables"),
}
LIBRARIES = ("transformers", "torch_geometric", "lightning", "torchmetrics", "einops")


def name_module(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix("__init__")


SOURCES = {
    name_module(path).rstrip("."): path for path in PACKAGE.rglob("*.py*") if path.suffix != ".pyc"
}


def is_within(module, package):
    return module == package or module.startswith(f"{package}.")


def find_layer(module):
    prefixes = (
        (len(x), i) for i, layer in enumerate(LAYERS) for x in layer if is_within(module, x)
    )
    return max(prefixes)[1]


def list_imports(node):
    """Those that only a type checker sees are left out."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return
        case ast.Import(names):
            yield from (each.name for each in names)
        case ast.ImportFrom(module, names):
            for each in names:
                is_module = f"{module}.{each.name}".removeprefix("braze.") in SOURCES
                yield f"{module}.{each.name}" if is_module else module
        case ast.Call(ast.Attribute(attr="import_module"), [ast.Constant(name)]):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from list_imports(child)


IMPORTS = [
    (module, target)
    for module, path in SOURCES.items()
    if path.suffix == ".py"
    for target in list_imports(ast.parse(path.read_text()))
]


def test_no_module_imports_from_a_higher_layer():
    own = ((x, y.removeprefix("braze").lstrip(".")) for x, y in IMPORTS if is_within(y, "braze"))
    assert {(x, y) for x, y in own if find_layer(y) > find_layer(x)} == LATE_IMPORTS


def test_the_layers_below_compat_do_not_import_pytorch():
    users = {module for module, target in IMPORTS if is_within(target, "torch")}
    assert min(map(find_layer, users)) == find_layer("_torch.compat")


def test_importing_braze_loads_neither_pytorch_nor_the_compiler():
    program = "import sys, braze; print({'torch', 'braze._compiler'} & set(sys.modules))"
    assert run_python(program) == "set()\n"


def test_only_the_adapters_name_other_libraries():
    def names_a_library(path):
        texts = (x.value for x in ast.walk(ast.parse(path.read_text())) if type(x) is ast.Constant)
        names = (*list_imports(ast.parse(path.read_text())), *map(str, texts))
        return any(is_within(name, library) for name in names for library in LIBRARIES)

    users = {module for module, path in SOURCES.items() if names_a_library(path)}
    assert {module.partition(".")[0] for module in users} == {
        "_integrations",
        "lightning",
        "transformers",
    }


def read_folder_dependencies():
    text = (ROOT / "lib" / "CMakeLists.txt").read_text()
    stated = re.findall(r"^braze_layer\((\w+)(?:\s+DEPENDS)?([^)]*)\)", text, re.MULTILINE)
    others = {"Import": "Support Dialect", "Runtime": "", "Simulator": "Runtime"}
    return {folder: {folder, *names.split()} for folder, names in (dict(stated) | others).items()}


@pytest.mark.parametrize("folder", sorted(x.name for x in (ROOT / "lib").iterdir() if x.is_dir()))
def test_a_folder_includes_only_what_it_depends_on(folder):
    roots = ROOT / "lib" / folder, ROOT / "include" / "braze" / folder
    sources = [x for root in roots for x in root.rglob("*") if x.suffix in (".h", ".cpp", ".td")]
    pattern = r'include "braze/(\w+/[\w/.]+)"'
    included = {name for x in sources for name in re.findall(pattern, x.read_text())}
    # This header has no source, and the runtime shares it with the compiler.
    included.discard("Support/DType.h")
    assert {Path(name).parts[0] for name in included} <= read_folder_dependencies()[folder]
