"""Times a training step of Horovod with PyTorch, and prints JSON. It needs its own MPI's launcher.

ENV/bin/mpiexec -np 2 ENV/bin/python horovod_step.py cnn --batch-per-rank 64 --optimizer sgd
"""

import horovod
import horovod.torch as hvd
import torch

from step_timer import Training, make_parser, time_steps
from torch_models import NETWORKS
from torch_training import count_parameters, make_forward, make_optimizer, random_batch, use_cores


def main() -> None:
    parser = make_parser("Horovod", NETWORKS)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--channels-last", action="store_true")
    options = parser.parse_args()
    hvd.init()
    use_cores(options.threads)

    network = NETWORKS[options.model]
    model = network.build()
    inputs, targets = random_batch(network, options.batch_per_rank)
    if options.channels_last:
        # Horovod refuses channels-last gradients, so the weights stay as they are. Convolutions
        # follow the layout of their input.
        inputs = inputs.to(memory_format=torch.channels_last)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    # This PyTorch has no fused optimizer for CPUs.
    optimizer = hvd.DistributedOptimizer(
        make_optimizer(options.optimizer, model), model.named_parameters()
    )
    forward = make_forward(model, inputs, targets, options.precision)

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    def agree(number: int) -> int:
        return int(hvd.broadcast(torch.tensor([number]), root_rank=0))

    versions = {"Horovod": horovod.__version__, "PyTorch": torch.__version__}
    time_steps(Training(step, hvd.rank(), agree, count_parameters(model), versions), options)
    hvd.shutdown()


if __name__ == "__main__":
    main()
