#pragma once

#include <lockstep/core/tensor.hpp>

namespace lockstep {

class TrainStep;

/// The last step's gradient of each trained parameter, as the optimizer got it. All ranks call it
/// together.
TensorMap read_gradients(TrainStep& step);

}  // namespace lockstep
