// The ways in which models lengthen their context. Each slows some of the rotary embedding's
// frequencies down by a factor: all of them, or those that turn less than a few times within the
// context of pretraining.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "core/fail.hpp"
#include "models/hub/config.hpp"

namespace lockstep::models::hub {
namespace {

constexpr double turn = 2 * std::numbers::pi;

struct Scaling {
  double factor = 1;
  /// How much of the slowing a pair gets, by its index and its frequency. It is clamped to 0 to 1.
  std::function<double(double pair, double frequency)> share = [](double, double) { return 1; };
  double scale = 1;
};

Scaling llama3(const Config& rope, double original_context) {
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) reject("high_freq_factor must be above low_freq_factor");
  return {rope.positive("factor"), [=](double /*pair*/, double frequency) {
            return (high - original_context * frequency / turn) / (high - low);
          }};
}

/// Peng et al., "YaRN: Efficient context window extension of large language models", 2023.
Scaling yarn(const Config& rope, double original_context, double base, const LlamaSize& size) {
  const auto width = static_cast<double>(size.head_width);
  const double factor =
      rope.positive("factor", static_cast<double>(size.context) / original_context);
  const auto pair_that_turns = [&](double times) {
    return width * std::log(original_context / (times * turn)) / (2 * std::log(base));
  };
  const bool truncates = rope.flag("truncate", true);
  const double fast = pair_that_turns(rope.positive("beta_fast", 32));
  const double slow = pair_that_turns(rope.positive("beta_slow", 1));
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, width - 1);
  const double ramp = last == first ? 0.001 : last - first;

  const auto sharpening = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const auto is_set = [&](const char* key) { return rope.has(key) && rope.at(key) != 0; };
  const double scale =
      is_set("mscale") && is_set("mscale_all_dim")
          ? sharpening(rope.positive("mscale")) / sharpening(rope.positive("mscale_all_dim"))
          : sharpening(1);
  return {factor, [=](double pair, double /*frequency*/) { return (pair - first) / ramp; },
          rope.positive("attention_factor", scale)};
}

}  // namespace

void read_rotary(const Config& config, LlamaSize& size) {
  // transformers 5 has renamed the key, and moved rope_theta into it.
  const Config rope =
      config.part(config.at("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  for (const Config* place : {&config, &rope}) place->require("partial_rotary_factor", 1);
  rope.require("full_attention", nullptr);
  const double base = rope.positive("rope_theta", config.positive("rope_theta", 10000));
  if (base <= 1) reject("rope_theta must be above 1");
  const char* const original_key = "original_max_position_embeddings";
  const double original_context =
      config.positive(original_key, rope.positive(original_key, static_cast<double>(size.context)));

  const char* const type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  Scaling scaling;
  if (type == "linear") {
    scaling.factor = rope.positive("factor");
  } else if (type == "llama3") {
    scaling = llama3(rope, original_context);
  } else if (type == "yarn") {
    scaling = yarn(rope, original_context, base, size);
  } else if (type != "default" && type != "dynamic") {
    // The dynamic scaling begins only beyond max_position_embeddings, which no example reaches.
    rope.refuse_unsupported(type_key);
  }

  size.rotary_scale = scaling.scale;
  for (std::int64_t index = 0; index < size.head_width / 2; ++index) {
    const auto pair = static_cast<double>(index);
    const double frequency = std::pow(base, -2 * pair / static_cast<double>(size.head_width));
    const double share = std::clamp(scaling.share(pair, frequency), 0.0, 1.0);
    size.rotary_frequencies.push_back(std::lerp(frequency, frequency / scaling.factor, share));
  }
}

}  // namespace lockstep::models::hub
