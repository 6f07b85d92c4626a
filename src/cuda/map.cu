// Runs a Map's program in one launch, with nothing compiled at run time. The program is an argument
// of the launch, and each thread interprets it for a few elements at once. All threads take the
// same branches, and the intermediate results never leave the GPU's registers.
#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "cuda/kernels.hpp"
#include "cuda/map_program.hpp"
#include "cuda/packs.cuh"
#include "device/formulas/instructions.hpp"
#include "device/strides.hpp"

namespace lockstep::cuda {
namespace {

using kernels::Opcode;

/// The most neighbouring elements that a thread loads or stores with one instruction.
constexpr int widest_map_pack = 4;

/// `count` values of a thread, chosen by a number that is known only at run time. A GPU cannot
/// index its registers, and would put an array in memory. So this branches to the code for each.
template <class Value, int count>
struct RegisterFile {
  __device__ Value get(int index) const {
    return index < half ? low.get(index) : high.get(index - half);
  }
  __device__ void set(int index, const Value& value) {
    index < half ? low.set(index, value) : high.set(index - half, value);
  }

  static constexpr int half = count / 2;
  RegisterFile<Value, half> low;
  RegisterFile<Value, count - half> high;
};

template <class Value>
struct RegisterFile<Value, 1> {
  __device__ Value get(int /*index*/) const { return held; }
  __device__ void set(int /*index*/, const Value& value) { held = value; }

  Value held{};
};

/// Stands in for the registers of the rare program that needs more than a thread can have.
template <class Value, int count>
struct SpilledFile {
  __device__ Value get(int index) const { return held[index]; }
  __device__ void set(int index, const Value& value) { held[index] = value; }

  Value held[count];
};

/// Calls `use(Element{})`. An i32 moves as the float that has its bits.
template <class Use>
__device__ auto with_stored_type(DType dtype, Use use) {
  if (dtype == DType::bf16) return use(Bf16{});
  if (dtype == DType::u8) return use(std::uint8_t{});
  if (dtype == DType::f64) return use(double{});
  return use(float{});
}

template <class Element>
__device__ float to_word(Element element) {
  if constexpr (std::is_same_v<Element, std::uint8_t>) {
    return std::bit_cast<float>(std::int32_t{element});
  } else {
    return static_cast<float>(element);
  }
}

template <class Element>
__device__ Element from_word(float word) {
  if constexpr (std::is_same_v<Element, std::uint8_t>) {
    return static_cast<Element>(std::bit_cast<std::int32_t>(word));
  } else {
    return static_cast<Element>(word);
  }
}

/// How a thread finds an operand's elements for one pack of the output.
enum class Access : std::uint8_t {
  /// They are neighbours, and aligned as a pack.
  pack,
  /// One element serves them all.
  repeated,
  each_alone,
};

Access access_to(const void* array, DType dtype, const Strides& strides) {
  const auto [size, stride] = strides.innermost();
  // A pack may not reach into the next row.
  if (strides.rank > 1 && size % widest_map_pack != 0) return Access::each_alone;
  if (stride == 0) return Access::repeated;
  const std::size_t pack_bytes = widest_map_pack * size_of(dtype);
  const bool aligned = reinterpret_cast<std::uintptr_t>(array) % pack_bytes == 0;
  return stride == 1 && aligned ? Access::pack : Access::each_alone;
}

struct MapInput {
  const void* array;
  DType dtype;
  Access access;
  Strides strides;
};

struct MapOutput {
  void* array;
  DType dtype;
  Access access;
};

/// A thread's elements: `packs` packs of `width`. Its neighbours have the packs between them, so
/// each instruction of a warp touches consecutive addresses.
template <int packs, int width>
class MapShare {
 public:
  static constexpr int lanes = packs * width;
  static constexpr int per_block = lanes * block_size;
  using Words = Lanes<float, lanes>;

  __device__ MapShare(std::int64_t block, std::int64_t elements)
      : first_(block * per_block + Block::thread() * width), elements_(elements) {}

  __device__ bool is_empty() const { return !has(0); }

  template <class Element>
  __device__ Words load(const MapInput& input) const {
    const auto* array = static_cast<const Element*>(input.array);
    if (input.access == Access::each_alone || !has(lanes - 1))
      return load_each(array, input.strides);
    const auto from = make_lanes<packs>(
        [&](int pack) { return array + input.strides.offset_of(index_of(pack * width)); });
    if (input.access == Access::repeated)
      return make_lanes<lanes>([&](int lane) { return to_word(*from[lane / width]); });
    const auto stored = make_lanes<packs>(
        [&](int pack) { return *reinterpret_cast<const Lanes<Element, width>*>(from[pack]); });
    return make_lanes<lanes>([&](int lane) { return to_word(stored[lane / width][lane % width]); });
  }

  template <class Element>
  __device__ void store(const MapOutput& output, const Words& words) const {
    auto* array = static_cast<Element*>(output.array);
    if (output.access == Access::each_alone || !has(lanes - 1)) {
      return for_lanes<lanes>([&](int lane) {
        if (has(lane)) array[index_of(lane)] = from_word<Element>(words[lane]);
      });
    }
    for_lanes<packs>([&](int pack) {
      *reinterpret_cast<Lanes<Element, width>*>(array + index_of(pack * width)) = make_lanes<width>(
          [&](int lane) { return from_word<Element>(words[pack * width + lane]); });
    });
  }

