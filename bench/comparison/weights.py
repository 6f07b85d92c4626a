"""Measures how far apart two trained models are."""

import json
import math
from array import array
from pathlib import Path

Weights = dict[str, "array[float]"]


def read_weights(path: Path) -> Weights:
    """The float32 tensors of a safetensors file."""
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    weights = {}
    for name, entry in json.loads(content[8:data_start]).items():
        if name != "__metadata__" and entry["dtype"] == "F32":
            begin, end = entry["data_offsets"]
            weights[name] = array("f", content[data_start + begin : data_start + end])
    return weights


def relative_distance(start: Weights, expected: Weights, actual: Weights) -> float:
    """The distance between two results, over the size of what training changed.

    Batch norm's statistics move far more than the weights and would drown them, so each group is
    measured alone and the worse counts. A NaN, or a training that changed nothing, gives infinity.
    """

    def measure(names: list[str]) -> float:
        error = math.hypot(*(math.dist(expected[name], actual[name]) for name in names))
        change = math.hypot(*(math.dist(expected[name], start[name]) for name in names))
        return error / change if math.isfinite(error) and 0 < change < math.inf else math.inf

    statistics = [name for name in expected if ".running_" in name]
    learned = [name for name in expected if name not in statistics]
    return max(measure(learned), measure(statistics) if statistics else 0)
