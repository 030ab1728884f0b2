"""What kind of process this is. The package imports it at once, so that it sees every fork."""

import os
import sys
from _thread import RLock

forks = 0  # How many forks lie between this process and the one that imported troupe.


def _count_fork() -> None:
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)

# Held while a part of troupe is imported. A child that was forked meanwhile could never finish that.
loading = RLock()
os.register_at_fork(
    before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release
)


def may_end_abruptly() -> bool:
    """Whether this process's usual end runs no exit handler.

    A forked child ends with `os._exit`, and a daemonic one, such as a pool's, with SIGTERM.
    """
    if forks > 0:
        return True
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    process = multiprocessing.current_process()
    if multiprocessing.parent_process() is None:
        # A spawned child that is still importing the main module does not know its kind yet.
        return getattr(process, "_inheriting", False)
    return bool(process.daemon or multiprocessing.get_start_method(allow_none=True) != "spawn")
