#include "train/fit/bad_examples.hpp"

#include <algorithm>
#include <mutex>
#include <sstream>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/fit/state.hpp"

namespace lockstep {
namespace {

/// More would bury the rest of the log.
constexpr std::int64_t most_reported = 20;

}  // namespace

struct BadExamples::Findings {
  std::mutex mutex;
  Faults faults;
};

class BadExamples::Watched final : public data::SourceWrapper {
 public:
  Watched(data::Dataset inner, std::shared_ptr<Findings> findings, std::int64_t limit)
      : SourceWrapper(std::move(inner)), findings_(std::move(findings)), limit_(limit) {}

  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    try {
      inner().read(key, to);
    } catch (const data::BadExample& bad) {
      const std::lock_guard lock(findings_->mutex);
      Faults& faults = findings_->faults;
      faults.emplace(-1 - key.id, bad.what());
      // The first that pass the limit are enough to end the run, however many follow.
      if (std::ssize(faults) - 1 > limit_) faults.erase(faults.begin());
      throw;
    }
  }

  data::Reading reading() const override {
    data::Reading asked = inner().reading();
    asked.skip_bad = true;
    return asked;
  }

 private:
  std::shared_ptr<Findings> findings_;
  std::int64_t limit_;
};

BadExamples::BadExamples(const Strategy& strategy, std::int64_t limit, std::uint16_t flag)
    : strategy_(strategy), limit_(limit), flag_(flag), findings_(std::make_shared<Findings>()) {
  if (limit < 0) reject("--skip-bad must be a count of examples, not {}", limit);
}

void BadExamples::before_step(const data::Batch& batch, StepOptions& options) {
  Faults found;
  for (const data::Skipped& skipped : batch.skipped) {
    if (is_news(skipped.id)) found.emplace(skipped.id, skipped.message);
  }
  if (!found.empty()) {
    pending_.push_back({started_, std::move(found)});
    options.flags |= flag_;
  }
  ++started_;
  if (error_ || count_here() > limit_) options.veto = true;
}

std::optional<InputError> BadExamples::after_step(const StepResult& result, std::int64_t steps) {
  finished_ += steps;
  Faults own;
  for (; !pending_.empty() && pending_.front().step < finished_; pending_.pop_front()) {
    own.merge(pending_.front().faults);
  }
  if ((result.flags & flag_) != 0) admit(exchange(own), !result.vetoed);
  return error_;
}

data::Dataset BadExamples::watch(data::Dataset validation) {
  return std::make_shared<Watched>(std::move(validation), findings_, limit_);
}

std::optional<InputError> BadExamples::after_evaluation() {
  Faults found = exchange(std::exchange(findings_->faults, {}));
  std::erase_if(found, [&](const auto& fault) { return known_.contains(fault.first); });
  // An evaluation that passes the limit is void, so a run that goes on meets them anew.
  admit(found, std::ssize(known_) + std::ssize(found) <= limit_);
  return error_;
}

void BadExamples::record(const std::optional<InputError>& error, FitState& state) const {
  std::vector<std::int64_t>& recorded = state.bad_examples;
  recorded.insert(recorded.end(), ids_.begin() + std::ssize(recorded), ids_.end());
  if (error) state.end_with(*error, "an example is bad");
}

void BadExamples::restore(std::span<const std::int64_t> ids) {
  ids_ = {ids.begin(), ids.end()};
  known_ = {ids.begin(), ids.end()};
  if (std::ssize(known_) > limit_) {
    reject("the run has already left out {}, and --skip-bad is {}.\nGive --skip-bad {} or more.",
           plural(std::ssize(known_), "bad example"), limit_, known_.size());
  }
}

bool BadExamples::is_news(std::int64_t key) const {
  return !known_.contains(key) && std::ranges::none_of(pending_, [&](const Pending& step) {
    return step.faults.contains(key);
  });
}

/// The distinct bad examples that this rank knows of.
std::int64_t BadExamples::count_here() const {
  std::int64_t count = std::ssize(known_);
  for (const Pending& step : pending_) {
    for (const auto& [key, message] : step.faults) count += known_.contains(key) ? 0 : 1;
  }
  return count;
}

/// All ranks' faults.
BadExamples::Faults BadExamples::exchange(const Faults& own) const {
  std::string sent;
  for (const auto& [key, message] : own)
    sent += fmt::format("{} {} {}", key, message.size(), message);
  Faults all;
  for (const std::string& received : strategy_.communicator().all_gather_text(sent)) {
    std::istringstream text(received);
    std::int64_t key = 0;
    std::streamsize size = 0;
    while (text >> key >> size) {
      std::string message(size, ' ');
      text.ignore().read(message.data(), size);
      all.emplace(key, std::move(message));
    }
  }
  return all;
}

void BadExamples::report(std::int64_t count, const std::string& message) const {
  if (count <= most_reported) {
    strategy_.print(
        fmt::format("skipping bad example {} of at most {}: {}", count, limit_, message));
  } else if (count == most_reported + 1) {
    strategy_.print("further bad examples are skipped and counted, but not listed");
  }
}

/// Reports the new ones up to the limit, and makes the error of the one that passes it.
void BadExamples::admit(const Faults& faults, bool were_left_out) {
  std::vector<std::int64_t> keys;
  for (const auto& [key, message] : faults) {
    if (!known_.contains(key)) keys.push_back(key);
  }
  std::ranges::sort(keys, {}, [](std::int64_t key) { return key < 0 ? -key : key; });

  std::int64_t count = std::ssize(known_);
  for (const std::int64_t key : keys) {
    if (were_left_out) {
      known_.insert(key);
      ids_.push_back(key);
    }
    if (error_) continue;
    const std::string& message = faults.at(key);
    if (++count <= limit_) {
      report(count, message);
    } else if (limit_ == 0) {
      error_.emplace(message + "\nTo go on without up to N bad examples, give --skip-bad N.");
    } else {
      error_.emplace(fmt::format(
          "{}\nThat is one more bad example than --skip-bad {} allows. Mend them, or raise it.",
          message, limit_));
    }
  }
}

}  // namespace lockstep
