"""Serves a job's requests on the calling thread, which is where all of the user's code runs."""

from __future__ import annotations

import logging
import math
import pickle
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from .. import _native
from ._gym.serve import Server
from ._pool import Pool

# native/rl_job.hpp has the same numbers.
STEP, ASK, CLOSE, STATUS, RESTART, EPISODE, IDLE, DONE = range(8)

logger = logging.getLogger("troupe")


class WorkerTraceback(Exception):
    """The traceback of an exception in a worker's process, as text."""


def serve(job: _native.Job, pool: Pool, report: Callable[[Any], None], seconds: float) -> None:
    servers: dict[int, Server] = {}
    stacks: dict[int, ExitStack] = {}
    crashes: set[str] = set()
    end = time.monotonic() + seconds
    try:
        answer = b""
        while True:
            kind, connection, value = job.next(answer)
            answer = b""
            if kind == STEP:
                answer = servers[connection].step()
            elif kind == ASK:
                letter, seed, count, memory_file = value
                if connection not in servers:
                    stacks[connection] = ExitStack()
                    servers[connection] = pool.serve(count, memory_file, stacks[connection])
                answer = servers[connection].answer(letter, seed)
            elif kind == CLOSE and connection in servers:
                del servers[connection]
                stacks.pop(connection).close()
            elif kind in (STATUS, EPISODE):
                report(value)
            elif kind == RESTART:
                reason = value.decode(errors="replace")
                summary = reason.partition("\n")[0]
                logger.warning("restarting after: %s", summary if summary in crashes else reason)
                crashes.add(summary)
            elif kind == DONE:
                return
            elif kind == IDLE and time.monotonic() > end:
                raise TimeoutError(f"the environment has not started in {seconds:g} s")
    finally:
        for stack in stacks.values():
            stack.close()


def run(
    job: _native.Job,
    pool: Pool,
    report: Callable[[Any], None] = lambda _: None,
    seconds: float = math.inf,
) -> Any:
    """Gives the job's result. `report` gets each status, or each episode's return.

    An exception here, as from Ctrl-C, an environment or `report`, stops the job.
    """
    try:
        serve(job, pool, report, seconds)
    except BaseException:
        job.abandon()
        with suppress(Exception):  # They may have been left in the middle of a step.
            pool.close()
        raise
    try:
        return job.result()
    except _native.Error as error:
        original = None
        with suppress(Exception):  # Not every exception can be rebuilt from its pickle.
            original = pickle.loads(job.pickled_exception())
        if not isinstance(original, Exception):
            raise
        raise original from WorkerTraceback(str(error))
