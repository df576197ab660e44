"""Prints the prefixes, each with `include` or `lib`, in which NVIDIA's wheels have put their libraries for this Python."""

import importlib.util
from pathlib import Path


def prefixes() -> list[Path]:
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else None
    return [lib.parent for folder in folders or [] for lib in sorted(Path(folder).glob("*/lib"))]


if __name__ == "__main__":
    print(*prefixes())
