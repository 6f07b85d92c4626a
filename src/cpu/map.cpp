// Runs a Map's program one tile of elements at a time. Each instruction is a short loop over the
// tile, whose intermediate results stay in the first-level cache. So a chain of any length is one
// pass over memory, and nothing is compiled at run time.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <vector>

#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/runs.hpp"
#include "cpu/transcendental.hpp"
#include "device/formulas/instructions.hpp"

namespace lockstep::cpu {
namespace {

using kernels::Opcode;

/// A longer tile would dispatch less often, but overlap its arithmetic less with memory traffic.
constexpr std::int64_t tile_size = 256;

/// Computes one instruction for a whole number of vectors.
using Loop = void (*)(const float* a, const float* b, const float* c, float* y, std::int64_t count);

Loop loop_for(Opcode opcode) {
  return formulas::with_formula<Floats>(opcode, []<class Formula>(Formula) -> Loop {
    return [](const float* a, const float* b, const float* c, float* y, std::int64_t count)
        __attribute__((flatten)) {
#pragma GCC unroll 2
      for (std::int64_t at = 0; at < count; at += lanes) {
        store(y + at, Formula{}(load(a + at), load(b + at), load(c + at)));
      }
    };
  });
}

/// Registers hold floats, and the bits of i32, as they lie in memory.
bool is_word(DType dtype) {
  return dtype == DType::f32 || dtype == DType::i32;
}

/// Converts elements of any other type to words.
void widen(DType dtype, const void* array, std::int64_t offset, float* words, std::int64_t count) {
  const auto* from = static_cast<const std::uint8_t*>(array) + offset * size_of(dtype);
  if (dtype != DType::u8) return convert(from, dtype, words, DType::f32, count);
  for_vectors({0, count}, [=](auto at) { at.store(words, Floats(at.load(from))); });
}

struct Source {
  /// Copies the input's share of the output's `elements` to a register.
  void fetch(const void* array, Range elements, float* words) const {
    const auto* floats = static_cast<const float*>(array);
    const auto* halves = static_cast<const BFloat16*>(array);
    if (dtype == DType::bf16 && strides.is_dense()) {
      // Nothing else is done during this loop, so its memory should have arrived.
      for (std::int64_t at = elements.begin; at < elements.end; at += 2 * floats_per_line)
        __builtin_prefetch(halves + at + 4 * tile_size);
      return copy_numbers(halves + elements.begin, elements.size(), words);
    }
    const std::int64_t stride = strides.innermost().stride;
    const auto each_run = [&](auto copy) {
      for_runs(strides, elements, [=](std::int64_t index, std::int64_t offset, std::int64_t count) {
        copy(offset, words + (index - elements.begin), count);
      });
    };
    const auto word_at = [=, type = dtype](std::int64_t offset) {
      float word = 0;
      if (is_word(type)) {
        std::memcpy(&word, floats + offset, sizeof(word));
      } else if (type == DType::bf16) {
        word = static_cast<float>(halves[offset]);
      } else {
        widen(type, array, offset, &word, 1);
      }
      return word;
    };
    if (stride == 0) {
      each_run([=](std::int64_t offset, float* to, std::int64_t count) {
        const auto word = Floats(Ints{} + std::bit_cast<std::int32_t>(word_at(offset)));
        for_vectors({0, count}, [=](auto at) { at.store(to, word); });
      });
    } else if (stride != 1) {
      each_run([=](std::int64_t offset, float* to, std::int64_t count) {
        for (std::int64_t at = 0; at < count; ++at) to[at] = word_at(offset + at * stride);
      });
    } else if (is_word(dtype)) {
      each_run([=](std::int64_t offset, float* to, std::int64_t count) {
        for_vectors({0, count}, [=](auto at) { at.store(to, at.load(floats + offset)); });
      });
    } else if (dtype == DType::bf16) {
      each_run([=](std::int64_t offset, float* to, std::int64_t count) {
        copy_numbers(halves + offset, count, to);
      });
    } else {
      each_run([&](std::int64_t offset, float* to, std::int64_t count) {
        widen(dtype, array, offset, to, count);
      });
    }
  }

