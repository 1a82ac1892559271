"""Gives a wheel what `enginesweep init` needs to build the images without a checkout.

A `force-include` table in pyproject.toml would also copy these files into an editable install.
"""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FILES = (
    ".dockerignore",
    "README.md",
    "constraints.txt",
    "docker-compose.yaml",
    "hatch_build.py",
    "pyproject.toml",
)


class Bundle(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        if version != "editable":
            build_data["force_include"] |= {name: f"enginesweep/_bundled/{name}" for name in FILES}
