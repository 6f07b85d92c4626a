// Convolutions on oneDNN. Images stay where they are, in NHWC. Weights pass through scratch memory,
// in the layout that the convolution asks for.
#include <algorithm>
#include <utility>
#include <vector>

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "core/fail.hpp"
#include "cpu/conv/conv.hpp"

namespace lockstep::cpu::onednn {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;
constexpr auto direct = dnnl::algorithm::convolution_direct;

/// The one difference between oneDNN 2 and 3 that matters here. Only backward passes have a hint.
template <class Operation, class... Settings>
auto describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
              const dnnl::convolution_forward::primitive_desc* hint, const Settings&... settings) {
  using Description = typename Operation::primitive_desc;
  constexpr bool is_forward = std::is_same_v<Operation, dnnl::convolution_forward>;
#if DNNL_VERSION_MAJOR >= 3
  if constexpr (is_forward) {
    return Description(engine, settings..., attributes);
  } else {
    return Description(engine, settings..., *hint, attributes);
  }
#else
  const typename Operation::desc operation(settings...);
  if constexpr (is_forward) {
    return Description(operation, attributes, engine);
  } else {
    return Description(operation, attributes, engine, *hint);
  }
#endif
}

/// oneDNN takes its thread count from OpenMP's setting for the calling thread, both when it
/// prepares and when it runs.
class ThreadCount {
 public:
  explicit ThreadCount(Threads threads) { omp_set_num_threads(threads.count()); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

/// Where a primitive finds one of its arguments.
struct Place {
  enum class In : std::uint8_t { inputs, outputs, scratch } in;
  /// The operand's number, or an offset in bytes.
  std::size_t at;

  void* address(const Launch& launch) const {
    if (in == In::scratch) return static_cast<std::byte*>(launch.scratch) + at;
    return in == In::outputs ? launch.outputs[at] : const_cast<void*>(launch.inputs[at]);
  }
};

Place input(std::size_t index) {
  return {Place::In::inputs, index};
}

Place output(std::size_t index) {
  return {Place::In::outputs, index};
}

struct Argument {
  int role;
  Desc desc;
  Place place;
};

/// Primitives that run one after the other.
class Sequence final : public Kernel {
 public:
  explicit Sequence(Threads threads) : threads_(threads) {
    attributes_.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  }

  const dnnl::engine& engine() const { return engine_; }
  const dnnl::primitive_attr& attributes() const { return attributes_; }

  Place reserve(const Desc& desc) {
    const auto bytes = round_up(static_cast<std::int64_t>(desc.get_size()), 64);
    return {Place::In::scratch,
            std::exchange(scratch_bytes_, scratch_bytes_ + static_cast<std::size_t>(bytes))};
  }

  void add(const dnnl::primitive_desc_base& description, std::vector<Argument> arguments) {
    const Desc scratchpad = description.scratchpad_desc();
    if (scratchpad.get_size() > 0) {
      arguments.push_back({DNNL_ARG_SCRATCHPAD, scratchpad, reserve(scratchpad)});
    }
    Step& step = steps_.emplace_back(Step{dnnl::primitive(description.get())});
    for (const Argument& argument : arguments) {
      const dnnl::memory memory(argument.desc, engine_, DNNL_MEMORY_NONE);
      step.arguments.push_back({argument.role, memory.get()});
      bindings_.emplace_back(memory, argument.place);
    }
  }

  void add_reorder(const Desc& from, Place source, const Desc& to, Place target) {
    add(dnnl::reorder::primitive_desc(engine_, from, engine_, to, attributes_),
        {{DNNL_ARG_FROM, from, source}, {DNNL_ARG_TO, to, target}});
  }

  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const Launch& launch) override {
    const ThreadCount count(threads_);
    for (const auto& [memory, place] : bindings_) memory.set_data_handle(place.address(launch));
    for (const Step& step : steps_) {
      // The C++ call would allocate.
      const dnnl_status_t status =
          dnnl_primitive_execute(step.primitive.get(), stream_.get(),
                                 static_cast<int>(step.arguments.size()), step.arguments.data());
      if (status != dnnl_success) fail("a oneDNN convolution failed with status {}", int{status});
    }
    stream_.wait();
  }

 private:
  struct Step {
    dnnl::primitive primitive;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  Threads threads_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive_attr attributes_;
  std::vector<Step> steps_;
  std::vector<std::pair<dnnl::memory, Place>> bindings_;
  std::size_t scratch_bytes_ = 0;
};

/// A ConvShape in oneDNN's terms.
struct Problem {
  Problem(const ConvShape& shape, bool has_bias)
      : x(image(shape.batch, shape.x)),
        y(image(shape.batch, shape.y)),
        bias(has_bias ? Desc({shape.y.channels}, f32, Tag::a) : Desc()),
        strides(2, shape.window.stride),
        padding(2, shape.window.padding) {
    Dims dims{shape.y.channels / shape.groups, shape.x.channels / shape.groups, shape.window.size,
              shape.window.size};
    if (shape.groups > 1) dims.insert(dims.begin(), shape.groups);
    plain_weights = Desc(dims, f32, shape.groups > 1 ? Tag::goihw : Tag::oihw);
    any_weights = Desc(dims, f32, Tag::any);
  }

  static Desc image(std::int64_t batch, const ImageShape& shape) {
    return {{batch, shape.channels, shape.height, shape.width}, f32, Tag::nhwc};
  }

  auto describe_forward(const Sequence& sequence) const {
    return describe<dnnl::convolution_forward>(sequence.engine(), sequence.attributes(), nullptr,
                                               dnnl::prop_kind::forward_training, direct, x,
                                               any_weights, bias, y, strides, padding, padding);
  }

  Desc x, y, bias, plain_weights, any_weights;
  Dims strides, padding;
};

/// Applies ReLU after another kernel. oneDNN's own turns NaN into 0.
class ThenRelu final : public Kernel {
 public:
  ThenRelu(std::unique_ptr<Kernel> first, std::int64_t elements, Threads threads)
      : first_(std::move(first)), elements_(elements), threads_(threads) {}

  std::size_t scratch_bytes() const override { return first_->scratch_bytes(); }

  void run(const Launch& launch) override {
    first_->run(launch);
    float* y = launch.output(0);
    threads_.split(elements_, 1 << 14, [y](Range share, int) {
      for (std::int64_t i = share.begin; i < share.end; ++i) y[i] = y[i] < 0 ? 0 : y[i];
    });
  }

 private:
  std::unique_ptr<Kernel> first_;
  std::int64_t elements_;
  Threads threads_;
};

}  // namespace

std::unique_ptr<Kernel> forward(const ConvShape& shape, bool bias, bool relu, Threads threads) {
  const ThreadCount count(threads);
  const Problem problem(shape, bias);
  auto sequence = std::make_unique<Sequence>(threads);
  const auto conv = problem.describe_forward(*sequence);
  const Place weights = sequence->reserve(conv.weights_desc());
  sequence->add_reorder(problem.plain_weights, input(1), conv.weights_desc(), weights);
  std::vector<Argument> arguments{{DNNL_ARG_SRC, problem.x, input(0)},
                                  {DNNL_ARG_WEIGHTS, conv.weights_desc(), weights},
                                  {DNNL_ARG_DST, problem.y, output(0)}};
  if (bias) arguments.push_back({DNNL_ARG_BIAS, problem.bias, input(2)});
  sequence->add(conv, arguments);
  if (!relu) return sequence;
  return std::make_unique<ThenRelu>(std::move(sequence), shape.batch * shape.y.elements(), threads);
}

std::unique_ptr<Kernel> backward_data(const ConvShape& shape, Threads threads) {
  const ThreadCount count(threads);
  const Problem problem(shape, false);
  auto sequence = std::make_unique<Sequence>(threads);
  const auto hint = problem.describe_forward(*sequence);
  const auto conv = describe<dnnl::convolution_backward_data>(
      sequence->engine(), sequence->attributes(), &hint, direct, problem.x, problem.any_weights,
      problem.y, problem.strides, problem.padding, problem.padding);
  const Place weights = sequence->reserve(conv.weights_desc());
  sequence->add_reorder(problem.plain_weights, input(1), conv.weights_desc(), weights);
  sequence->add(conv, {{DNNL_ARG_DIFF_DST, problem.y, input(0)},
                       {DNNL_ARG_WEIGHTS, conv.weights_desc(), weights},
                       {DNNL_ARG_DIFF_SRC, problem.x, output(0)}});
  return sequence;
}

std::unique_ptr<Kernel> backward_weights(const ConvShape& shape, bool bias, Threads threads) {
  const ThreadCount count(threads);
  const Problem problem(shape, bias);
  auto sequence = std::make_unique<Sequence>(threads);
  const auto hint = problem.describe_forward(*sequence);
  const auto conv = describe<dnnl::convolution_backward_weights>(
      sequence->engine(), sequence->attributes(), &hint, direct, problem.x, problem.any_weights,
      problem.bias, problem.y, problem.strides, problem.padding, problem.padding);
  const Place weights = sequence->reserve(conv.diff_weights_desc());
  std::vector<Argument> arguments{{DNNL_ARG_SRC, problem.x, input(0)},
                                  {DNNL_ARG_DIFF_DST, problem.y, input(1)},
                                  {DNNL_ARG_DIFF_WEIGHTS, conv.diff_weights_desc(), weights}};
  if (bias) arguments.push_back({DNNL_ARG_DIFF_BIAS, problem.bias, output(1)});
  sequence->add(conv, arguments);
  sequence->add_reorder(conv.diff_weights_desc(), weights, problem.plain_weights, output(0));
  return sequence;
}

}  // namespace lockstep::cpu::onednn
