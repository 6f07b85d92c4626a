#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "app/data/settings.hpp"
#include "app/runs/settings.hpp"

namespace lockstep::app {

/// The resolved options. options.cpp says what each means; one without a value is zero or empty.
struct Settings : DataSettings, RunSettings {
  /// Not an option: it follows from `model`.
  bool language_model = false;

  std::filesystem::path model;
  std::filesystem::path init;
  std::string checkpoint;
  std::int64_t classes = 0;
  double dropout = 0;
  std::string batch_norm;
  std::vector<std::string> freeze;
  std::filesystem::path tokenizer;
  std::int64_t context = 0;

  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t batch_size = 0;
  std::int64_t micro_batch = 0;
  std::int64_t eval_every = 0;
  std::int64_t seed = 0;

  std::string optimizer;
  double lr = 0;
  std::int64_t scale_lr = 0;
  double momentum = 0;
  double beta1 = 0;
  double beta2 = 0;
  double trust = 0;
  double weight_decay = 0;
  double clip_norm = 0;
  std::string schedule;
  std::int64_t warmup_steps = 0;
  double warmup_epochs = 0;
  double min_lr = 0;
  std::vector<std::int64_t> lr_milestones;
  double lr_decay = 0;
  std::string loss;
  double label_smoothing = 0;

  std::filesystem::path to;
  std::string prompt;
  std::int64_t length = 0;
  double temperature = 0;
  std::int64_t top_k = 0;

  std::string device;
  std::string precision;
  std::int64_t threads = 0;
  std::string collective;
  std::string compress;
  std::string update;
  std::int64_t replicas = 0;
  bool balance = false;
  bool exact = false;
  std::int64_t sync_every = 0;
};

}  // namespace lockstep::app
