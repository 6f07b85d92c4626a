"""Finds the module's arguments and the label in an example, and makes sources of examples."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import itertools
import math
import numbers
import os
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset

from lockstep import _job, _workers
from lockstep._native import Communicator, Description, Field, InputError, Source

# Where a value lies in an item: the indices and keys that lead to it.
Place = tuple[int | str, ...]

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
IGNORED_LABEL = -100
# Quicker items are read in the rank's own process, since a pipe would take as long as they do.
SLOW_ITEM_SECONDS = 2e-4
DEFAULT_WORKERS = 4
SAMPLED_ITEMS = 16


def is_path(data: Any) -> bool:
    """Whether it is something that --data takes."""
    paths = data if isinstance(data, list | tuple) and len(data) > 0 else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def to_array(value: Any) -> Any:
    """A contiguous array that the library can read, which shares the value's memory if it can."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    array = np.asarray(value, order="C")
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{value!r:.60} is no number, and no array of them.\n"
            "Give items that hold only the inputs and a label, with classes as numbers."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Mapping)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(not _is_array(one) and _is_numeric(one) for one in value)
    is_text = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "biuf"
    return isinstance(value, numbers.Number) or (_is_array(value) and not is_text)


def _at(item: Any, place: Place) -> Any:
    for step in place:
        item = item[step]
    return item


@dataclasses.dataclass
class Layout:
    """Where an item has the module's arguments and its label."""

    positional: list[Place]
    named: dict[str, Place]
    label: Place | None
    # A causal language model of transformers predicts each label from the place before it.
    shifts_labels: bool = False

    def pick(self, item: Any) -> list[Any]:
        """The arrays of an item, or of a whole data set, with the label last."""
        places = [*self.positional, *self.named.values(), self.label]
        arrays = [to_array(_at(item, place)) for place in places if place is not None]
        if self.shifts_labels:
            arrays[-1] = np.roll(arrays[-1].astype(np.int32), -1, axis=-1)
            arrays[-1][..., -1] = IGNORED_LABEL
        return arrays


def find_layout(item: Any, model: Any, keys: Mapping[str, Any], needs_label: bool) -> Layout:
    """`keys` has the options input_key and label_key, if they were given."""
    parameters = inspect.signature(model.forward).parameters
    if isinstance(item, Mapping):
        label = _label_key(item, keys.get("label_key"), needs_label)
        layout = _of_dictionary(item, (), parameters, keys.get("input_key"), label)
        layout.label = (label,) if needs_label and label is not None else None
        return layout
    if not isinstance(item, tuple | list) or (not needs_label and _is_numeric(item)):
        if needs_label:
            raise InputError(
                f"an item of the data is a {type(item).__name__}, which has no label.\n"
                "Give items that are (input, label) or dictionaries."
            )
        return Layout([()], {}, None)
    if needs_label and len(item) < 2:
        raise InputError("an item of the data has no label.\nGive (input, label).")
    # To predict, the last part is taken for a label unless forward cannot do without it.
    places = [one for one in parameters.values() if one.kind <= one.POSITIONAL_OR_KEYWORD]
    required = sum(one.default is one.empty for one in places)
    count = len(item) if not needs_label and len(item) <= max(required, 1) else len(item) - 1
    if not needs_label and count < len(item) <= len(places) and np.ndim(item[-1]) > 0:
        raise InputError(
            f"the last part of an item may be a label, or forward's {places[count].name}.\n"
            "Leave the label out, or give dictionaries with the names of forward's arguments."
        )
    layout = Layout([(index,) for index in range(count)], {}, None)
    if count == 1 and isinstance(item[0], Mapping):
        layout = _of_dictionary(item[0], (0,), parameters, keys.get("input_key"), None)
    elif count == 1 and isinstance(item[0], tuple | list) and not _is_numeric(item[0]):
        layout.positional = [(0, index) for index in range(len(item[0]))]
    layout.label = (count,) if needs_label else None
    return layout


def _label_key(item: Mapping[str, Any], given: str | None, is_needed: bool) -> str | None:
    key = next((key for key in ([given] if given else LABEL_KEYS) if key in item), None)
    if key is None and is_needed:
        raise InputError(
            f"an item has the keys {list(item)}, and no {given or 'labels'!r}.\n"
            "Name the label with label_key."
        )
    return key


def _of_dictionary(
    item: Mapping[str, Any],
    within: Place,
    parameters: Mapping[str, inspect.Parameter],
    given: str | Sequence[str] | None,
    label: str | None,
) -> Layout:
    """Passes values by name if forward takes their keys, and else in order."""
    takes_any = any(one.kind == one.VAR_KEYWORD for one in parameters.values())
    if given:
        keys = given.split(",") if isinstance(given, str) else list(given)
        if missing := [key for key in keys if key not in item]:
            raise InputError(f"input_key names {missing[0]!r}, and an item has {list(item)}")
    else:
        keys = [key for key, value in item.items() if key != label and _is_numeric(value)]
        taken = keys if takes_any else [key for key in keys if key in parameters] or keys
        if unused := [key for key in keys if key not in taken]:
            print(f"note: forward does not take {unused}, so they are not used", file=sys.stderr)
        keys = taken
    if not keys:
        raise InputError(f"an item has the keys {list(item)}, and no input that holds numbers")
    if takes_any or all(key in parameters for key in keys):
        return Layout([], {key: (*within, key) for key in keys}, None)
    return Layout([(*within, key) for key in keys], {}, None)