 private:
  /// Each word enters at the last lane and moves down. Unrolled, the loop would take many registers
  /// for its addresses, and so leave fewer threads to the usual path.
  template <class Element>
  __device__ Words load_each(const Element* array, const Strides& strides) const {
    Words words{};
    LOCKSTEP_KEEP_ROLLED
    for (int lane = 0; lane < lanes; ++lane) {
      for_lanes<lanes - 1>([&](int lower) { words[lower] = words[lower + 1]; });
      if (has(lane)) words[lanes - 1] = to_word(array[strides.offset_of(index_of(lane))]);
    }
    return words;
  }

  __device__ std::int64_t index_of(int lane) const {
    const int ahead = lane / width * width * block_size + lane % width;
    return first_ + ahead;
  }
  __device__ bool has(int lane) const { return index_of(lane) < elements_; }

  std::int64_t first_;
  std::int64_t elements_;
};

/// All that a launch needs.
struct MapLaunch {
  MapProgram program;
  std::int64_t elements;
  std::array<MapInput, kernels::most_map_operands> inputs{};
  std::array<MapOutput, kernels::most_map_operands> outputs{};
};

static_assert(sizeof(MapLaunch) <= 4000, "the arguments of a launch may take 4 KiB");

/// The body of a block.
template <class Share, class Registers>
struct Interpreter {
  using Words = typename Share::Words;

  __device__ void operator()(std::int64_t block) const {
    const Share share(block, map.elements);
    if (share.is_empty()) return;
    Registers registers;
    Words accumulator{};
    const auto fetch = [&](int index) {
      return index == MapStep::none ? accumulator : registers.get(index);
    };
    for (int index = 0; index < map.program.step_count; ++index) {
      const MapStep& step = map.program.steps[index];
      accumulator = execute(step, share, fetch);
      if (step.target != MapStep::none) registers.set(step.target, accumulator);
    }
    // The stores come last, since an output may have the address of an input.
    for (int index = 0; index < map.program.result_count; ++index) {
      const MapOutput& output = map.outputs[index];
      const Words words = fetch(map.program.results[index]);
      with_stored_type(output.dtype, [&]<class Element>(Element) {
        share.template store<Element>(output, words);
      });
    }
  }

  template <class Fetch>
  __device__ Words execute(const MapStep& step, const Share& share, const Fetch& fetch) const {
    if (step.opcode == Opcode::constant)
      return make_lanes<Share::lanes>([&](int) { return std::bit_cast<float>(step.immediate); });
    if (step.opcode == Opcode::load) {
      const MapInput& input = map.inputs[step.immediate];
      return with_stored_type(
          input.dtype, [&]<class Element>(Element) { return share.template load<Element>(input); });
    }
    const Words a = fetch(step.arguments[0]);
    const Words b = fetch(step.arguments[1]);
    const Words c = step.opcode == Opcode::select ? fetch(step.arguments[2]) : Words{};
    return formulas::with_formula<float>(step.opcode, [&](auto formula) {
      return make_lanes<Share::lanes>([&](int lane) { return formula(a[lane], b[lane], c[lane]); });
    });
  }

  MapLaunch map;
};

template <template <class, int> class File, int registers, class Share>
std::unique_ptr<Kernel> interpret(const MapLaunch& unbound) {
  return make_kernel([=](const Launch& launch) {
    Interpreter<Share, File<typename Share::Words, registers>> body{unbound};
    for (std::size_t index = 0; index < launch.inputs.size(); ++index) {
      MapInput& input = body.map.inputs[index];
      input.array = launch.inputs[index];
      input.access = access_to(input.array, input.dtype, input.strides);
    }
    Strides dense;
    dense.append({unbound.elements, 1});
    for (std::size_t index = 0; index < launch.outputs.size(); ++index) {
      MapOutput& output = body.map.outputs[index];
      output.array = launch.outputs[index];
      output.access = access_to(output.array, output.dtype, dense);
    }
    for_each_block(launch, ceil_div(unbound.elements, Share::per_block), body);
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Map& spec, const Operands& operands) {
  const TensorType& first = operands.outputs[0];
  MapLaunch map{MapProgram(spec), first.shape.elements()};
  for (std::size_t index = 0; const TensorType& input : operands.inputs)
    map.inputs.at(index++) = {.dtype = input.dtype, .strides = Strides::of_broadcast(input, first)};
  for (std::size_t index = 0; const TensorType& output : operands.outputs)
    map.outputs.at(index++).dtype = output.dtype;

  // The fewer registers a program needs, the more elements share the decoding of each step.
  const int needed = map.program.register_count;
  if (needed <= 4) return interpret<RegisterFile, 4, MapShare<2, widest_map_pack>>(map);
  if (needed <= 16) return interpret<RegisterFile, 16, MapShare<1, widest_map_pack>>(map);
  return interpret<SpilledFile, kernels::most_instructions, MapShare<1, 1>>(map);
}

std::unique_ptr<Kernel> prepare(const kernels::Add&, const Operands& operands) {
  const TensorType& sum = operands.outputs[0];
  if (sum.dtype != DType::f64) {
    const kernels::Instruction second{.opcode = Opcode::load, .immediate = 1};
    return prepare(kernels::Map{{{Opcode::load}, second, {Opcode::add, {0, 1, -1}}}, {2}},
                   operands);
  }
  const std::int64_t count = sum.shape.elements();
  return make_kernel([=](const Launch& launch) {
    const auto* a = launch.input<double>(0);
    const auto* b = launch.input<double>(1);
    auto* y = launch.output<double>(0);
    for_each(launch, count, [=] __device__(std::int64_t index) { y[index] = a[index] + b[index]; });
  });
}

}  // namespace lockstep::cuda
