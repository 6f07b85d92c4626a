#include "app/doctor/workloads.hpp"

#include <limits>
#include <memory>
#include <utility>

#include <lockstep/lockstep.hpp>

#include "app/scratch_folder.hpp"

namespace lockstep::app::checks {

// In `app`, that name means an option's value.
using lockstep::Value;

namespace {

constexpr std::size_t mebibyte = 1 << 20;

data::Dataset random_images(const Shape& shape, std::int64_t classes) {
  return data::synthetic({{"input", DType::f32, shape}, {"label", DType::i32, {}, classes}});
}

/// The epsilon is large, or AdamW would scale rounding noise up to a whole update.
Workload on_tokens(Model model, std::int64_t tokens, std::int64_t vocabulary) {
  return {.model = std::move(model),
          .data = data::synthetic({{"input", DType::i32, {tokens}, vocabulary},
                                   {"label", DType::i32, {tokens}, vocabulary}}),
          .batch_size = 5,
          .optimizer = optim::AdamW{.lr = 3e-3, .epsilon = 1e-3},
          .options = {.clip_norm = 1}};
}

/// The first field of one example has a NaN in its middle.
class WithNan final : public data::SourceWrapper {
 public:
  WithNan(data::Dataset sound, std::int64_t id) : SourceWrapper(std::move(sound)), id_(id) {}

  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    inner().read(key, to);
    if (key.id != id_) return;
    static_cast<float*>(to[0])[fields()[0].shape.elements() / 2] =
        std::numeric_limits<float>::quiet_NaN();
  }

 private:
  std::int64_t id_;
};

/// Trains every output of the module towards a fixed wave. Its inputs of integers are below `ids`,
/// but for the masks among them.
Workload imported(std::string_view name, std::int64_t ids = 0) {
  const auto folder = std::make_shared<ScratchFolder>("doctor");
  io::write_atomically(folder->path() / name, embedded_file(name));
  const models::TorchModule module(folder->path() / name);
  std::vector<data::Field> fields;
  for (const models::Input& input : module.inputs()) {
    const std::int64_t classes = input.name == "mask" ? 2 : ids;
    fields.push_back({input.name, input.dtype, input.shape, classes});
  }
  const Model model([module, folder](Graph& graph) {
    Value loss;
    for (const Value output :
         module.forward(graph, module.declare_inputs(graph), module.output_names())) {
      const Value row = nn::flatten(nn::cast(output, DType::f32));
      const Value own = nn::mean(nn::square(row - nn::cos(nn::arange(graph, row.shape()[0]))));
      loss = loss ? loss + own : own;
    }
    graph.minimize(nn::tally(loss));
  });
  return {.model = model, .data = data::synthetic(fields), .batch_size = 5};
}

}  // namespace

Workload mlp() {
  return {models::mlp(), random_images({1, 28, 28}, 10), 33};
}

Workload cnn() {
  return {models::cnn({.dropout = 0.4F}), random_images({1, 28, 28}, 10), 33};
}

// At full strength, a new ResNet's branches amplify rounding until it would hide a fault.
Workload resnet20() {
  return {.model = models::resnet(models::resnet20_size(), {.input = {3, 32, 32}}),
          .data = random_images({3, 32, 32}, 10),
          .batch_size = 33,
          .damped = ".bn2.weight"};
}

Workload resnet50() {
  const Shape image{3, 224, 224};
  return {.model = models::resnet(models::resnet50_size(), {.input = image, .classes = 1000}),
          .data = random_images(image, 1000),
          .batch_size = 256,
          .optimizer = optim::Sgd{.lr = 1e-3, .momentum = 0.9},
          .bytes_per_example = 128 * mebibyte,
          .damped = ".bn3.weight"};
}

Workload gpt_nano() {
  const models::GptSize size;
  return on_tokens(models::gpt(size, {.dropout = 0.1F}), size.context, size.vocabulary);
}

Workload llama_nano() {
  const models::LlamaSize size;
  return on_tokens(models::llama(size), size.context, size.vocabulary);
}

