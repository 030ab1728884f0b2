"""The progress bar."""

from __future__ import annotations

import sys
import threading
from typing import Any


def progress_bar(is_wanted: bool | None, total: int, unit: str) -> Any:
    """A tqdm bar, which by default shows only in a terminal or a notebook.

    It is made of text, which every notebook shows with no extension.
    """
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # The monitor is a thread that would stay for ever.

    # tqdm's own lock is from multiprocessing, and making it would fix the start method.
    Bar.set_lock(threading.RLock())
    if is_wanted is None:
        is_wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return Bar(
        total=total,
        unit=unit,
        unit_scale=total >= 1000,
        miniters=1,
        dynamic_ncols=True,
        disable=not is_wanted,
    )
