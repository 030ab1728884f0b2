"""The program of a worker's Python process, which serves Gymnasium environments to troupe.

Descriptor 3 is a socket to troupe, and descriptor 4 is the file for their shared memory. Each
argument is KIND:NAME=TEXT, and gives a setting, a keyword argument, a wrapper, or the source of a
module of troupe_gym.

Each answer is two u64, a flag for failure and a length, and then that many bytes: the reason for
the failure in UTF-8, or else the body that troupe_gym/serve.py describes.
"""

import os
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
from types import ModuleType

SOCKET, MEMORY_FILE = 3, 4


def answer(channel: socket.socket, body: bytes, has_failed: bool = False) -> None:
    channel.sendall(struct.pack("=QQ", has_failed, len(body)) + body)


def explain(error: BaseException) -> str:
    """One line with the user's innermost frame, and then an empty line and the traceback."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith("<")]
    summary = " ".join(f"{type(error).__name__}: {error}".split())
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [frame for frame in trace.stack if not frame.filename.startswith(libraries)]
    if not trace.stack or (not own and type(error).__module__ == "gymnasium.error"):
        return summary
    place = (own or trace.stack)[-1]
    return f"{summary} ({place.filename}:{place.lineno})\n\n{''.join(trace.format()).rstrip()}"


def serve(channel: socket.socket, given: dict[str, dict[str, str]], closing: ExitStack) -> None:
    sys.modules["troupe_gym"] = ModuleType("troupe_gym")
    for name, source in given["module"].items():
        module = sys.modules[f"troupe_gym.{name}"] = ModuleType(f"troupe_gym.{name}")
        module.__package__ = "troupe_gym"
        exec(compile(source, f"<troupe_gym/{name}.py>", "exec"), module.__dict__)
    from troupe_gym.make import make
    from troupe_gym.serve import Server

    settings, count = given["setting"], int(given["setting"]["count"])
    made = make(settings["id"], count, given["argument"], given["wrapper"].values(), closing)
    flattens, joins = "flatten_observations" in settings, "joint_actions" in settings
    Server(made, count, MEMORY_FILE, flattens, joins).run(channel, partial(answer, channel))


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
    # A failure is reported before the environments are closed, which may hang or fail too.
    with ExitStack() as closing:
        try:
            serve(channel, given, closing)
        except BaseException as failure:  # An environment may call sys.exit.
            with suppress(OSError):  # troupe may be the one that has gone.
                answer(channel, explain(failure).encode(errors="replace")[: 1 << 20], True)
            sys.exit(1)


if __name__ == "__main__":
    main()
