// Grouped convolutions on oneDNN. Images of floats stay where they are, with their channels last.
// Weights pass through scratch memory, in the layout that the convolution asks for.
#include <algorithm>
#include <array>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "core/fail.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "device/formulas/activations.hpp"

namespace lockstep::cpu::onednn {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;
constexpr auto direct = dnnl::algorithm::convolution_direct;

/// Moves on to the first implementation whose name lacks `shunned`, unless that is empty.
template <class Description>
Description passing_over(std::string_view shunned, Description description) {
  while (!shunned.empty() &&
         std::string_view(description.impl_info_str()).find(shunned) != std::string_view::npos) {
    if (!description.next_impl()) fail("oneDNN has no safe kernel for a convolution");
  }
  return description;
}

/// What guides oneDNN's choice of an implementation.
struct Choice {
  /// Only backward passes have one.
  const dnnl::convolution_forward::primitive_desc* hint = nullptr;
  std::string_view shunned;
};

/// The one difference between oneDNN 2 and 3 that matters here.
template <class Operation, class... Settings>
auto describe(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
              const Choice& choice, const Settings&... settings) {
  using Description = typename Operation::primitive_desc;
  constexpr bool is_forward = std::is_same_v<Operation, dnnl::convolution_forward>;
#if DNNL_VERSION_MAJOR >= 3
  if constexpr (is_forward) {
    return Description(engine, settings..., attributes);
  } else {
    return passing_over(choice.shunned, Description(engine, settings..., *choice.hint, attributes));
  }
#else
  const typename Operation::desc operation(settings...);
  if constexpr (is_forward) {
    return Description(operation, attributes, engine);
  } else {
    return passing_over(choice.shunned, Description(operation, attributes, engine, *choice.hint));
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

/// A Convolution in oneDNN's terms.
struct Problem {
  Problem(const Convolution& conv, bool has_bias)
      : x(image(conv.x)),
        y(image(conv.y)),
        bias(has_bias ? Desc({conv.y[1]}, f32, Tag::a) : Desc()) {
    Dims dims{conv.groups, conv.y[1] / conv.groups, conv.x[1] / conv.groups};
    for (const kernels::ConvAxis& axis : conv.window.axes) {
      dims.push_back(axis.size);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      padding.push_back(axis.padding);
    }
    constexpr std::array plain{Tag::abcd, Tag::abcde, Tag::abcdef};
    plain_weights = Desc(dims, f32, plain.at(dims.size() - 4));
    any_weights = Desc(dims, f32, Tag::any);
  }

  static Desc image(const Shape& shape) {
    constexpr std::array channels_last{Tag::nwc, Tag::nhwc, Tag::ndhwc};
    return {Dims(shape.begin(), shape.end()), f32, channels_last.at(shape.rank() - 3)};
  }

  auto describe_forward(const Sequence& sequence) const {
    return describe<dnnl::convolution_forward>(
        sequence.engine(), sequence.attributes(), {}, dnnl::prop_kind::forward_training, direct, x,
        any_weights, bias, y, strides, gaps, padding, padding);
  }

  Desc x, y, bias, plain_weights, any_weights;
  /// oneDNN's dilation is the gap between two taps.
  Dims strides, gaps, padding;
};

/// Gives a pass its images as floats, and applies ReLU, since oneDNN's own turns NaN into 0.
template <class T>
class InFloats final : public KernelWithScratch {
 public:
  /// The first of its inputs are images of these sizes, and so is its output unless that is 0.
  InFloats(std::unique_ptr<Kernel> pass, std::vector<std::int64_t> inputs, std::int64_t output,
           bool relu, Threads threads)
      : pass_(std::move(pass)),
        sizes_(std::move(inputs)),
        output_(output),
        relu_(relu),
        threads_(threads) {
    for (const std::int64_t size : sizes_) inputs_.push_back(reserve(widens ? size : 0));
  }

  void run(const Launch& launch) override {
    const auto same = [](Floats values) { return values; };
    std::array<const void*, 3> inputs{};
    std::ranges::copy(launch.inputs, inputs.begin());
    for (std::size_t i = 0; widens && i < sizes_.size(); ++i) {
      map(threads_, sizes_[i], inputs_[i].in(launch), same, launch.input<T>(i));
      inputs[i] = inputs_[i].in(launch);
    }
    float* result = widens && output_ > 0 ? result_.in(launch) : launch.output(0);
    pass_->run({inputs, std::array<void*, 1>{result}, scratch_.in(launch)});
    if (relu_) {
      map(
          threads_, output_, launch.output<T>(0),
          [](Floats x) { return formulas::Relu::forward(x); }, result);
    } else if (widens) {
      map(threads_, output_, launch.output<T>(0), same, result);
    }
  }

 private:
  static constexpr bool widens = !std::is_same_v<T, float>;

  std::unique_ptr<Kernel> pass_;
  std::vector<std::int64_t> sizes_;
  std::int64_t output_;
  bool relu_;
  Threads threads_;
  ScratchArrays scratch_ =
      reserve(static_cast<std::int64_t>(pass_->scratch_bytes() / sizeof(float)));
  ScratchArrays result_ = reserve(widens ? output_ : 0);
  std::vector<ScratchArrays> inputs_;
};

std::unique_ptr<Kernel> in_floats(DType dtype, std::unique_ptr<Kernel> pass,
                                  const std::vector<std::int64_t>& inputs, std::int64_t output,
                                  bool relu, Threads threads) {
  return with_type(dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<InFloats<T>>(std::move(pass), inputs, output, relu, threads);
  });
}

}  // namespace

std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads) {
  const ThreadCount count(threads);
  const Problem problem(conv, epilogue.bias);
  auto sequence = std::make_unique<Sequence>(threads);
  const auto pass = problem.describe_forward(*sequence);
  const Place weights = sequence->reserve(pass.weights_desc());
  sequence->add_reorder(problem.plain_weights, input(1), pass.weights_desc(), weights);
  std::vector<Argument> arguments{{DNNL_ARG_SRC, problem.x, input(0)},
                                  {DNNL_ARG_WEIGHTS, pass.weights_desc(), weights},
                                  {DNNL_ARG_DST, problem.y, output(0)}};
  if (epilogue.bias) arguments.push_back({DNNL_ARG_BIAS, problem.bias, input(2)});
  sequence->add(pass, arguments);
  return in_floats(conv.dtype, std::move(sequence), {conv.x.elements()}, conv.y.elements(),
                   epilogue.relu, threads);
}

