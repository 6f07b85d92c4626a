"""Runs a file's cases, and ends with the line that scripts/checks/count_cases.py reads."""

import sys
import unittest


def run_cases() -> None:
    result = unittest.main(exit=False).result
    # A case fails once, however many of its subtests do.
    failed = {getattr(case, "test_case", case).id() for case, _ in result.failures + result.errors}
    passed = result.testsRun - len(failed) - len(result.skipped)
    print(f"test cases: passed={passed} failed={len(failed)} skipped={len(result.skipped)}")
    sys.exit(0 if result.wasSuccessful() else 1)
