// What the files that declare options share.
#pragma once

#include <vector>

#include "app/options.hpp"

namespace lockstep::app {

constexpr Bounds positive{.least = 1};
constexpr Bounds below_one{.most = 1, .excludes_most = true};
constexpr Bounds up_to_one{.most = 1};
/// Kernels take it as a float.
constexpr Bounds factor{.most = 1e30};
constexpr double largest_batch = 1 << 24;

std::vector<Option> data_options();
std::vector<Option> run_options();

}  // namespace lockstep::app
