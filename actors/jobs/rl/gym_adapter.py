"""The program of a worker's Python process, which serves Gymnasium environments to troupe.

Descriptor 3 is a socket to troupe, and descriptor 4 is the file for their shared memory. Each
argument is KIND:NAME=TEXT, and gives a setting, a keyword argument, a wrapper, or the source of a
module of troupe_gym. With no setting "id", standard input holds two pickles instead: sys.path, and
a function that makes the server.

Each answer is two u64, a flag for failure and a length, and then that many bytes: the reason for
the failure in UTF-8, or else the body that troupe_gym/serve.py describes. If the server came from a
pickle, a NUL and the pickled exception may follow the reason.
"""

import importlib
import os
import pickle
import select
import signal
import socket
import struct
import sys
import sysconfig
import threading
import time
import traceback
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from itertools import dropwhile
from types import ModuleType
from typing import Any

SOCKET, MEMORY_FILE = 3, 4
OWN_FUNCTIONS = ("main", "server_from_pickle", "server_from_text")


def answer(channel: socket.socket, body: bytes, has_failed: bool = False) -> None:
    channel.sendall(struct.pack("=QQ", has_failed, len(body)) + body)


def explain(error: BaseException) -> str:
    """One line with the user's innermost frame, and then an empty line and the traceback."""
    trace = traceback.TracebackException.from_exception(error)
    ours = ("<troupe_gym/", "<frozen ")
    frames = dropwhile(lambda frame: frame.name in OWN_FUNCTIONS, trace.stack)
    trace.stack[:] = [frame for frame in frames if not frame.filename.startswith(ours)]
    summary = " ".join(f"{type(error).__name__}: {error}".split())
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [frame for frame in trace.stack if not frame.filename.startswith(libraries)]
    if not trace.stack or (not own and type(error).__module__ == "gymnasium.error"):
        return summary
    place = (own or trace.stack)[-1]
    return f"{summary} ({place.filename}:{place.lineno})\n\n{''.join(trace.format()).rstrip()}"


def report(error: BaseException, pickles: bool) -> bytes:
    reason = explain(error).encode(errors="replace")[: 1 << 20].replace(b"\0", b" ")
    if pickles:
        with suppress(Exception):  # Not every exception can be pickled.
            return reason + b"\0" + bytes(importlib.import_module("cloudpickle").dumps(error))
    return reason


def server_from_pickle(count: int, closing: ExitStack) -> Any:
    sys.path[:] = pickle.load(sys.stdin.buffer)
    return pickle.load(sys.stdin.buffer)(count, MEMORY_FILE, closing)


def server_from_text(given: dict[str, dict[str, str]], count: int, closing: ExitStack) -> Any:
    sys.modules["troupe_gym"] = ModuleType("troupe_gym")
    for name, source in given["module"].items():
        module = sys.modules[f"troupe_gym.{name}"] = ModuleType(f"troupe_gym.{name}")
        module.__package__ = "troupe_gym"
        exec(compile(source, f"<troupe_gym/{name}.py>", "exec"), module.__dict__)
    from troupe_gym.make import Registered, make_all
    from troupe_gym.serve import Server

    settings = given["setting"]
    make = Registered(settings["id"], given["argument"], list(given["wrapper"].values()))
    made = make_all(make.open, make.is_vector, count, closing)
    flattens, joins = "flatten_observations" in settings, "joint_actions" in settings
    return Server(made, count, MEMORY_FILE, flattens, joins)


def end_after_troupe() -> None:
    """troupe kills a process that hangs, but cannot if it has been killed itself."""
    watched = select.poll()
    watched.register(SOCKET, select.POLLRDHUP)
    watched.poll()
    time.sleep(2)  # For the environments to close.
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    channel = socket.socket(fileno=SOCKET)
    for descriptor in SOCKET, MEMORY_FILE:
        os.set_inheritable(descriptor, False)
    # A forked helper that kept the socket open would hide this process's death from troupe.
    os.register_at_fork(after_in_child=channel.close)
    threading.Thread(target=end_after_troupe, daemon=True).start()
    given: dict[str, dict[str, str]] = defaultdict(dict)
    for word in sys.argv[1:]:
        kind, _, rest = word.partition(":")
        name, _, given[kind][name] = rest.partition("=")
    del sys.argv[1:]  # An environment may parse them as its own.
    # Each worker has a process, so their numerical libraries need no pools of their own.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    count, is_pickled = int(given["setting"]["count"]), "id" not in given["setting"]
    # A failure is reported before the environments are closed, which may hang or fail too.
    with ExitStack() as closing:
        try:
            make = server_from_pickle if is_pickled else partial(server_from_text, given)
            make(count, closing).run(channel, partial(answer, channel))
        except BaseException as failure:  # An environment may call sys.exit.
            with suppress(OSError):  # troupe may be the one that has gone.
                answer(channel, report(failure, is_pickled), True)
            sys.exit(1)


if __name__ == "__main__":
    main()
