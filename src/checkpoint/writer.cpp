#include "checkpoint/writer.hpp"

#include <array>
#include <chrono>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {

void CheckpointWriter::save(Save save) {
  constexpr std::int64_t small_bytes = std::int64_t{32} << 20;
  if (!save.may_be_dropped || !is_small_) wait();
  next_state_ = collect_();
  std::array<std::int64_t, 1> bytes{};
  for (const auto& [name, tensor] : next_state_) bytes[0] += std::ssize(tensor.bytes());
  communicator_.broadcast(bytes);
  is_small_ = bytes[0] <= small_bytes;
  if (store_ == nullptr) return;
  next_ = std::move(save);
  poll();
}

void CheckpointWriter::wait() {
  await_rank_0(communicator_, task_);
  start_next();
  await_rank_0(communicator_, task_);
}

bool CheckpointWriter::poll() {
  if (task_.valid() && task_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    task_.get();
  }
  if (!task_.valid()) start_next();
  return task_.valid();
}

void CheckpointWriter::start_next() {
  if (!next_) return;
  task_ = std::async(std::launch::async, &CheckpointWriter::write, this,
                     *std::exchange(next_, std::nullopt), std::exchange(next_state_, {}));
}

void CheckpointWriter::write(const Save& save, TensorMap state) const {
  try {
    store_->save(save.step, std::move(state), save.notes());
    store_->prune(keep_, save.spared);
  } catch (const std::runtime_error& error) {
    // In mid-run this is no fault of the options, whatever was thrown.
    const std::int64_t whole = store_->newest();
    fail("saving step {} failed: {}\n{}Mend that, and launch the same command to go on.", save.step,
         error.what(),
         whole > 0 ? fmt::format("The last checkpoint is that of step {}. ", whole) : "");
  }
}

}  // namespace lockstep
