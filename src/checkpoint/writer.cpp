#include "checkpoint/writer.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

double seconds_on(clockid_t clock) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) fail("a clock cannot be read");
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

void CheckpointWriter::save(Save save) {
  constexpr std::int64_t small_bytes = std::int64_t{32} << 20;
  if (!save.may_be_dropped || !is_small_) wait();
  const double began = seconds_on(CLOCK_MONOTONIC);
  next_state_ = collect_();
  pause_ = seconds_on(CLOCK_MONOTONIC) - began;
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

std::chrono::duration<double> CheckpointWriter::affordable_interval(
    std::int64_t state_bytes, std::chrono::duration<double> drain_time) const {
  constexpr double share_of_job = 0.01;
  // Waiting for the disk costs the job nothing, but others use that disk too.
  constexpr double share_of_disk = 0.1;
  // Less work than this is not worth a save, since a restart takes as long.
  constexpr double shortest = 2;
  constexpr double usual_bytes_per_second = 250e6;
  const double cost = write_time_ > 0 ? pause_ + write_processor_time_
                                      : static_cast<double>(state_bytes) / usual_bytes_per_second;
  return std::chrono::duration<double>(std::max(
      {(drain_time.count() + cost) / share_of_job, write_time_ / share_of_disk, shortest}));
}

void CheckpointWriter::start_next() {
  if (!next_) return;
  task_ = std::async(std::launch::async, &CheckpointWriter::write, this,
                     *std::exchange(next_, std::nullopt), std::exchange(next_state_, {}));
}

void CheckpointWriter::write(const Save& save, TensorMap state) {
  const double began = seconds_on(CLOCK_MONOTONIC);
  try {
    store_->save(save.step, std::move(state), save.notes());
    store_->prune(keep_, save.spared);
    write_time_ = seconds_on(CLOCK_MONOTONIC) - began;
    // Each save has a thread of its own.
    write_processor_time_ = seconds_on(CLOCK_THREAD_CPUTIME_ID);
  } catch (const std::runtime_error& error) {
    // In mid-run this is no fault of the options, whatever was thrown.
    const std::int64_t whole = store_->newest();
    fail("saving step {} failed: {}\n{}Mend that, and launch the same command to go on.", save.step,
         error.what(),
         whole > 0 ? fmt::format("The last checkpoint is that of step {}. ", whole) : "");
  }
}

}  // namespace lockstep
