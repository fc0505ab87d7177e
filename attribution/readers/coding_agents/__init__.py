"""The sessions and trajectories of coding agents."""

from collections.abc import Set
from pathlib import PurePath

from attribution.readers.coding_agents import atif, claude_code


def side_files(paths: Set[PurePath]) -> set[PurePath]:
    """Those files of a folder or archive that are read as part of another one."""
    return {*claude_code.side_files(paths), *atif.side_files(paths)}
