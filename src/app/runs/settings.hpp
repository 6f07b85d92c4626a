#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

namespace lockstep::app {

/// The options that concern a run's folder and its time.
struct RunSettings {
  std::filesystem::path out;
  std::filesystem::path config;
  std::int64_t log_every = 0;
  std::string checkpoint_every;
  std::int64_t keep_checkpoints = 0;
  std::string monitor;
  std::int64_t patience = 0;
  std::int64_t stop_at_step = 0;
  std::chrono::milliseconds max_time{};
  std::chrono::milliseconds timeout{};
  bool trace = false;
  bool profile = false;
};

}  // namespace lockstep::app
