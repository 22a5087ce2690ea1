"""Compile every `.pyx` file. Where that fails, aiomr runs on their plain Python twins.

AIOMR_REQUIRE_COMPILED=1 makes a failed compile fail the build.
"""

import compileall
import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Forced inlining gains 2% more, but Cython 3.1 emits recursive inline functions, which then do not compile.
FLAGS = ["-O3", "-g0", "-fno-plt"]
if "-fsanitize" in os.environ.get("CFLAGS", ""):  # scripts/sanitize chooses its own, which compile sooner
    FLAGS = []


class BuildFresh(build_ext):
    """Never leave an old extension in use after its source has stopped compiling."""

    def run(self):
        super().run()
        if self.inplace:  # under PYTHONDONTWRITEBYTECODE, every command would compile the package anew
            compileall.compile_dir("aiomr", quiet=1)

    def build_extension(self, extension):
        try:
            super().build_extension(extension)
        except Exception:
            Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
            Path(self.get_ext_filename(extension.name)).unlink(missing_ok=True)
            raise


extensions = cythonize(
    [
        Extension(".".join(source.with_suffix("").parts), [str(source)], extra_compile_args=FLAGS)
        for source in sorted(Path("aiomr").rglob("*.pyx"))
    ],
    build_dir="build/cython",
    compiler_directives={"language_level": 3},
)
for extension in extensions:
    extension.optional = os.environ.get("AIOMR_REQUIRE_COMPILED") != "1"

setup(
    ext_modules=extensions,
    cmdclass={"build_ext": BuildFresh},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
