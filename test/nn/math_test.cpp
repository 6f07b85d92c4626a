#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

TEST_CASE("The layer check takes parameters, images, shared operands and tallies", "[nn]") {
  check_layer({.operands = {{.shape = {5}}},
               .record = [](const Values& x) { return nn::linear("fc", x[0], 3); },
               .reference =
                   [](const Arrays& x) {
                     return sum_over(x["fc.weight"] * x[0], {1}).reshaped({3}) + x["fc.bias"];
                   }});
  for (const std::int64_t batch : {0, 3}) {
    for (const bool training : {false, true}) {
      check_layer({.operands = {{.shape = {2, 3, 4}, .image = true},
                                {.shape = {3, 1}, .shared = true},
                                {.shape = {4}, .dtype = DType::i32, .high = 5}},
                   .record = [](const Values& x) { return x[0] * x[1] + x[2]; },
                   .reference = [](const Arrays& x) { return x[0] * x[1] + x[2]; },
                   .training = training,
                   .batch = batch});
    }
  }
  check_layer({.operands = {{.shape = {5}}, {.shape = {5}, .differentiable = false}},
               .record = [](const Values& x) { return nn::mse(x[0], x[1]); },
               .reference =
                   [](const Arrays& x) {
                     return Array({2}, {sum_of((x[0] - x[1]) * (x[0] - x[1])), 5});
                   }});
}

}  // namespace lockstep::test