std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads) {
  const ThreadCount count(threads);
  const Problem problem(conv, false);
  auto sequence = std::make_unique<Sequence>(threads);
  const auto hint = problem.describe_forward(*sequence);
  const auto pass = describe<dnnl::convolution_backward_data>(
      sequence->engine(), sequence->attributes(), {&hint}, direct, problem.x, problem.any_weights,
      problem.y, problem.strides, problem.gaps, problem.padding, problem.padding);
  const Place weights = sequence->reserve(pass.weights_desc());
  sequence->add_reorder(problem.plain_weights, input(1), pass.weights_desc(), weights);
  sequence->add(pass, {{DNNL_ARG_DIFF_DST, problem.y, input(0)},
                       {DNNL_ARG_WEIGHTS, pass.weights_desc(), weights},
                       {DNNL_ARG_DIFF_SRC, problem.x, output(0)}});
  return in_floats(conv.dtype, std::move(sequence), {conv.y.elements()}, conv.x.elements(), false,
                   threads);
}

std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads) {
  const ThreadCount count(threads);
  const Problem problem(conv, false);
  auto sequence = std::make_unique<Sequence>(threads);
  const auto hint = problem.describe_forward(*sequence);
  // With a stride and few channels, the 1x1 kernels write past their scratch memory:
  // https://github.com/uxlfoundation/oneDNN/issues/6035
  const Choice choice{&hint, std::ranges::max(problem.strides) > 1 ? "1x1" : ""};
  const auto pass = describe<dnnl::convolution_backward_weights>(
      sequence->engine(), sequence->attributes(), choice, direct, problem.x, problem.any_weights,
      problem.bias, problem.y, problem.strides, problem.gaps, problem.padding, problem.padding);
  const Place weights = sequence->reserve(pass.diff_weights_desc());
  sequence->add(pass, {{DNNL_ARG_SRC, problem.x, input(0)},
                       {DNNL_ARG_DIFF_DST, problem.y, input(1)},
                       {DNNL_ARG_DIFF_WEIGHTS, pass.diff_weights_desc(), weights}});
  sequence->add_reorder(pass.diff_weights_desc(), weights, problem.plain_weights, output(0));
  return in_floats(conv.dtype, std::move(sequence), {conv.x.elements(), conv.y.elements()}, 0,
                   false, threads);
}

}  // namespace lockstep::cpu::onednn