  DType dtype;
  Strides strides;
};

/// Copies a register to an output's `elements`.
void put(const float* words, DType dtype, void* array, Range elements) {
  auto* to = static_cast<std::uint8_t*>(array) + elements.begin * size_of(dtype);
  if (is_word(dtype)) {
    std::memmove(to, words, elements.size() * sizeof(float));
  } else if (dtype == DType::bf16) {
    auto* halves = static_cast<BFloat16*>(array) + elements.begin;
    for (std::int64_t at = 0; at < elements.size(); at += 2 * floats_per_line)
      __builtin_prefetch(halves + at + 4 * tile_size, 1);
    copy_numbers(words, elements.size(), halves);
  } else if (dtype == DType::u8) {
    for_vectors({0, elements.size()}, [=](auto at) { at.store(to, Ints(at.load(words))); });
  } else {
    convert(words, DType::f32, to, dtype, elements.size());
  }
}

class MapKernel final : public KernelWithScratch {
 public:
  MapKernel(const kernels::Map& map, const Operands& operands, Threads threads)
      : results_(map.results), elements_(operands.outputs[0].shape.elements()), threads_(threads) {
    for (const TensorType& input : operands.inputs) {
      sources_.push_back({input.dtype, Strides::of_broadcast(input, operands.outputs[0])});
    }
    const std::vector<int> registers = assign_registers(map);
    for (std::size_t index = 0; index < map.code.size(); ++index) {
      const kernels::Instruction& instruction = map.code[index];
      steps_.push_back({instruction, loop_for(instruction.opcode), registers[index] * tile_size});
    }
    for (std::size_t output = 0; output < results_.size(); ++output) {
      output_types_.push_back(operands.outputs[output].dtype);
      if (is_word(output_types_.back())) steps_[results_[output]].output = static_cast<int>(output);
    }
    const std::int64_t count = *std::ranges::max_element(registers) + 1;
    registers_ = reserve(count * tile_size, threads.count());
  }

  void run(const Launch& launch) override {
    threads_.split(ceil_div(elements_, tile_size), grain_for(tile_size), [&](Range tiles, int at) {
      const FlushDenormals flush;
      float* registers = registers_.in(launch, at);
      fill_constants(launch, registers);
      const std::int64_t end = std::min(tiles.end * tile_size, elements_);
      for (std::int64_t begin = tiles.begin * tile_size; begin < end; begin += tile_size) {
        run_tile(launch, {begin, std::min(begin + tile_size, end)}, registers);
      }
    });
  }

 private:
  struct Step : kernels::Instruction {
    Loop loop = nullptr;
    /// Where its register begins.
    std::int64_t place = 0;
    /// The output that it may write in place of its register, or -1.
    int output = -1;
  };

  /// Fills the registers that are the same for every tile.
  void fill_constants(const Launch& launch, float* registers) const {
    const Range tile{0, std::min(tile_size, elements_)};
    for (const Step& step : steps_) {
      if (step.opcode == Opcode::constant) {
        std::fill_n(registers + step.place, tile_size, std::bit_cast<float>(step.immediate));
      } else if (step.opcode == Opcode::load && sources_[step.immediate].strides.is_constant()) {
        sources_[step.immediate].fetch(launch.inputs[step.immediate], tile, registers + step.place);
      }
    }
  }

  /// Whether writing an output early could change an input that a later instruction reads.
  bool is_overwritten(const Launch& launch, const void* input) const {
    return results_.size() > 1 && std::ranges::count(launch.outputs, input) > 0;
  }

  /// Whether the step may write its output at once. It must not while an input at the same address
  /// may still have to be loaded.
  bool writes_in_place(const Launch& launch, const Step& step) const {
    return step.output >= 0 &&
           (results_.size() == 1 ||
            std::ranges::count(launch.inputs, launch.outputs[step.output]) == 0);
  }

  void run_tile(const Launch& launch, Range tile, float* registers) const {
    // Loops run over whole vectors, so a tile that ends within one goes through registers.
    const bool is_whole = tile.size() % lanes == 0;
    const std::int64_t count = round_up(tile.size(), lanes);
    // Index 0 stands for an argument that an instruction does not take.
    std::array<const float*, kernels::most_instructions + 1> words;  // NOLINT(*-member-init)
    words[0] = registers;
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      const Step& step = steps_[index];
      float* result = registers + step.place;
      words[index + 1] = result;
      if (step.opcode == Opcode::load) {
        const Source& source = sources_[step.immediate];
        const void* array = launch.inputs[step.immediate];
        if (is_whole && source.strides.is_dense() && is_word(source.dtype) &&
            !is_overwritten(launch, array)) {
          words[index + 1] = static_cast<const float*>(array) + tile.begin;
        } else if (!source.strides.is_constant()) {
          source.fetch(array, tile, result);
        }
      } else if (step.opcode != Opcode::constant) {
        if (is_whole && writes_in_place(launch, step))
          result = launch.output(step.output) + tile.begin;
        const auto [a, b, c] = step.arguments;
        step.loop(words[a + 1], words[b + 1], words[c + 1], result, count);
        words[index + 1] = result;
      }
    }
    for (std::size_t output = 0; output < results_.size(); ++output) {
      const float* result = words[results_[output] + 1];
      if (is_word(output_types_[output]) && result == launch.output(output) + tile.begin) continue;
      put(result, output_types_[output], launch.outputs[output], tile);
    }
  }

  std::vector<Step> steps_;
  std::vector<Source> sources_;
  std::vector<int> results_;
  std::vector<DType> output_types_;
  std::int64_t elements_;
  Threads threads_;
  ScratchArrays registers_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Map& spec, const Operands& operands,
                                Threads threads) {
  return std::make_unique<MapKernel>(spec, operands, threads);
}

}  // namespace lockstep::cpu
