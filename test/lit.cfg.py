# ruff: noqa: F821  (lit provides `config`)
import os

import lit.formats

config.name = "Braze"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.environment["PATH"] = os.pathsep.join(
    [config.braze_tools, config.llvm_tools, config.environment["PATH"]]
)
