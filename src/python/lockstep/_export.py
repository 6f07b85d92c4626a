"""Writes a module as the .pt2 files that train_app reads, and takes the trained weights back."""

import contextlib
import dataclasses
import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lockstep import _job, _native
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
                'Give it reduction="none", and leave the mean to Lockstep.'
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


@contextlib.contextmanager
def _in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _batch_of(array: Any, model: nn.Module, is_label: bool) -> Tensor:
    """Two copies of an example, since torch.export takes a size of 1 for a constant."""
    tensor = torch.tensor(array)
    weight = next((one for one in model.parameters() if one.is_floating_point()), torch.zeros(()))
    if tensor.is_floating_point():
        tensor = tensor.to(weight.dtype)
    elif is_label:
        tensor = tensor.long()
    return torch.stack([tensor, tensor]).to(weight.device)


def _has_classes_last(logits: Tensor, labels: Tensor) -> bool:
    return bool(logits[..., 0].squeeze().shape == labels.squeeze().shape)


def _own_loss(wrapper: Wrapper, inputs: list[Tensor], labels: Tensor) -> tuple[str, bool] | None:
    """Finds the loss that a model of transformers computes, and whether it shifts its labels."""
    output = wrapper.call(inputs, labels=labels)
    own = output.get("loss") if isinstance(output, Mapping) else None
    if not isinstance(own, Tensor):
        return None
    logits = _logits_in(output).double()
    plain = _logits_in(wrapper.call(inputs)).double()
    if plain.shape != logits.shape or not torch.allclose(plain, logits, atol=1e-5):
        raise InputError(
            "the model's output depends on its labels.\nPut decoder_input_ids into each item."
        )
    candidates = {}
    if logits.numel() == labels.numel():
        values = labels.reshape(logits.shape).double()
        candidates["mse", False] = F.mse_loss(logits, values)
        candidates["bce", False] = F.binary_cross_entropy_with_logits(logits, values)
    elif labels.is_floating_point():
        pass
    elif _has_classes_last(logits, labels):
        rows = logits.flatten(0, -2)
        candidates["cross-entropy", False] = F.cross_entropy(rows, labels.flatten())
        if logits.dim() == 3:
            rows = logits[:, :-1].flatten(0, 1)
            candidates["cross-entropy", True] = F.cross_entropy(rows, labels[:, 1:].flatten())
    elif logits.shape[2:] == labels.shape[1:]:
        candidates["cross-entropy", False] = F.cross_entropy(logits, labels)
    errors = {key: float((loss - own).abs() / own.abs()) for key, loss in candidates.items()}
    close = [key for key in errors if errors[key] <= 64 * torch.finfo(own.dtype).eps ** 0.75]
    if not close:
        raise InputError(
            f"the model's own loss on the first example, {float(own):.4g}, is none of Lockstep's.\n"
            "Give `loss`, as a name or as a function of the output and the labels."
        )
    return min(close, key=errors.__getitem__)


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
    if _has_classes_last(logits, label):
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


def _refuse_own_backward(outputs: Mapping[str, Tensor]) -> None:
    """torch.export keeps only the forward pass of a torch.autograd.Function."""
    waiting, seen = [output.grad_fn for output in outputs.values()], {None}
    while waiting:
        if (step := waiting.pop()) in seen:
            continue
        seen.add(step)
        name = type(step).__name__.removesuffix("Backward")
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            raise InputError(
                f"{name} is a torch.autograd.Function, whose backward pass torch.export leaves "
                "out.\nWrite it with plain operations and detach()."
            )
        waiting += [earlier for earlier, _ in step.next_functions]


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
            "Its forward must not branch on a tensor's values or fix the batch size. Any model can "
            'train with DDP and torch.distributed.init_process_group("lockstep").'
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
        with contextlib.suppress(Exception), _in_mode(model, False), torch.no_grad():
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
    with _in_mode(model, False), torch.no_grad():
        logits = _logits_in(wrapper.call(batches))
        if label is not None and loss is None:
            is_own = bool(layout.named) and _takes_labels(model)
            own = _own_loss(wrapper, batches, label) if is_own else None
            name, layout.shifts_labels = own or ("cross-entropy", False)

    if label is None and (logits.dim() == 1 or logits.shape[-1] < 2):
        # No loss is computed, but the default one would refuse a single output.
        name = "mse"

    inputs = dict(zip(wrapper.names, batches, strict=True))
    if label is not None and callable(loss):
        inputs["label"] = label
    if True in files:
        # In training mode, this pass would change batch norm's statistics.
        with _in_mode(model, False), torch.enable_grad():
            _refuse_own_backward(wrapper(**inputs))
    for training, path in files.items():
        with _in_mode(model, training), torch.enable_grad():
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
