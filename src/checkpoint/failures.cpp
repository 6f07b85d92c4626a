#include "checkpoint/failures.hpp"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

namespace lockstep {

Failures Failures::of(const Json& record) {
  if (!record.contains("failures")) return {};
  return {record.at("failures").at("count"), record.at("failures").at("seconds")};
}

void Failures::note_in(Json& record) const {
  if (count > 0) record["failures"] = {{"count", count}, {"seconds", seconds}};
}

void Failures::add(std::chrono::system_clock::time_point began, const Json& manifest) {
  // The checkpoint may be an earlier job's.
  const double saved = manifest.is_null() ? 0 : manifest.value("time", 0.0);
  const double lost = unix_time() - std::max(unix_time(began), saved);
  ++count;
  // The clocks of two hosts may differ.
  seconds = std::round(1000 * (seconds + std::max(lost, 0.0))) / 1000;
}

double unix_time(std::chrono::system_clock::time_point time) {
  const auto since = std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch());
  return std::chrono::duration<double>(since).count();
}

}  // namespace lockstep
