"""fit, evaluate and predict, which run the commands of train_app on an exported module."""

import contextlib
import dataclasses
import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockstep import _export, _job, _losses, _native, _workers
from lockstep._data import Examples, Layout, find_layout, is_path
from lockstep._export import LossFunction
from lockstep._native import Communicator, Field, InputError

STOPPED_EXIT_CODE = 75
# These say which files to read, or what to make of them, and so decide an example's shape.
READING_OPTIONS = re.compile(
    r"(data_dir|labels|format|.*_key|mask_nan|autoencoder|encoding|augment|val_transform|shard_by"
    r"|skip_bad|scale|layout|input_(shape|type)|first_label|.*_columns|missing|separator|decimal"
    r"|header|loss|fill_inputs|raw_values|time_axis|history|lead)"
)


@dataclasses.dataclass(frozen=True)
class FitResult:
    """What a run came to, across resumes. It is the same on all ranks."""

    out: Path
    # "finished" or "patience", or what stopped the run, such as "step", "time" or "signal".
    ending: str
    steps: int
    skipped_steps: int
    examples_seen: int
    # The mean over the last epoch.
    train_loss: float
    # The metrics of the last evaluation, or with `patience` of the best.
    validation: dict[str, float] | None
    best_step: int | None
    median_step_ms: float
    examples_per_second: float

    @property
    def finished(self) -> bool:
        """If not, the same call goes on with the run."""
        return self.ending in ("finished", "patience")


class Stopped(SystemExit):
    """A signal or `train_app stop` has stopped a run, which is saved. The exit code is 75."""

    def __init__(self, result: FitResult) -> None:
        super().__init__(STOPPED_EXIT_CODE)
        self.result = result


def fit(
    model: nn.Module,
    data: Any,
    *,
    val_data: Any = None,
    loss: str | LossFunction | None = None,
    comm: Any = None,
    num_workers: int | None = None,
    **options: Any,
) -> FitResult:
    """Trains rank 0's module, or resumes the run in `out`. All ranks call it together.

    Afterwards the module holds the trained weights on every rank. Ctrl-C saves the run, updates
    the module and raises KeyboardInterrupt.

    Args:
        data: A map-style Dataset whose items are (input, label) or dictionaries, a tuple or
            dictionary of arrays, or what --data takes. So is `val_data`.
        loss: A name that --loss takes, the same loss of PyTorch's, or a function of the output
            and the labels that gives a loss for each target. The default is cross-entropy, or a
            transformers model's own loss.
        comm: An mpi4py communicator, in place of all ranks.
        num_workers: The processes of each rank that read a Dataset. With 0, a thread reads ahead.
            The default depends on how long an item takes. It changes no result.
        options: The options of train_app, with underscores, such as epochs=5 and lr=1e-3.
    """
    with _job.joined(comm) as communicator:
        sets = {"data": data} | ({} if val_data is None else {"val_data": val_data})
        _, summary = _run(communicator, "train", model, sets, loss, num_workers, options)
        _export.load_weights(communicator, _unwrapped(model), summary["out"])
        summary["out"] = Path(os.fsdecode(summary["out"]))
        result = FitResult(**summary)
        if not result.finished and communicator.rank == 0:
            print(f"to resume the run, call fit with out={str(result.out)!r}", file=sys.stderr)
        communicator.barrier()
    if result.ending == "interrupt":
        raise KeyboardInterrupt
    was_asked_for = result.ending == "step" or (result.ending == "time" and "max_time" in options)
    if not result.finished and not was_asked_for:
        raise Stopped(result)
    return result


