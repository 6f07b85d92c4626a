"""Finds the loss of Lockstep's that a loss of PyTorch's or a model's own loss is."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lockstep._native import InputError

# Class weights and ignored classes show only among examples of several classes.
MIXED_LABELS = 8


def options_of(loss: Any) -> dict[str, Any] | None:
    """The options that stand for one of PyTorch's mean losses, or None for any other."""
    if isinstance(loss, str):
        return {"loss": loss.replace("_", "-")}
    if getattr(loss, "reduction", "mean") != "mean":
        return None
    if type(loss) is nn.CrossEntropyLoss and loss.ignore_index < 0:
        smoothing = loss.label_smoothing or None
        return {"loss": "cross-entropy", "class_weights": loss.weight, "label_smoothing": smoothing}
    if type(loss) is nn.BCEWithLogitsLoss and (loss.weight, loss.pos_weight) == (None, None):
        return {"loss": "bce"}
    names = {
        F.cross_entropy: "cross-entropy",
        F.binary_cross_entropy_with_logits: "bce",
        F.mse_loss: "mse",
        nn.MSELoss: "mse",
        F.l1_loss: "mae",
        nn.L1Loss: "mae",
    }
    return next(({"loss": name} for key, name in names.items() if key in (loss, type(loss))), None)


def has_classes_last(logits: Tensor, labels: Tensor) -> bool:
    return bool(logits[..., 0].squeeze().shape == labels.squeeze().shape)


def _mixed(labels: Tensor, classes: int) -> Tensor:
    """Labels of the first classes and of the last, where the item's own are not ignored."""
    few = torch.tensor([*range(min(classes, MIXED_LABELS - 1)), classes - 1])
    mixed = few[torch.arange(labels.numel()) % len(few)].reshape(labels.shape)
    return mixed.where(labels >= 0, labels) if (labels >= 0).any() else mixed


def _candidates(logits: Tensor, labels: Tensor) -> dict[tuple[str, bool], Tensor]:
    losses = {}
    if logits.numel() == labels.numel():
        values = labels.reshape(logits.shape).double()
        losses["mse", False] = F.mse_loss(logits, values)
        losses["bce", False] = F.binary_cross_entropy_with_logits(logits, values)
    elif labels.is_floating_point():
        pass
    elif has_classes_last(logits, labels):
        losses["cross-entropy", False] = F.cross_entropy(logits.flatten(0, -2), labels.flatten())
        if logits.dim() == 3:
            rows = logits[:, :-1].flatten(0, 1)
            losses["cross-entropy", True] = F.cross_entropy(rows, labels[:, 1:].flatten())
    elif logits.shape[2:] == labels.shape[1:]:
        losses["cross-entropy", False] = F.cross_entropy(logits, labels)
    return losses


def own_loss(
    call: Callable[..., Any], inputs: list[Tensor], labels: Tensor, logits: Tensor
) -> tuple[str, bool] | None:
    """Finds the loss that a model of transformers computes, and whether it shifts its labels."""
    if logits.numel() != labels.numel() and not labels.is_floating_point():
        classes = logits.shape[-1 if has_classes_last(logits, labels) else 1]
        copies = -(-MIXED_LABELS // labels.numel())
        inputs = [torch.cat([batch] * copies) for batch in inputs]
        labels = _mixed(torch.cat([labels] * copies), classes)
    torch.manual_seed(0)
    output = call(inputs, labels=labels)
    own = output.get("loss") if isinstance(output, Mapping) else None
    if not isinstance(own, Tensor):
        return None
    torch.manual_seed(0)
    logits, unlabelled = output["logits"].double(), call(inputs)["logits"].double()
    if unlabelled.shape != logits.shape or not torch.allclose(unlabelled, logits, atol=1e-5):
        raise InputError(
            "the model's output depends on its labels.\nPut decoder_input_ids into each item."
        )
    errors = {
        key: float((loss - own).abs() / own.abs())
        for key, loss in _candidates(logits, labels).items()
    }
    close = [key for key in errors if errors[key] <= 64 * torch.finfo(own.dtype).eps ** 0.75]
    if not close:
        raise InputError(
            "the model's own loss is none of Lockstep's.\nGive `loss`, as a name with options such "
            "as class_weights, or as a function of the output and the labels."
        )
    return min(close, key=errors.__getitem__)