class Examples:
    """A map-style Dataset, or arrays whose first axis counts the examples."""

    def __init__(self, name: str, data: Any) -> None:
        self.name = name
        if type(data) is TensorDataset:
            data = data.tensors
        self._data = data
        self._are_arrays = self._holds_arrays(data)
        if isinstance(data, IterableDataset) or not hasattr(data, "__getitem__"):
            raise TypeError(
                f"{name} is a {type(data).__name__}, which cannot be read by index. Give a "
                "map-style Dataset (of a DataLoader, its .dataset), a tuple of arrays, or a path."
            )
        sizes = {len(array) for array in self._leaves(data)} if self._are_arrays else {len(data)}
        if len(sizes) > 1:
            raise InputError(f"the arrays of {name} have different lengths: {sorted(sizes)}")
        self.size = max(sizes, default=0)
        if self.size == 0:
            raise InputError(f"{name} has no examples")

    @classmethod
    def _leaves(cls, data: Any) -> list[Any]:
        if not isinstance(data, tuple | Mapping):
            return [data]
        parts = data.values() if isinstance(data, Mapping) else data
        return [leaf for part in parts for leaf in cls._leaves(part)]

    @classmethod
    def _holds_arrays(cls, data: Any) -> bool:
        if isinstance(data, tuple | Mapping):
            return all(_is_array(leaf) or isinstance(leaf, list) for leaf in cls._leaves(data))
        return isinstance(data, np.ndarray | torch.Tensor)

    def first_item(self, in_worker: bool) -> Any:
        def row(data: Any) -> Any:
            if isinstance(data, Mapping):
                return {key: row(part) for key, part in data.items()}
            if isinstance(data, tuple):
                return tuple(map(row, data))
            return data[0] if isinstance(data, torch.Tensor) else np.asarray(data[0])

        def read() -> Any:
            _workers.seed_generators(0, 0, 0)
            return self._data[0]

        if self._are_arrays:
            return row(self._data)
        return _workers.in_a_worker(read) if in_worker else read()

    @contextlib.contextmanager
    def source(
        self,
        communicator: Communicator,
        layout: Layout,
        shapes: list[tuple[int, ...]],
        fields: list[Field],
        has_label_field: bool,
        workers: int | None,
    ) -> Iterator[Source]:
        """`shapes` are those of the item that the model was exported from."""
        inputs = len(fields) - (layout.label is not None)
        about = Description(self.name, self.size, fields, inputs, has_label_field)

        def require_alike(arrays: list[Any], skipped_axes: int) -> list[Any]:
            for array, shape, field in zip(arrays, shapes, fields, strict=True):
                if (own := array.shape[skipped_axes:]) != shape:
                    raise InputError(
                        f"its {field.name} is {list(own)}, and the first example's {list(shape)}.\n"
                        "Pad or resize all examples to one shape."
                    )
                if array.dtype.kind == "f" and not field.is_float:
                    raise InputError(f"its {field.name} holds floats, and the first example's none")
            return arrays

        def read(index: int, _epoch: int, _seed: int) -> list[Any] | str:
            try:
                return require_alike(layout.pick(self._data[index]), 0)
            except InputError as error:
                return f"{self.name}[{index}]: {error}"
            except Exception:
                return f"{self.name}[{index}] raised an exception:\n{traceback.format_exc()}"

        if self._are_arrays:
            try:
                arrays = require_alike(layout.pick(self._data), 1)
            except InputError as error:
                raise InputError(f"{self.name}: {error}") from None
            yield Source.of_arrays(about, arrays, _fingerprint(arrays))
            return
        look = functools.partial(Sample.of, read, self.size)
        sample: Sample = look() if workers == 0 else _workers.in_a_worker(look)
        if _job.on_any_rank(
            communicator, not sample.agrees(_job.broadcast_object(communicator, sample))
        ):
            raise InputError(
                f"the ranks have different examples in {self.name}.\n"
                "Give all ranks the same seed before they split or shuffle it."
            )
        if workers is None:
            workers = DEFAULT_WORKERS if sample.seconds > SLOW_ITEM_SECONDS else 0
        if workers == 0:
            yield Source.of_function(about, _workers.in_this_process(read), 1)
            return
        with _workers.in_workers(read, workers) as ask:
            yield Source.of_function(about, ask, workers)


@dataclasses.dataclass
class Sample:
    """What a few evenly spaced items of a Dataset show."""

    # By item and field. A field is left out if a generator of the data set's own changes it.
    sums: dict[tuple[int, int], float]
    # An item may also open files, so the quickest counts.
    seconds: float

    @classmethod
    def of(cls, read: _workers.Read, size: int) -> "Sample":
        passes: list[dict[tuple[int, int], float]] = [{}, {}]
        times = []
        for sums, index in itertools.product(passes, range(0, size, -(-size // SAMPLED_ITEMS))):
            _workers.seed_generators(index, 0, 0)
            start = time.perf_counter()
            arrays = read(index, 0, 0)
            times.append(time.perf_counter() - start)
            for field, array in enumerate([] if isinstance(arrays, str) else arrays):
                sums[index, field] = float(np.nansum(np.abs(array, dtype=np.float64)))
        first, second = passes
        varying = {key[1] for key in first if first[key] != second.get(key)}
        return cls({key: first[key] for key in first if key[1] not in varying}, min(times))

    def agrees(self, other: "Sample") -> bool:
        """Unlike processors round a transform differently."""
        shared = self.sums.keys() & other.sums.keys()
        return all(math.isclose(self.sums[key], other.sums[key], rel_tol=1e-3) for key in shared)


def _fingerprint(arrays: list[Any]) -> int:
    """A hash of evenly spaced rows, in up to 16 MiB of each array."""
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays:
        digest.update(array[:: 1 + (array.nbytes >> 24)].tobytes())
    return int.from_bytes(digest.digest()) | 1
