"""Writes a module as the .pt2 files that train_app reads, and takes the trained weights back."""

import contextlib
import dataclasses
import inspect
import operator
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lockstep import _job, _losses, _native
from lockstep._checks import USE_DDP, in_mode, require_exportable
from lockstep._data import Layout
from lockstep._native import Communicator, InputError

LossFunction = Callable[[Any, Tensor], Tensor]

SAVED_TYPES = {"f32": torch.float32, "i32": torch.int32, "i64": torch.int64, "u8": torch.uint8}


@dataclasses.dataclass
class Exported:
    """What rank 0 has found out, for all ranks."""

    layout: Layout
    # The name of the loss, or None if the file has its own or the examples have no labels.
    loss: str | None
    # These have an entry for each input, and then one for the label.
    shapes: list[tuple[int, ...]]
    fields: list[tuple[str, bool, list[int], int]]
    has_label_field: bool = False


class Wrapper(nn.Module):
    """Gives a module the inputs and outputs that train_app expects.

    It shares the module's tables of variables and children, so that their names get no prefix.
    """

    def __init__(self, model: nn.Module, layout: Layout, loss: LossFunction | None) -> None:
        super().__init__()
        for table in ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"):
            self.__dict__[table] = model.__dict__[table]
        count, keys = len(layout.positional), list(layout.named)
        self.names = [f"input_{index}" for index in range(count)] + keys
        constants = {"use_cache": False} if _caches_keys(model) else {}

        def call(inputs: list[Tensor], **more: Tensor) -> Any:
            named = dict(zip(keys, inputs[count:], strict=True))
            return model(*inputs[:count], **named, **constants, **more)

        self.call = call
        self.__dict__["loss"] = loss

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        output = self.call([inputs[name] for name in self.names])
        logits = _logits_in(output)
        if self.loss is None:
            return {"logits": logits[:, None] if logits.dim() == 1 else logits}
        losses = self.loss(output, inputs["label"])
        if not isinstance(losses, Tensor) or losses.dim() == 0:
            raise InputError(
                "the loss function must return a loss for each target, with the batch first.\n"
                'Give it reduction="none". Lockstep takes the plain mean, so for weighted or '
                "ignored classes, give class_weights and labels below 0 instead."
            )
        return {"logits": logits, "lockstep_loss": losses}


def _caches_keys(model: nn.Module) -> bool:
    """A model of transformers may also return its keys and values, which training does not need."""
    parameters = inspect.signature(model.forward).parameters.values()
    takes_it = any(one.name == "use_cache" or one.kind == one.VAR_KEYWORD for one in parameters)
    return takes_it and getattr(getattr(model, "config", None), "use_cache", False) is True


def _logits_in(output: Any) -> Tensor:
    named = output if isinstance(output, Mapping) else getattr(output, "_asdict", dict)()
    parts = list(named.values()) or (output if isinstance(output, tuple | list) else [output])
    logits = named.get("logits", getattr(output, "logits", parts[0] if parts else None))
    if isinstance(logits, Tensor) and (len(named) < 2 or "logits" in named):
        return logits
    raise InputError(
        f"the model returns a {type(output).__name__} of {list(named) or len(parts)}.\n"
        'Return a tensor, a tuple that starts with one, or a dictionary with "logits".'
    )


def _batch_of(array: Any, model: nn.Module, is_label: bool) -> Tensor:
    """Two copies of an example, since torch.export takes a size of 1 for a constant."""
    tensor = torch.tensor(array)
    weight = next((one for one in model.parameters() if one.is_floating_point()), torch.zeros(()))
    if tensor.is_floating_point():
        tensor = tensor.to(weight.dtype)
    elif is_label:
        tensor = tensor.long()
    return torch.stack([tensor, tensor]).to(weight.device)


def _takes_labels(model: nn.Module) -> bool:
    """PEFT and other wrappers pass their keywords on to a model within."""
    return any("labels" in inspect.signature(one.forward).parameters for one in model.modules())


def _describe_label(label: Tensor, logits: Tensor, loss: str | None) -> tuple[Any, bool]:
    """Returns the label's field, and whether its classes or channels come before its points."""
    shape, outputs = list(label.shape[1:]), list(logits.shape[1:])
    if loss is None:
        return ("label", label.is_floating_point(), shape, 0), False
    if loss != "cross-entropy":
        if logits.numel() == label.numel() and len(outputs) == 1:
            shape = outputs
        return ("label", True, shape or [1], 0), len(shape) > 1
    if label.is_floating_point():
        raise InputError(
            "the labels are floating-point numbers, and cross-entropy takes classes.\n"
            'Give whole numbers, or loss="mse", "mae", "huber", "bce" or a function.'
        )
    # Where both ends fit, the importer looks at what has made the logits.
    if _losses.has_classes_last(logits, label) and not (shape and outputs[1:] == shape):
        return ("label", False, outputs[:-1], outputs[-1]), False
    return ("label", False, shape, outputs[0]), len(shape) > 0


def _lower(program: Any) -> Any:
    """Decomposes the operations that the importer lacks, and only those."""
    known = set(_native.operations())

    def is_lacking(operation: Any) -> bool:
        name = operation.overloadpacket.__name__
        return name not in known and name.removesuffix("_") not in known

    lacking = {
        node.target.overloadpacket.__name__.removesuffix("_")
        for module in program.graph_module.modules()
        for node in module.graph.nodes
        if hasattr(node.target, "overloadpacket") and is_lacking(node.target)
    }
    if not lacking:
        return program
    rules = torch.export.default_decompositions().materialize()
    table = {operation: rule for operation, rule in rules.items() if is_lacking(operation)}
    if lacking.isdisjoint(operation.overloadpacket.__name__ for operation in table):
        return program
    _detach_after_no_grad(program.graph_module)
    return program.run_decompositions(table)


