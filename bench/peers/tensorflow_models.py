"""The networks of torch_models.py in TensorFlow's own operations and layout, which is NHWC.

A layer is a function, and making it adds its variables to a `Layers`, in PyTorch's order.
Padding is TensorFlow's native SAME. With a stride that pads other edges than PyTorch does, which
gives the same shapes for the same work.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import tensorflow as tf

Layer = Callable[[tf.Tensor], tf.Tensor]
EPSILON = 1e-5


def chain(*layers: Layer) -> Layer:
    def apply(x: tf.Tensor) -> tf.Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return apply


def flatten(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, (x.shape[0], -1))


def max_pool(size: int) -> Layer:
    return partial(tf.nn.max_pool2d, ksize=size, strides=2, padding="SAME")


class Layers:
    def __init__(self) -> None:
        self.parameters: list[tf.Variable] = []

    def parameter(self, value: tf.Tensor) -> tf.Variable:
        self.parameters.append(tf.Variable(value))
        return self.parameters[-1]

    def weight(self, *shape: int) -> tf.Variable:
        bound = math.prod(shape[:-1]) ** -0.5
        return self.parameter(tf.random.uniform(shape, -bound, bound))

    def bias(self, size: int) -> Layer:
        bias = self.parameter(tf.zeros(size))
        return lambda x: tf.nn.bias_add(x, bias)

    def linear(self, cin: int, cout: int) -> Layer:
        weight = self.weight(cin, cout)
        return chain(lambda x: tf.matmul(x, weight), self.bias(cout))

    def conv(self, cin: int, cout: int, kernel: int, stride: int = 1) -> Layer:
        weight = self.weight(kernel, kernel, cin, cout)
        return lambda x: tf.nn.conv2d(x, weight, stride, "SAME")

    def batch_norm(self, channels: int) -> Layer:
        scale, offset = self.parameter(tf.ones(channels)), self.parameter(tf.zeros(channels))
        local = partial(
            tf.Variable,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.MEAN,
        )
        mean, variance = local(tf.zeros(channels)), local(tf.ones(channels))

        def apply(x: tf.Tensor) -> tf.Tensor:
            y, new_mean, new_variance = tf.compat.v1.nn.fused_batch_norm(
                x, scale, offset, mean, variance, EPSILON, exponential_avg_factor=0.1
            )
            mean.assign(new_mean)
            variance.assign(new_variance)
            return y

        return apply

    def normed_conv(self, cin: int, cout: int, kernel: int, stride: int = 1) -> Layer:
        return chain(self.conv(cin, cout, kernel, stride), self.batch_norm(cout))

    def layer_norm(self, width: int) -> Layer:
        scale, offset = self.parameter(tf.ones(width)), self.parameter(tf.zeros(width))

        def apply(x: tf.Tensor) -> tf.Tensor:
            mean, variance = tf.nn.moments(x, [-1], keepdims=True)
            return (x - mean) * tf.math.rsqrt(variance + EPSILON) * scale + offset

        return apply


def mlp(make: Layers) -> Layer:
    return chain(
        flatten,
        *(make.linear(784, 256), tf.nn.relu),
        *(make.linear(256, 128), tf.nn.relu),
        *(make.linear(128, 100), tf.nn.relu),
        make.linear(100, 10),
    )


def cnn(make: Layers) -> Layer:
    return chain(
        *(make.conv(1, 32, 5), make.bias(32), tf.nn.relu, max_pool(2)),
        *(make.conv(32, 64, 5), make.bias(64), tf.nn.relu, max_pool(2)),
        *(flatten, make.linear(7 * 7 * 64, 1024), tf.nn.relu, partial(tf.nn.dropout, rate=0.4)),
        make.linear(1024, 10),
    )


def basic(make: Layers, cin: int, cout: int, stride: int) -> Layer:
    return chain(
        make.normed_conv(cin, cout, 3, stride), tf.nn.relu, make.normed_conv(cout, cout, 3)
    )


def bottleneck(make: Layers, cin: int, cout: int, stride: int) -> Layer:
    width = cout // 4
    return chain(
        *(make.normed_conv(cin, width, 1), tf.nn.relu),
        *(make.normed_conv(width, width, 3, stride), tf.nn.relu),
        make.normed_conv(width, cout, 1),
    )


Branch = Callable[[Layers, int, int, int], Layer]


def residual(make: Layers, branch: Branch, cin: int, cout: int, stride: int) -> Layer:
    main = branch(make, cin, cout, stride)
    shortcut = chain() if stride == 1 and cin == cout else make.normed_conv(cin, cout, 1, stride)
    return lambda x: tf.nn.relu(main(x) + shortcut(x))


def resnet_body(
    make: Layers, branch: Branch, cin: int, stages: Sequence[tuple[int, int]], classes: int
) -> Layer:
    """A stage is its number of blocks, and of output channels."""
    blocks = []
    for i, (depth, cout) in enumerate(stages):
        for j in range(depth):
            blocks.append(residual(make, branch, cin, cout, 2 if i > 0 and j == 0 else 1))
            cin = cout
    return chain(*blocks, partial(tf.reduce_mean, axis=(1, 2)), make.linear(cin, classes))


def resnet20(make: Layers) -> Layer:
    stem = chain(make.normed_conv(1, 16, 3), tf.nn.relu)
    return chain(stem, resnet_body(make, basic, 16, [(3, 16), (3, 32), (3, 64)], 10))


def resnet50(make: Layers) -> Layer:
    stem = chain(make.normed_conv(3, 64, 7, 2), tf.nn.relu, max_pool(3))
    stages = [(3, 256), (4, 512), (6, 1024), (3, 2048)]
    return chain(stem, resnet_body(make, bottleneck, 64, stages, 1000))


def causal_attention(qkv: tf.Tensor, context: int, heads: int) -> tf.Tensor:
    width = qkv.shape[-1] // 3
    split = tf.reshape(qkv, (-1, context, 3, heads, width // heads))
    q, k, v = tf.unstack(tf.transpose(split, (2, 0, 3, 1, 4)))
    future = 1 - tf.linalg.band_part(tf.ones((context, context)), -1, 0)
    scores = tf.matmul(q * (width // heads) ** -0.5, k, transpose_b=True) - 1e9 * future
    mixed = tf.matmul(tf.nn.softmax(scores), v)
    return tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (-1, width))


def transformer_block(make: Layers, context: int, width: int, heads: int) -> Layer:
    norm_1, norm_2 = make.layer_norm(width), make.layer_norm(width)
    attention = partial(causal_attention, context=context, heads=heads)
    gelu = partial(tf.nn.gelu, approximate=True)
    attend = chain(norm_1, make.linear(width, 3 * width), attention, make.linear(width, width))
    feed = chain(norm_2, make.linear(width, 4 * width), gelu, make.linear(4 * width, width))
    return chain(lambda x: x + attend(x), lambda x: x + feed(x))


def gpt_nano(make: Layers) -> Layer:
    vocabulary, context, width, heads, layers = 256, 64, 128, 4, 4
    words = make.parameter(tf.random.normal((vocabulary, width), stddev=0.02))
    places = make.parameter(tf.random.normal((context, width), stddev=0.02))
    return chain(
        lambda tokens: tf.reshape(tf.gather(words, tokens) + places, (-1, width)),
        *(transformer_block(make, context, width, heads) for _ in range(layers)),
        make.layer_norm(width),
        lambda x: tf.matmul(x, words, transpose_b=True),
    )


class Network(NamedTuple):
    build: Callable[[Layers], Layer]
    example_shape: tuple[int, ...]
    classes: int


NETWORKS = {
    "mlp": Network(mlp, (28, 28, 1), 10),
    "cnn": Network(cnn, (28, 28, 1), 10),
    "resnet20": Network(resnet20, (28, 28, 1), 10),
    "resnet50": Network(resnet50, (224, 224, 3), 1000),
    "gpt-nano": Network(gpt_nano, (64,), 256),
}
