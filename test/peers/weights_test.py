"""The distance between trained models, which bench/splitting reports."""

import json
import math
import tempfile
import unittest
from array import array
from pathlib import Path

from runner import run_cases

from comparison.weights import Weights, read_weights, relative_distance


def weights(weight: float, mean: float) -> Weights:
    return {"fc.weight": array("f", [weight, 0]), "bn.running_mean": array("f", [mean])}


class Distance(unittest.TestCase):
    def test_statistics_and_weights_do_not_hide_each_other(self) -> None:
        start, expected = weights(1, 0), weights(3, 1000)
        self.assertEqual(relative_distance(start, expected, expected), 0)
        self.assertEqual(relative_distance(start, expected, weights(4, 1000)), 0.5)
        self.assertEqual(relative_distance(start, expected, weights(3, 750)), 0.25)

    def test_nan_and_no_training_are_infinitely_far(self) -> None:
        start = weights(1, 0)
        self.assertEqual(relative_distance(start, weights(3, 1), weights(3, math.nan)), math.inf)
        self.assertEqual(relative_distance(start, start, start), math.inf)

    def test_reads_safetensors(self) -> None:
        entries = {
            "__metadata__": {"a": "b"},
            "count": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
            "w": {"dtype": "F32", "shape": [2], "data_offsets": [8, 16]},
        }
        header, values = json.dumps(entries).encode(), array("f", [1.5, -2])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.safetensors")
            path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(8) + bytes(values))
            self.assertEqual(read_weights(path), {"w": values})


if __name__ == "__main__":
    run_cases()