Workload gpt2() {
  const models::GptSize size = models::gpt2_size;
  Workload workload = on_tokens(models::gpt(size), size.context, size.vocabulary);
  workload.batch_size = 16;
  workload.bytes_per_example = 1536 * mebibyte;
  // The host holds three copies of the state, which AdamW would triple.
  workload.optimizer = optim::Sgd{.lr = 0.1};
  return workload;
}

Workload long_attention() {
  // Large weights make the attention uneven, so that a wrong key or a wrong mask shows.
  const models::GptSize size{.context = 1024, .heads = 2, .layers = 1, .init_stddev = 0.1F};
  return on_tokens(models::gpt(size), size.context, size.vocabulary);
}

Workload masked_attention() {
  constexpr std::int64_t length = 19;
  constexpr std::int64_t vocabulary = 11;
  const Model model([=](Graph& graph) {
    const Value tokens = graph.input("input", {length}, DType::i32);
    const Value places = nn::arange(graph, length);
    const Value gaps = nn::abs(nn::unsqueeze(places, 1) - places);
    Value x = nn::embedding("tokens", tokens, {vocabulary, 16});
    const auto attend = [&](const std::string& name, const nn::AttentionOptions& options) {
      const auto parts = nn::split(nn::linear(name, x, 32), {16, 8, 8}, -1);
      x += nn::attention(name + " weights", parts[0], parts[1], parts[2], options);
    };
    // A first token that is padding leaves the first query no key at all.
    attend("padded", {.heads = 4, .causal = true, .key_padding = tokens < 4});
    attend("window", {.heads = 2, .dropout = 0.1F, .mask = gaps < 3});
    attend("biased", {.heads = 2, .mask = -0.5 * gaps});
    attend("packed", {.heads = 2, .causal = true, .documents = nn::cumsum(tokens == 0, 0)});
    graph.minimize(
        nn::cross_entropy(nn::linear("head", x, vocabulary), graph.labels("label", {length})));
  });
  return on_tokens(model, length, vocabulary);
}

Workload primitives() {
  constexpr std::int64_t length = 7;
  constexpr std::int64_t vocabulary = 11;
  const Model model([=](Graph& graph) {
    const Value tokens = graph.input("input", {length}, DType::i32);
    const Value places = nn::unsqueeze(nn::arange(graph, length), 1);
    Value x = nn::embedding("tokens", tokens, {vocabulary, 12});
    x += 0.1 * nn::randn("noise", graph, {length, 12});
    x = (x - nn::mean(x, -1, nn::keepdim)) * nn::rsqrt(nn::var(x, -1, nn::keepdim) + 1e-5);
    const Value strongest = nn::gather(x, -1, nn::argmax(x, -1, nn::keepdim));

    const auto parts = nn::chunk(nn::linear("three", x, 36), 3, -1);
    const Value scores = nn::einsum("qd,kd->qk", nn::tanh(parts[0]), nn::silu(parts[1]));
    x += nn::matmul(nn::softmax(nn::where(places >= tokens % 3 - 2, scores, -1e4)), parts[2]);

    const Value neighbours = nn::index_add(x, 0, tokens % length, nn::sin(x));
    const Value shifted = nn::roll(nn::flip(nn::pad(x, {1, -1}), 0), 2, 1);
    x = nn::concatenate({nn::cumsum(x, 0) / (places + 1), neighbours, shifted, strongest,
                         nn::logsumexp(x, -1, nn::keepdim)},
                        -1);
    x = nn::transpose(nn::linear("across", nn::transpose(x, 0, 1), length), 0, 1);
    graph.minimize(
        nn::cross_entropy(nn::linear("head", x, vocabulary), graph.labels("label", {length})));
  });
  return on_tokens(model, length, vocabulary);
}

Workload nan_in_an_image() {
  constexpr std::int64_t batch_size = 9;
  constexpr std::int64_t step = 4;
  const Shape image{3, 8, 8};
  return {.model = models::resnet({{1, 1}, {8, 16}}, {.input = image}),
          .data = std::make_shared<WithNan>(random_images(image, 10), step * batch_size - 1),
          .batch_size = batch_size,
          .damped = ".bn2.weight",
          .step_with_nan = step};
}

Workload imported_language_model() {
  return imported("language.pt2", 11);
}

Workload imported_layers() {
  return imported("layers.pt2");
}

}  // namespace lockstep::app::checks
