#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>

namespace lockstep::app {

/// The options that concern a run's folder and its time.
struct RunSettings {
  std::filesystem::path out;
  std::filesystem::path config;
  std::int64_t log_every = 0;
  std::chrono::milliseconds timeout{};
};

}  // namespace lockstep::app
