"""The workloads, and the conditions under which one runs."""

from typing import NamedTuple


class Workload(NamedTuple):
    parameters: int
    batch_per_rank: int
    optimizer: str
    our_options: str = ""
    convolutional: bool = False
    # A peer's steps before its clock starts. DDP still rearranges its buckets in the second.
    warm_up: int = 4
    # However long they take.
    fewest_steps: int = 4
    # Lockstep trains it from a file that PyTorch exports.
    imported: bool = False
    # The parameters that a compiled peer adds, by padding the vocabulary.
    padding: int = 0


LOCAL_NORM = "--batch-norm local"
CPU_WORKLOADS = {
    "mlp": Workload(247_766, 64, "adamw", warm_up=20),
    "cnn": Workload(3_274_634, 64, "sgd", "--dropout 0.4", convolutional=True),
    "resnet20": Workload(272_186, 64, "sgd", LOCAL_NORM, convolutional=True, warm_up=3),
    "gpt-nano": Workload(834_304, 12, "adamw"),
    "resnet50": Workload(
        25_557_032, 8, "sgd", LOCAL_NORM, convolutional=True, warm_up=2, fewest_steps=3
    ),
}
# On a GPU, the first steps record a graph, and the host runs some steps ahead.
GPU_WORKLOADS = {
    model: workload._replace(warm_up=4, fewest_steps=24)
    for model, workload in {
        **CPU_WORKLOADS,
        "resnet50": CPU_WORKLOADS["resnet50"]._replace(batch_per_rank=256),
        "gpt2": Workload(
            124_439_808,
            16,
            "adamw",
            "--context 1024 --micro-batch 16",
            padding=(50_304 - 50_257) * 768,
        ),
    }.items()
}
IMPORTED_WORKLOADS = {
    model: workload._replace(warm_up=2, fewest_steps=3, imported=True)
    for model, workload in {
        "vit-tiny": Workload(5_717_416, 8, "adamw", LOCAL_NORM, convolutional=True),
        "convnext-atto": Workload(3_695_520, 8, "adamw", LOCAL_NORM, convolutional=True),
        "efficientnet-b0": Workload(5_288_548, 8, "adamw", LOCAL_NORM, convolutional=True),
        "unet3d-32": Workload(32_850, 2, "adamw", f"{LOCAL_NORM} --loss mse", convolutional=True),
        "llama-small": Workload(18_879_552, 2, "adamw", LOCAL_NORM),
    }.items()
}
WORKLOADS = {"cpu": CPU_WORKLOADS | IMPORTED_WORKLOADS, "cuda": GPU_WORKLOADS}
# By device, the names that stand for several models.
GROUPS = {
    device: {"standard": list(standard), "imported": list(IMPORTED_WORKLOADS)}
    for device, standard in (("cpu", CPU_WORKLOADS), ("cuda", GPU_WORKLOADS))
}


class Job(NamedTuple):
    """What all contestants are asked to run."""

    model: str
    ranks: int = 2
    threads: int = 1
    device: str = "cpu"
    precision: str = "fp32"

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.device][self.model]

    def describe_conditions(self) -> str:
        ranks = f"{self.ranks} rank{'s' * (self.ranks > 1)}"
        if self.device == "cuda":
            return f"{ranks} on GPUs, {self.precision}"
        return f"{ranks} with {self.threads} thread{'s' * (self.threads > 1)}, {self.precision}"


class Length(NamedTuple):
    """A run times at least `steps` steps, for about `seconds`."""

    seconds: float
    steps: int
    warm_up: int


FIRST_STEP = Length(seconds=0, steps=0, warm_up=1)
