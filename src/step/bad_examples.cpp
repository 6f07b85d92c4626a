#include "step/bad_examples.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

/// More would bury the rest of the log.
constexpr std::int64_t most_reported = 20;

}  // namespace

struct BadExamples::Findings {
  std::mutex mutex;
  Messages faults;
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
      Messages& faults = findings_->faults;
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

BadExamples::BadExamples(Context& context, std::int64_t limit, std::vector<std::int64_t>& left_out,
                         const char* option)
    : context_(context),
      limit_(limit),
      option_(option),
      left_out_(left_out),
      known_(left_out.begin(), left_out.end()),
      findings_(std::make_shared<Findings>()) {
  if (limit < 0) reject("`{}` must be a count of examples, not {}", option, limit);
  if (std::ssize(known_) <= limit) return;
  reject(
      "the run has already left out {}, and `FitOptions::skip_bad` is {}.\n"
      "Give `FitOptions::skip_bad = {}` or more.",
      plural(std::ssize(known_), "bad example"), limit, known_.size());
}

BadExamples::Messages BadExamples::before_step(const data::Batch& batch, StepOptions& options) {
  Messages found;
  for (const auto& [id, message] : batch.skipped) {
    if (!known_.contains(id) && unreported_.insert(id).second) found.emplace(id, message);
  }
  if (!found.empty()) options.flags |= request::bad_example;
  if (error_ || std::ssize(known_) + std::ssize(unreported_) > limit_) options.veto = true;
  return found;
}

std::optional<InputError> BadExamples::after_step(const StepResult& result, const Messages& own) {
  for (const auto& [key, message] : own) unreported_.erase(key);
  if ((result.flags & request::bad_example) != 0) record(exchange(own), !result.vetoed);
  return error_;
}

data::Dataset BadExamples::watch(data::Dataset validation) {
  return std::make_shared<Watched>(std::move(validation), findings_, limit_);
}

std::optional<InputError> BadExamples::after_evaluation() {
  Messages found = exchange(std::exchange(findings_->faults, {}));
  std::erase_if(found, [&](const auto& fault) { return known_.contains(fault.first); });
  // An evaluation that passes the limit is void, so a run that goes on meets them anew.
  record(found, std::ssize(known_) + std::ssize(found) <= limit_);
  return error_;
}

/// Returns all ranks' faults.
BadExamples::Messages BadExamples::exchange(const Messages& own) const {
  Packer packer;
  for (const auto& [key, message] : own) packer.put(key).put(message);
  Messages all;
  for (const std::string& bytes : context_.communicator.all_gather_text(packer.take())) {
    for (Unpacker theirs(bytes); !theirs.empty();) {
      const auto key = theirs.get<std::int64_t>();
      all.emplace(key, theirs.text());
    }
  }
  return all;
}

void BadExamples::report(std::int64_t count, const std::string& message) const {
  if (count <= most_reported) {
    context_.print(
        fmt::format("skipping bad example {} of at most {}: {}", count, limit_, message));
  } else if (count == most_reported + 1) {
    context_.print("further bad examples are skipped and counted, but not listed");
  }
}

/// Reports the new ones up to the limit, and makes the error of the one that passes it.
void BadExamples::record(const Messages& faults, bool were_left_out) {
  std::vector<std::int64_t> keys;
  for (const auto& [key, message] : faults) {
    if (!known_.contains(key)) keys.push_back(key);
  }
  std::ranges::sort(keys, {}, [](std::int64_t key) { return key < 0 ? -key : key; });

  std::int64_t count = std::ssize(known_);
  for (const std::int64_t key : keys) {
    if (were_left_out) {
      known_.insert(key);
      unreported_.erase(key);
      left_out_.push_back(key);
    }
    if (error_) continue;
    const std::string& message = faults.at(key);
    if (++count <= limit_) {
      report(count, message);
    } else if (limit_ == 0) {
      error_.emplace(fmt::format("{}\nTo go on without up to N bad examples, give `{} = N`.",
                                 message, option_));
    } else {
      error_.emplace(fmt::format(
          "{}\nThat is one more bad example than `{} = {}` allows. Mend them, or raise it.",
          message, option_, limit_));
    }
  }
}

}  // namespace lockstep
