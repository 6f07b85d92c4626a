"""Replaces this process with the train_app that the package holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores SIGPIPE, and train_app would take that for a wish to outlive its reader.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("train_app"), ["train_app", *sys.argv[1:]])


if __name__ == "__main__":
    main()
