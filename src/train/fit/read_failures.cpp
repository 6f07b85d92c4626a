#include "train/fit/read_failures.hpp"

#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "train/agreement.hpp"

namespace lockstep {
namespace {

// The first letter of an error that travels between ranks gives its type, and so the exit code.
constexpr char bad_input = 'i';
constexpr char other = 'e';

}  // namespace

/// The loader's threads write it, once.
struct ReadFailures::First {
  std::once_flag once;
  std::string error;
  std::atomic<bool> found = false;
};

class ReadFailures::Watched final : public data::SourceWrapper {
 public:
  Watched(data::Dataset inner, std::shared_ptr<First> first)
      : SourceWrapper(std::move(inner)), first_(std::move(first)) {}

  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    try {
      inner().read(key, to);
    } catch (const data::BadExample&) {
      throw;
    } catch (const InputError& error) {
      keep(bad_input, error);
    } catch (const Error& error) {
      keep(other, error);
    }
  }

 private:
  [[noreturn]] void keep(char type, const Error& error) const {
    std::call_once(first_->once, [&] {
      first_->error = fmt::format("{}{}", type, error.what());
      first_->found = true;
    });
    throw data::BadExample(error.what());
  }

  std::shared_ptr<First> first_;
};

ReadFailures::ReadFailures(Communicator& communicator)
    : communicator_(communicator), first_(std::make_shared<First>()) {}

data::Dataset ReadFailures::watch(data::Dataset dataset) const {
  return std::make_shared<Watched>(std::move(dataset), first_);
}

bool ReadFailures::found() const {
  return first_->found;
}

void ReadFailures::share(FitState& state) const {
  const std::vector<std::string> errors =
      communicator_.all_gather_text(found() ? first_->error : "");
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    const std::string& error = errors[rank];
    if (error.empty()) continue;
    const std::string cause =
        fmt::format("{} cannot read the data", name_of_rank(communicator_, rank));
    if (error.front() == bad_input) return state.end_with(InputError(error.substr(1)), cause);
    return state.end_with(Error(error.substr(1)), cause);
  }
}

}  // namespace lockstep
