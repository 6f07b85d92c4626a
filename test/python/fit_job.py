"""The cases of fit, evaluate and predict. Every rank runs them all, in one process."""

import copy
import os
import random
import signal
import sys
import threading
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.testing import assert_close

import lockstep

BATCH = 7
RATE = 0.05
PLAIN_SGD: dict[str, Any] = {
    "optimizer": "sgd",
    "lr": RATE,
    "momentum": 0,
    "weight_decay": 0,
    "clip_norm": 0,
    "schedule": "constant",
    "shuffle": False,
    "batch_size": BATCH,
    "epochs": 1,
}


def examples() -> tuple[Tensor, Tensor]:
    """Three batches, of which the last is short."""
    torch.manual_seed(0)
    return torch.randn(2 * BATCH + 2, 6), torch.arange(2 * BATCH + 2) % 3


def classifier(dropout: float = 0) -> nn.Module:
    layers = [nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3)]
    return nn.Sequential(*layers)


def twin_of(model: nn.Module, loss: Callable[..., Tensor], *arrays: Tensor) -> nn.Module:
    """What PyTorch makes of an epoch of PLAIN_SGD."""
    twin = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(twin.parameters(), lr=RATE)
    for batch in zip(*(array.split(BATCH) for array in arrays), strict=True):
        optimizer.zero_grad()
        loss(twin, *batch).mean().backward()
        optimizer.step()
    return twin


def cross_entropy(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(inputs), labels)


def assert_same_state(model: nn.Module, twin: nn.Module) -> None:
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


class Items:
    """A Dataset whose items pass through a function."""

    def __init__(self, make: Callable[[int, Tensor, int], Any]) -> None:
        self.inputs, self.labels = examples()
        self.make = make

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> Any:
        return self.make(index, self.inputs[index], int(self.labels[index]))


