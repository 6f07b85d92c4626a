// The kernels that accumulate, as kernel_specs.hpp defines them.
#pragma once

#include <optional>
#include <utility>
#include <variant>

#include <lockstep/device/kernel.hpp>

#include "core/fail.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep {

/// The spec with `accumulates` set to `wanted`, if it has that setting and this changes it.
inline std::optional<kernels::Spec> with_addend(const kernels::Spec& given, bool wanted) {
  return std::visit(
      [wanted](auto spec) -> std::optional<kernels::Spec> {
        if constexpr (requires { spec.accumulates; }) {
          if (std::exchange(spec.accumulates, wanted) != wanted) return spec;
        }
        return std::nullopt;
      },
      given);
}

inline bool has_addend(const kernels::Spec& spec) {
  return with_addend(spec, false).has_value();
}

/// Fails unless the input that backward fusion appended, an addend or a ReLU's result, has the type
/// of the first output. The kernel would misread any other.
inline void check_fused_input(const kernels::Spec& spec, const Operands& operands) {
  if (!has_addend(spec) && !std::holds_alternative<kernels::ReluAndBatchNormSums>(spec)) return;
  if (operands.inputs.back() != operands.outputs[0])
    fail("the last input of a fused backward kernel must have the type of its first output");
}

}  // namespace lockstep
