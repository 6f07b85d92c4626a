"""Times a training step of TensorFlow's MultiWorkerMirroredStrategy, and prints JSON.

mpirun -np 2 python tensorflow_step.py cnn --batch-per-rank 64 --optimizer sgd

A step is one tf.function. TF_ENABLE_ONEDNN_OPTS=1 gives it oneDNN's kernels.
"""

import json
import math
import os
from collections.abc import Callable

import tensorflow as tf

from step_timer import Training, make_parser, time_steps
from tensorflow_models import NETWORKS, Layers, Network

# Takes a parameter's gradient and the step's number. Keras's optimizers are chains of small
# operations, so these call the fused kernels, on this rank's copy of each variable.
Update = Callable[[tf.Tensor, tf.Tensor], None]


def sgd(parameter: tf.Variable) -> Update:
    velocity = tf.Variable(tf.zeros(parameter.shape))

    def update(gradient: tf.Tensor, _: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyMomentum(
            var=parameter.handle, accum=velocity.handle, lr=1e-3, grad=gradient, momentum=0.9
        )

    return update


def adamw(parameter: tf.Variable) -> Update:
    mean, square = (tf.Variable(tf.zeros(parameter.shape)) for _ in range(2))
    rate, beta1, beta2, decay = 1e-4, 0.9, 0.999, 0.01

    def update(gradient: tf.Tensor, number: tf.Tensor) -> None:
        parameter.assign_sub(rate * decay * parameter, read_value=False)
        tf.raw_ops.ResourceApplyAdam(
            var=parameter.handle,
            m=mean.handle,
            v=square.handle,
            beta1_power=beta1**number,
            beta2_power=beta2**number,
            lr=rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=1e-8,
            grad=gradient,
        )

    return update


def join_ranks(rank: int, ranks: int) -> tf.distribute.Strategy:
    ports = os.getenv("WORKER_PORTS", "").split() or [str(29700 + i) for i in range(ranks)]
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    return tf.distribute.MultiWorkerMirroredStrategy()


def random_batch(network: Network, size: int) -> tuple[tf.Variable, tf.Variable]:
    """Variables, since the graph's optimizer would compute ahead with constants."""
    shape = (size, *network.example_shape)
    tokens = len(network.example_shape) == 1
    inputs = tf.random.uniform(shape, 0, *((network.classes, tf.int32) if tokens else (1,)))
    targets = tf.random.uniform(
        [math.prod(shape) if tokens else size], 0, network.classes, tf.int32
    )
    return tf.Variable(inputs, trainable=False), tf.Variable(targets, trainable=False)


def main() -> None:
    parser = make_parser("TensorFlow", NETWORKS)
    parser.add_argument("--xla", action="store_true", help="compile forward and backward")
    options = parser.parse_args()
    rank = int(os.getenv("OMPI_COMM_WORLD_RANK", "0"))
    ranks = int(os.getenv("OMPI_COMM_WORLD_SIZE", "1"))
    tf.config.threading.set_intra_op_parallelism_threads(options.threads)
    strategy = join_ranks(rank, ranks)

    network, layers = NETWORKS[options.model], Layers()
    with strategy.scope():
        model = network.build(layers)
    inputs, targets = random_batch(network, options.batch_per_rank)
    optimizer = {"sgd": sgd, "adamw": adamw}[options.optimizer]
    updates = [optimizer(strategy.experimental_local_results(p)[0]) for p in layers.parameters]
    steps_taken = tf.Variable(0.0)

    def differentiate() -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, model(inputs))
            loss = tf.reduce_mean(losses) / ranks
        return [tf.convert_to_tensor(g) for g in tape.gradient(loss, layers.parameters)]

    gradients = tf.function(differentiate, jit_compile=True) if options.xla else differentiate

    def replica_step() -> None:
        sums = tf.distribute.get_replica_context().all_reduce("SUM", gradients())
        number = steps_taken.assign_add(1)
        for update, gradient in zip(updates, sums, strict=True):
            update(gradient, number)

    graph = tf.function(lambda: strategy.run(replica_step), autograph=False)

    def agree(number: int) -> int:
        own = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(number))
        return int(strategy.reduce("SUM", own, axis=None)) // ranks

    parameters = sum(math.prod(parameter.shape) for parameter in layers.parameters)
    time_steps(Training(graph, rank, agree, parameters, {"TensorFlow": tf.__version__}), options)


if __name__ == "__main__":
    main()
