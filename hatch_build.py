"""The build hook that compiles the kernels into the wheel."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags

COMPILER_DEPENDENCIES = ("filelock", "llvmlite", "numba", "numpy", "platformdirs")


class CompileKernelsHook(BuildHookInterface):
    def dependencies(self):
        requirements = self.metadata.core.dependencies_complex
        return [text for text, parsed in requirements.items() if parsed.name in COMPILER_DEPENDENCIES]

    def initialize(self, version, build_data):
        self._output_directory = TemporaryDirectory()
        if version == "editable":  # Its sources change, so it compiles on first use.
            return
        sys.path.insert(0, str(Path(self.root, "src")))
        from glasstree.kernels.compilation.build import write_shipped_objects

        write_shipped_objects(Path(self._output_directory.name))
        build_data["force_include"][self._output_directory.name] = "glasstree/kernels/compiled"
        build_data["pure_python"] = False
        build_data["tag"] = select_wheel_tag()

    def finalize(self, version, build_data, artifact_path):
        self._output_directory.cleanup()


def select_wheel_tag():
    """Return the tag of Python's stable ABI on this platform. A free-threaded Python has only its own ABI."""
    # These two tags would promise a version of the C library, which nothing here checks.
    tags = [tag for tag in sys_tags() if not tag.platform.startswith(("manylinux", "musllinux"))]
    return str(next((tag for tag in tags if tag.abi == "abi3"), tags[0]))
