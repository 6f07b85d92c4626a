"""A quick form of bench/growth, and its rule."""

import math
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from sweep.growth import is_logarithmic

ROOT = Path(__file__).resolve().parents[2]
TRAIN_APP = os.environ.get("TRAIN_APP", str(ROOT / "build/train_app"))
QUICK_RANKS = (2, 4, 16)


def succeeds(*command: str) -> bool:
    if not shutil.which(command[0]):
        return False
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class Growth(unittest.TestCase):
    def test_the_rule_tells_a_logarithm_from_a_line(self) -> None:
        for ranks in (QUICK_RANKS, (4, 8, 24, 48)):
            self.assertTrue(is_logarithmic(dict.fromkeys(ranks, 200)))
            self.assertTrue(is_logarithmic({n: round(500 * math.log2(n)) - 250 for n in ranks}))
            self.assertFalse(is_logarithmic({n: 200 + 100 * n for n in ranks}))
            self.assertFalse(is_logarithmic({n: 10 + 2 * n for n in ranks}))
        # These are predict's counts, if it sent 2 N messages for each of eight batches.
        hidden_line = {n: round(230 * math.log2(n)) - 125 + 16 * n for n in (4, 8, 24, 48)}
        self.assertFalse(is_logarithmic(hidden_line))

    def test_training_and_prediction_grow_with_the_logarithm_of_the_ranks(self) -> None:
        if not succeeds("unshare", "--net", "--uts", "strace", "ip", "link", "add", "type", "veth"):
            self.skipTest("it needs network namespaces and strace")
        if "MCA pml: monitoring" not in subprocess.getoutput("ompi_info"):
            self.skipTest("it needs Open MPI's monitoring")
        with tempfile.TemporaryDirectory() as out:
            options = ["--ranks", ",".join(map(str, QUICK_RANKS)), "--commands", "train,predict"]
            result = subprocess.run(
                [str(ROOT / "bench/growth"), *options, "--program", TRAIN_APP, "--out", out],
                capture_output=True,
                text=True,
                timeout=240,
                check=False,
            )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        for count in ("messages", "connections", "files"):
            self.assertRegex(result.stdout, rf"predict +{count}( +[1-9][\d,]*){{3}} +ok")