class Causal(nn.Module):
    """Like a language model of transformers: it ties weights, and shifts labels for its loss."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 4), nn.Linear(4, 11)
        self.head.weight = self.embed.weight
        self.scale = nn.Parameter(torch.randn(4), requires_grad=False)

    def forward(self, input_ids: Tensor, mask: Tensor, labels: Tensor | None = None) -> Any:
        logits = self.head(self.embed(input_ids) * self.scale * mask[..., None])
        if labels is None:
            return {"logits": logits}
        return {"loss": F.cross_entropy(logits[:, :-1].mT, labels[:, 1:]), "logits": logits}


class Cases(unittest.TestCase):
    def test_arrays_train_as_in_pytorch_from_the_weights_of_rank_0(self) -> None:
        inputs, labels = examples()
        model = classifier()
        twin = twin_of(model, cross_entropy, inputs, labels).eval()
        with torch.no_grad():
            model[0].weight += lockstep.rank()
        held_out = np.linspace(-1, 1, 30).reshape(5, 6), np.arange(5, dtype=np.uint8) % 3
        result = lockstep.fit(model.eval(), (inputs, labels), val_data=held_out, **PLAIN_SGD)
        assert_same_state(model, twin)
        assert result.finished and result.steps == 3 and not model.training
        assert (result.out / "model.safetensors").is_file()

        logits = twin(torch.tensor(held_out[0]).float())
        loss = F.cross_entropy(logits, torch.tensor(held_out[1]).long()).item()
        assert result.validation is not None
        self.assertAlmostEqual(result.validation["loss"], loss, 4)
        self.assertAlmostEqual(lockstep.evaluate(model, held_out)["loss"], loss, 4)
        assert_close(lockstep.predict(model, held_out[0]), logits, rtol=1e-4, atol=1e-5)

    def test_files_serve_as_data(self) -> None:
        inputs, labels = examples()
        # Each rank writes the same bytes, and so needs to wait for no other.
        path = Path(f"rank-{lockstep.rank()}/data.npz")
        path.parent.mkdir()
        np.savez(path, x=inputs.numpy(), y=labels.numpy())
        model = classifier()
        twin = twin_of(model, cross_entropy, inputs, labels).eval()
        lockstep.fit(model, path, **PLAIN_SGD)
        assert_same_state(model, twin)
        assert_close(lockstep.predict(model, path), twin(inputs), rtol=1e-4, atol=1e-5)

    def test_a_loss_function_and_an_operation_to_decompose(self) -> None:
        def loss(output: Tensor, target: Tensor) -> Tensor:
            return F.soft_margin_loss(output[:, 0], target, reduction="none") + output[:, 1] ** 2

        inputs, labels = examples()
        targets = (labels > 0) * 2.0 - 1
        model = nn.Linear(6, 2)
        twin = twin_of(model, lambda net, x, y: loss(net(x), y), inputs, targets)
        lockstep.fit(model, (inputs, targets), loss=loss, **PLAIN_SGD)
        assert_same_state(model, twin)
        metrics = lockstep.evaluate(model, (inputs, targets), loss=loss)
        self.assertAlmostEqual(metrics["loss"], loss(twin(inputs), targets).mean().item(), 4)

    def test_what_is_under_no_grad_stays_untrained_beside_a_decomposed_operation(self) -> None:
        class Distilled(nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.student, self.teacher = nn.Linear(6, 1), nn.Linear(6, 1)

            def forward(self, x: Tensor) -> Tensor:
                with torch.no_grad():
                    taught = self.teacher(x)
                return self.student(x) - taught

        def loss(output: Tensor, target: Tensor) -> Tensor:
            return F.soft_margin_loss(output[:, 0], target, reduction="none")

        inputs, labels = examples()
        model = Distilled()
        twin = twin_of(model, lambda net, x, y: loss(net(x), y), inputs, labels - 1.0)
        lockstep.fit(nn.DataParallel(model), (inputs, labels - 1.0), loss=loss, **PLAIN_SGD)
        assert_same_state(model, twin)
        assert_close(lockstep.predict(model, inputs), twin(inputs), rtol=1e-4, atol=1e-5)

    def test_a_loss_of_pytorch_keeps_its_weights(self) -> None:
        data, model = examples(), nn.Linear(6, 3)
        loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 4.0]), label_smoothing=0.125)
        twin = twin_of(model, lambda net, x, y: loss(net(x), y), *data)
        lockstep.fit(model, data, loss=loss, **PLAIN_SGD)
        assert_same_state(model, twin)
        with self.assertRaisesRegex(lockstep.InputError, "does not apply to eval"):
            lockstep.evaluate(model, data, loss=loss)

    def test_as_many_classes_as_points(self) -> None:
        torch.manual_seed(0)
        signals, labels = torch.randn(9, 3, 3), torch.randint(3, (9, 3))
        for model, axis in (nn.Conv1d(3, 3, 1), 1), (nn.Linear(3, 3), 2):

            def loss(net: nn.Module, x: Tensor, y: Tensor, axis: int = axis) -> Tensor:
                return F.cross_entropy(net(x).movedim(axis, 1), y)

            twin = twin_of(model, loss, signals, labels)
            lockstep.fit(model, (signals, labels), **PLAIN_SGD)
            assert_same_state(model, twin)

    def test_what_the_export_would_lose_is_refused(self) -> None:
        class Weighted(nn.Linear):
            def forward(self, x: Tensor, labels: Tensor | None = None) -> Any:
                logits, weights = super().forward(x), torch.tensor([1.0, 2.0, 4.0])
                loss = None if labels is None else F.cross_entropy(logits, labels, weights)
                return {"loss": loss, "logits": logits}

        class Coin(nn.Linear):
            def forward(self, x: Tensor) -> Tensor:
                return super().forward(x if random.random() < 0.5 else -x)

        data, hooked, outside = examples(), nn.Linear(6, 3), nn.Parameter(torch.ones(()))
        hooked.weight.register_hook(lambda gradient: gradient * 0)
        split = Items(lambda _, x, y: (x + lockstep.rank(), y))
        for cause, model, own, loss in (
            ("none of Lockstep's", Weighted(6, 3), {"x": data[0], "labels": data[1]}, None),
            ("two calls of the model differ", Coin(6, 3), data, None),
            ("weight has a hook", hooked, data, None),
            ("no part of the model", nn.Linear(6, 3), data, lambda output, _: output * outside),
            ("ranks have different examples", nn.Linear(6, 3), split, None),
        ):
            with self.assertRaisesRegex(lockstep.InputError, cause):
                lockstep.fit(model, own, loss=loss)

    def test_ids_in_a_file(self) -> None:
        torch.manual_seed(0)
        ids, labels = torch.randint(11, (9, 5)), torch.arange(9) % 3
        path = Path(f"ids-{lockstep.rank()}/data.npz")
        path.parent.mkdir()
        np.savez(path, x=ids.numpy(), y=labels.numpy())
        model = nn.Sequential(nn.Embedding(11, 2), nn.Flatten(), nn.Linear(10, 3))
        twin = twin_of(model, cross_entropy, ids, labels)
        lockstep.fit(model, path, **PLAIN_SGD)
        assert_same_state(model, twin)

    def test_workers_do_not_share_the_position_in_a_file(self) -> None:
        path = Path(f"rows-{lockstep.rank()}")
        path.write_bytes(bytes(range(16)))
        with path.open("rb", buffering=0) as file:

            def item(index: int, *_: Any) -> Tensor:
                file.seek(index)
                time.sleep(0.005)
                return torch.tensor([*file.read(1)] * 2).float()

            model = nn.Linear(2, 2, bias=False)
            nn.init.eye_(model.weight)
            assert lockstep.predict(model, Items(item))[:, 0].tolist() == list(range(16))

    def test_regression_on_a_number_an_example(self) -> None:
        inputs, labels = examples()
        model = nn.Sequential(nn.Linear(6, 1), nn.Flatten(0))
        twin = twin_of(model, lambda net, x, y: F.mse_loss(net(x), y), inputs, labels.float())
        lockstep.fit(model, Items(lambda _, x, y: (x, y)), loss="mse", **PLAIN_SGD)
        assert_same_state(model, twin)

    def test_classes_of_a_field(self) -> None:
        torch.manual_seed(0)
        images, masks = torch.randn(9, 2, 4, 3), torch.randint(3, (9, 4, 3))
        model = nn.Conv2d(2, 3, 3, padding=1)
        twin = twin_of(model, cross_entropy, images, masks)
        lockstep.fit(model, torch.utils.data.TensorDataset(images, masks), **PLAIN_SGD)
        assert_same_state(model, twin)

    def test_dictionaries_train_on_the_models_own_loss(self) -> None:
        torch.manual_seed(0)
        ids, masks = torch.randint(11, (9, 5)), torch.rand(9, 5) > 0.2
        labels = ids.where(masks, -100)
        items = [
            {"text": "a", "labels": label, "mask": mask, "input_ids": row.tolist(), "number": 1}
            for row, mask, label in zip(ids, masks, labels, strict=True)
        ]
        model = Causal()
        twin = twin_of(model, lambda net, *batch: net(*batch)["loss"], ids, masks, labels)
        lockstep.fit(model, items, **PLAIN_SGD)
        assert_same_state(model, twin)
        assert model.head.weight is model.embed.weight

    def test_random_items_and_dropout_survive_workers_and_ctrl_c(self) -> None:
        parent, interrupts = os.getpid(), [False]

        def noisy(index: int, inputs: Tensor, label: int) -> Any:
            if (
                interrupts[0]
                and index == 1
                and threading.current_thread() != threading.main_thread()
            ):
                interrupts[0] = False
                os.kill(parent, signal.SIGINT)
            return inputs + torch.randn(6) + random.random() + np.random.rand(), label

        data = Items(noisy)
        options: dict[str, Any] = dict(PLAIN_SGD, epochs=8)
        whole = classifier(dropout=0.5)
        resumed = copy.deepcopy(whole)
        state = torch.get_rng_state(), random.getstate()
        lockstep.fit(whole, data, num_workers=0, **options)
        assert torch.equal(torch.get_rng_state(), state[0]) and random.getstate() == state[1]

        options["out"] = "resumed"
        stopped = lockstep.fit(resumed, data, num_workers=2, stop_at_step=2, **options)
        assert not stopped.finished and stopped.steps == 2
        interrupts[0] = True
        before = resumed[0].weight.clone()
        with self.assertRaises(KeyboardInterrupt):
            lockstep.fit(resumed, data, num_workers=0, **options)
        assert not torch.equal(resumed[0].weight, before)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        interrupts[0] = False
        resumed = classifier(dropout=0.5)
        assert lockstep.fit(resumed, data, num_workers=1, **options).finished
        assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)

    def test_each_example_draws_its_own_numbers(self) -> None:
        data = Items(lambda *_: torch.tensor([random.random(), np.random.rand(), *torch.rand(1)]))
        model = nn.Linear(3, 3, bias=False)
        nn.init.eye_(model.weight)
        drawn = lockstep.predict(model, data, num_workers=2, batch_size=5)
        assert len(drawn.unique()) == drawn.numel() == 3 * len(data)
        assert torch.equal(lockstep.predict(model, data, num_workers=0), drawn)

    def test_mistakes_raise_on_every_rank(self) -> None:
        class Branches(nn.Linear):
            def forward(self, x: Tensor) -> Tensor:
                return super().forward(x if x.sum() > 0 else -x)

        class Rounded(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.round())
            backward = staticmethod(lambda _, gradient: gradient)

        class Masked(nn.Linear):
            def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
                return super().forward(x if mask is None else x * mask)

        data, model = examples(), nn.Linear(6, 3)
        with self.assertRaisesRegex(lockstep.InputError, "Rounded is a torch.autograd.Function"):
            lockstep.fit(model, data, loss=lambda output, _: Rounded.apply(output))
        with self.assertRaisesRegex(lockstep.InputError, "a label, or forward's mask"):
            lockstep.predict(Masked(6, 3), (data[0], data[0]))
        with self.assertRaisesRegex(lockstep.InputError, "Did you mean --epochs"):
            lockstep.fit(model, data, epoch=1)
        with self.assertRaisesRegex(lockstep.InputError, "different lengths"):
            lockstep.fit(model, (data[0], data[1][1:]))
        with self.assertRaisesRegex(TypeError, r"\.dataset"):
            lockstep.fit(model, torch.utils.data.DataLoader(Items(lambda _, x, y: (x, y))))
        with self.assertRaisesRegex(lockstep.InputError, "cross-entropy takes classes"):
            lockstep.fit(model, (data[0], data[1].float()))
        with self.assertRaisesRegex(lockstep.InputError, 'reduction="none"'):
            lockstep.fit(model, data, loss=F.nll_loss)
        with self.assertRaisesRegex(lockstep.InputError, "cannot trace"):
            lockstep.fit(Branches(6, 3), data)
        with self.assertRaisesRegex(lockstep.InputError, r"data\[9\].* is \[5\].*\[6\]"):
            lockstep.fit(model, Items(lambda i, x, y: (x[1:] if i == 9 else x, y)), **PLAIN_SGD)


def fail_in_one_item() -> None:
    def item(index: int, inputs: Tensor, label: int) -> Any:
        return inputs, label // (index != 12)

    lockstep.fit(nn.Linear(6, 3), Items(item), num_workers=1, **PLAIN_SGD)


def train_in_groups() -> None:
    """Two ranks train one model, while the third trains another."""
    from mpi4py import MPI

    color = MPI.COMM_WORLD.rank // 2
    inputs, labels = examples()
    inputs += color
    model = classifier()
    twin = twin_of(model, cross_entropy, inputs, labels)
    group = MPI.COMM_WORLD.Split(color)
    lockstep.fit(model, (inputs, labels), comm=group, out=f"group-{color}", **PLAIN_SGD)
    assert_same_state(model, twin)
    assert MPI.COMM_WORLD.allreduce(1) == lockstep.size() == 3


if __name__ == "__main__":
    if sys.argv[1:] == ["fail"]:
        fail_in_one_item()
    elif sys.argv[1:] == ["groups"]:
        train_in_groups()
    else:
        # The first failure raises, and so ends the job, since the ranks may no longer agree.
        names = unittest.TestLoader().getTestCaseNames(Cases)
        for name in sys.argv[1:] or names:
            print(f"== {name}", flush=True)
            Cases(name).debug()
        print(f"rank {lockstep.rank()} has passed")
