#pragma once

#include "cpu/products/matmul.hpp"

namespace lockstep::cpu {

/// Like `multiply` on the calling thread, but never on a matrix unit.
void multiply_on_vectors(const Product& product, void* scratch);

}  // namespace lockstep::cpu
