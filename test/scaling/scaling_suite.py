"""Runs the tests here, or those that the arguments name, and counts them as Catch2 ones do."""

import sys
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main() -> int:
    sys.path.insert(0, str(HERE.parents[1] / "bench"))
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{word}*" for word in sys.argv[1:]] or None
    result = unittest.TextTestRunner(verbosity=2).run(loader.discover(str(HERE), "*_test.py"))
    # A case fails once, however many of its subtests do.
    failed = len({getattr(case, "test_case", case) for case, _ in result.failures + result.errors})
    skipped = len(result.skipped)
    passed = result.testsRun - failed - skipped
    print(f"test cases: passed={passed} failed={failed} skipped={skipped}")
    return 0 if result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