def _detach_after_no_grad(module: Any) -> None:
    """Decomposing removes the blocks of torch.no_grad(), and their results would then train."""
    graph, kind = module.graph, torch.ops.higher_order.wrap_with_set_grad_enabled
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        block = node.args[0]
        if block.target is kind and not block.args[0] and isinstance(node.meta["val"], Tensor):
            with graph.inserting_after(node):
                detached = graph.call_function(torch.ops.aten.detach.default, (node,))
            detached.meta = dict(node.meta)
            node.replace_all_uses_with(detached)
            detached.args = (node,)
    module.recompile()


def _write(wrapper: Wrapper, inputs: dict[str, Tensor], path: Path) -> list[str]:
    """Returns the names that the file has for the inputs."""
    shapes = torch.export.ShapesCollection()
    for tensor in inputs.values():
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    try:
        program = torch.export.export(wrapper, (), inputs, dynamic_shapes=shapes, strict=False)
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot trace the model: {type(error).__name__}: {cause}\n"
            f"Its forward must not branch on a tensor's values or fix the batch size. {USE_DDP}"
        ) from error
    # With the samples, PyTorch adds guards that it cannot evaluate for keyword arguments.
    program.example_inputs = None
    # PyTorch warns of its own use of deprecated names.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = _lower(program)
        torch.export.save(program, path)
    return list(program.graph_signature.user_inputs)


def fitting_item(model: nn.Module, shapes: list[list[int]]) -> tuple[Any, ...]:
    """Zeros that the module takes. Readers give ids as floats, and add an axis for one channel."""
    bare = [shape[1:] if len(shape) > 1 and shape[0] == 1 else shape for shape in shapes]
    items = [
        tuple(np.zeros(shape, dtype) for shape in choice)
        for dtype in (np.float32, np.int64)
        for choice in (bare, shapes)
    ]
    for item in items:
        with contextlib.suppress(Exception), in_mode(model, False), torch.no_grad():
            if len(_logits_in(model(*(_batch_of(one, model, False) for one in item)))) == 2:
                return item
    # The export then fails with the module's own error.
    return items[1]


def export(
    model: nn.Module,
    item: Any,
    layout: Layout,
    loss: str | LossFunction | None,
    files: Mapping[bool, Path],
) -> Exported:
    """Traces the module on one item. `files` has a path for each value of `training`."""
    arrays = layout.pick(item)
    has_label = layout.label is not None
    batches = [
        _batch_of(array, model, has_label and index == len(arrays) - 1)
        for index, array in enumerate(arrays)
    ]
    label = batches.pop() if has_label else None
    wrapper = Wrapper(model, layout, loss if callable(loss) else None)
    name = loss if isinstance(loss, str) else None
    try:
        with in_mode(model, False), torch.no_grad():
            logits = _logits_in(wrapper.call(batches))
    except InputError:
        raise
    except Exception as error:
        shapes = ", ".join(f"{batch.dtype} {list(batch.shape)}" for batch in batches)
        raise InputError(f"the model fails on two examples, of {shapes}: {error}") from error
    if label is not None and loss is None:
        own = None
        if layout.named and _takes_labels(model):
            with in_mode(model, True in files), torch.no_grad():
                own = _losses.own_loss(wrapper.call, batches, label, logits)
        name, layout.shifts_labels = own or ("cross-entropy", False)
    if label is None and (logits.dim() == 1 or logits.shape[-1] < 2):
        # No loss is computed, but the default one would refuse a single output.
        name = "mse"

    inputs = dict(zip(wrapper.names, batches, strict=True))
    if label is not None and callable(loss):
        inputs["label"] = label
    if True in files:
        require_exportable(model, lambda: wrapper(**inputs))
    for training, path in files.items():
        with in_mode(model, training), torch.enable_grad():
            names = _write(wrapper, inputs, path)

    exported = Exported(layout, name, [array.shape for array in arrays], [])
    for input_name, batch in zip(names, batches, strict=False):
        # As from files, integers travel as floats, and the model checks them.
        exported.fields.append((input_name, True, list(batch.shape[1:]), 0))
    if label is not None:
        logits = logits[:, None] if logits.dim() == 1 else logits
        field, exported.has_label_field = _describe_label(label, logits, name)
        exported.fields.append(field)
    return exported


def load_weights(communicator: Communicator, model: nn.Module, run: bytes) -> None:
    """Copies a run's weights into the module's own tensors. Only rank 0 needs to see the run."""
    saved: dict[str, tuple[str, bytearray]] = {}

    def read() -> dict[str, tuple[str, int]]:
        saved.update(_native.saved_weights(run))
        return {name: (dtype, len(data)) for name, (dtype, data) in saved.items()}

    variables = dict(model.named_parameters(remove_duplicate=False))
    variables |= dict(model.named_buffers(remove_duplicate=False))
    for name, (dtype, size) in _job.on_rank_zero(communicator, read).items():
        data = saved.pop(name)[1] if communicator.rank == 0 else bytearray(size)
        communicator.broadcast(data, 0)
        if name not in variables:
            raise InputError(f"the run has the variable {name}, which the module lacks")
        values = torch.frombuffer(data, dtype=SAVED_TYPES[dtype])
        with torch.no_grad():
            variables[name].copy_(values.reshape(variables[name].shape))
    # A run does not keep the buffers that are not persistent, and it has trained with rank 0's.
    kept = model.state_dict()
    for name, buffer in model.named_buffers():
        if name not in kept:
            buffer.copy_(_job.broadcast_object(communicator, buffer))
