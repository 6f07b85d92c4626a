#include "train/input_errors.hpp"

#include <atomic>
#include <mutex>
#include <string>
#include <utility>

#include "core/packing.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

MaybeStop stop_for_bad_example(const std::optional<InputError>& error) {
  return error ? MaybeStop(Stop::for_error(*error, "an example is bad")) : std::nullopt;
}

}  // namespace

/// This rank's first error that is no bad example. The loader's threads write it, once.
struct InputErrors::ReadError {
  std::once_flag once;
  /// Whether it is an InputError, which decides the exit code, and then its message.
  std::string packed;
  std::atomic<bool> found = false;
};

class InputErrors::Watched final : public data::SourceWrapper {
 public:
  Watched(data::Dataset inner, std::shared_ptr<ReadError> first)
      : SourceWrapper(std::move(inner)), first_(std::move(first)) {}

  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    try {
      inner().read(key, to);
    } catch (const data::BadExample&) {
      throw;
    } catch (const Error& error) {
      std::call_once(first_->once, [&] {
        const bool is_input_error = dynamic_cast<const InputError*>(&error) != nullptr;
        first_->packed = Packer().put(is_input_error).put(error.what()).take();
        first_->found = true;
      });
      throw data::BadExample(error.what());
    }
  }

 private:
  std::shared_ptr<ReadError> first_;
};

InputErrors::InputErrors(Context& context, std::int64_t skip_bad,
                         std::vector<std::int64_t>& left_out)
    : communicator_(context.communicator),
      bad_examples_(context, skip_bad, left_out),
      read_error_(std::make_shared<ReadError>()) {}

data::Dataset InputErrors::watch_training(data::Dataset dataset) const {
  return std::make_shared<Watched>(std::move(dataset), read_error_);
}

data::Dataset InputErrors::watch_validation(data::Dataset dataset) {
  return watch_training(bad_examples_.watch(std::move(dataset)));
}

BadExamples::Messages InputErrors::before_step(const data::Batch& batch, StepOptions& options) {
  if (!read_error_->found) return bad_examples_.before_step(batch, options);
  options.flags |= request::read_error;
  options.veto = true;
  return {};
}

MaybeStop InputErrors::after_step(const StepResult& result, const BadExamples::Messages& own) {
  const MaybeStop unreadable =
      (result.flags & request::read_error) != 0 ? share_read_error() : std::nullopt;
  return first_of(unreadable, stop_for_bad_example(bad_examples_.after_step(result, own)));
}

MaybeStop InputErrors::after_evaluation() {
  if (MaybeStop unreadable = share_read_error()) return unreadable;
  return stop_for_bad_example(bad_examples_.after_evaluation());
}

MaybeStop InputErrors::share_read_error() const {
  const std::optional<RankMessage> first =
      first_message(communicator_, read_error_->found ? read_error_->packed : "");
  if (!first) return {};
  Unpacker error(first->text);
  const bool is_input_error = error.get<bool>();
  const std::string message(error.text());
  const std::string cause =
      name_of_rank(communicator_.hosts(), first->rank) + " cannot read the data";
  return is_input_error ? Stop::for_error(InputError(message), cause)
                        : Stop::for_error(Error(message), cause);
}

}  // namespace lockstep
