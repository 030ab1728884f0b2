"""The `troupe` command of an installed package, which `python -m troupe` runs too."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Becomes the program in the package, whose `gym:ID` environments then run in this Python."""
    program = os.path.join(os.path.dirname(__file__), "bin", "troupe")
    if not os.environ.get("TROUPE_PYTHON"):
        os.environ["TROUPE_PYTHON"] = sys.executable
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, ["troupe", *sys.argv[1:]])


if __name__ == "__main__":
    main()
