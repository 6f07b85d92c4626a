#include "train/checkpoints/writer.hpp"

#include <chrono>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "train/checkpoints/patience.hpp"

namespace lockstep {

void CheckpointWriter::save(std::int64_t step, std::int64_t spared, std::function<Json()> notes) {
  wait();
  TensorMap state = trainer_.state();
  if (store_ == nullptr) return;
  task_ = std::async(std::launch::async, &CheckpointWriter::write, this, step, spared,
                     std::move(state), std::move(notes));
}

void CheckpointWriter::wait() {
  await_rank_0(trainer_.strategy().communicator(), task_);
}

bool CheckpointWriter::is_busy() {
  if (task_.valid() && task_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    task_.get();
  }
  return task_.valid();
}

void CheckpointWriter::write(std::int64_t step, std::int64_t spared, TensorMap state,
                             const std::function<Json()>& notes) const {
  try {
    store_->save(step, std::move(state), notes());
    store_->prune(keep_, spared);
  } catch (const std::runtime_error& error) {
    // In mid-run this is no fault of the options, whatever was thrown.
    const std::int64_t whole = store_->newest();
    fail("saving step {} failed: {}\n{}Mend that, and launch the same command to go on.", step,
         error.what(),
         whole > 0 ? fmt::format("The last checkpoint is that of step {}. ", whole) : "");
  }
}

}  // namespace lockstep
