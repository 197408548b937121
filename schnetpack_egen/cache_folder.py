"""Folders that are either complete or absent, however their builder ends."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def code_cache() -> Path:
    """Where compiled code is kept between runs."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "schnetpack_egen"
    return Path(os.environ.get("SPKEGEN_CACHE") or default)


def build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Call `build` on a scratch folder and rename it to `folder`. Other processes wait and reuse it."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.exists():
                scratch = folder.with_name(f".{folder.name}.partial")
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                try:
                    build(scratch)
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    return folder