def evaluate(
    model: nn.Module,
    data: Any,
    *,
    loss: str | LossFunction | None = None,
    comm: Any = None,
    num_workers: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Returns on all ranks what `train_app eval` prints, such as "loss" and "accuracy".

    The module is evaluated as in eval(). The arguments are those of `fit`.
    """
    with _job.joined(comm) as communicator:
        text, _ = _run(communicator, "eval", model, {"data": data}, loss, num_workers, options)
        metrics: dict[str, Any] = _job.on_rank_zero(communicator, lambda: json.loads(text))
        return metrics


def predict(
    model: nn.Module,
    data: Any,
    *,
    comm: Any = None,
    num_workers: int | None = None,
    **options: Any,
) -> Tensor:
    """Returns on all ranks the module's output in eval() for each example, in their order.

    The examples need no labels. With to="FILE.npy", rank 0 also keeps them in that file.
    """
    with _job.joined(comm) as communicator, tempfile.TemporaryDirectory() as folder:
        path = Path(options.pop("to", None) or Path(folder, "outputs.npy"))
        if path.suffix != ".npy":
            raise InputError(f"to must name a .npy file, and is {path}")
        options = {"to": path, **options}
        _run(communicator, "predict", model, {"data": data}, None, num_workers, options)
        return torch.from_numpy(_job.on_rank_zero(communicator, lambda: np.load(path)))


def words_of(options: Mapping[str, Any]) -> list[bytes]:
    """Turns keywords into a command line. None stands for an option that is not given."""

    def text_of(value: Any) -> str:
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, timedelta):
            return f"{value.total_seconds():f}s"
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)

    words = []
    for name, value in options.items():
        if isinstance(value, np.ndarray | Tensor):
            value = value.tolist()
        texts = [text_of(one) for one in (value if isinstance(value, list | tuple) else [value])]
        flag = "--" + name.replace("_", "-")
        if value is None or not texts:
            continue
        words += [flag, *texts] if name in ("data", "val_data") else [f"{flag}={','.join(texts)}"]
    return [os.fsencode(word) for word in words]


def _run(
    communicator: Communicator,
    command: str,
    model: nn.Module,
    sets: dict[str, Any],
    loss: str | LossFunction | None,
    workers: int | None,
    options: dict[str, Any],
) -> tuple[bytes, dict[str, Any]]:
    model = _unwrapped(model)
    if workers is not None and workers < 0:
        raise InputError(f"num_workers cannot be negative, and is {workers}")
    if (same := _losses.options_of(loss)) is not None:
        loss = same.pop("loss")
        options = same | options
    name_of_loss = loss if isinstance(loss, str) else None
    own = {name: Examples(name, data) for name, data in sets.items() if not is_path(data)}
    keys = {key: options.pop(key, None) for key in ("input_key", "label_key") if "data" in own}
    # A mistake in the options should show before the model is traced.
    _native.check_words([command.encode(), *words_of(options | {"loss": name_of_loss})])

    with contextlib.ExitStack() as stack:
        stack.enter_context(_workers.generators_kept())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-")))
        files = {False: folder / "evaluation.pt2"}
        if command == "train":
            # A new run is named after this file.
            files[True] = folder / f"{type(model).__name__}.pt2"
        given = {**options, "data": sets["data"], "loss": name_of_loss}
        in_files = [] if "data" in own else _fields_of_files(communicator, command, given)

        def export() -> _export.Exported:
            if in_files:
                item, layout = _item_of(in_files, model, has_label=command != "predict")
            else:
                item = own["data"].first_item(in_worker=workers != 0)
                layout = find_layout(item, model, keys, needs_label=command != "predict")
            return _export.export(model, item, layout, loss, files)

        exported = _job.on_rank_zero(communicator, export)
        paths = _shared(communicator, files)
        fields = [Field(*field) for field in exported.fields]
        sources = {
            name: stack.enter_context(
                examples.source(
                    communicator,
                    exported.layout,
                    exported.shapes,
                    fields,
                    exported.has_label_field,
                    workers,
                )
            )
            for name, examples in own.items()
        }
        words = words_of(
            options
            | sets
            | {name: f"own://{name}" for name in own}
            | {"model": paths.get(True, paths[False]), "eval_model": paths[False]}
            | {"loss": exported.loss}
        )
        # The library writes through C's streams.
        sys.stdout.flush()
        return _native.run(communicator, [command.encode(), *words], sources)


def _unwrapped(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, and is a {type(model).__name__}")
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    # torch.compile keeps the module under this name.
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _fields_of_files(
    communicator: Communicator, command: str, options: Mapping[str, Any]
) -> list[Field]:
    if options["data"] == "synthetic":
        raise InputError("synthetic data takes its shape from the model, and a module has none")
    reading = {key: options[key] for key in options if READING_OPTIONS.fullmatch(key)}
    words = [command.encode(), *words_of({"data": options["data"], **reading})]
    fields = _native.fields_of(communicator, words)
    if command == "predict" and len(fields) > 1 and fields[-1].name == "label":
        fields.pop()
    return fields


def _item_of(fields: list[Field], model: nn.Module, has_label: bool) -> tuple[Any, Layout]:
    """An item of zeros, which stands for the examples that --data names."""
    count = len(fields) - has_label
    item = _export.fitting_item(model, [field.shape for field in fields[:count]])
    item += tuple(np.zeros(one.shape, "f4" if one.is_float else "i8") for one in fields[count:])
    return item, Layout([(index,) for index in range(count)], {}, (count,) if has_label else None)


def _shared(communicator: Communicator, files: dict[bool, Path]) -> dict[bool, Path]:
    """Gives each rank rank 0's files: those themselves if all see them, and else copies."""
    originals = _job.broadcast_object(communicator, files)
    are_seen = all(os.access(path, os.R_OK) for path in originals.values())
    if not _job.on_any_rank(communicator, not are_seen):
        return originals
    for path in files.values():
        data = _job.on_rank_zero(communicator, path.read_bytes)
        if communicator.rank != 0:
            path.write_bytes(data)
    return files
