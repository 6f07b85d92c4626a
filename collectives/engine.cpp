#include "collectives/engine.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "collectives/failure.hpp"
#include "collectives/timeout_scope.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// Within a host, a segment should outweigh the cost of a message and still fit in a core's cache.
constexpr std::int64_t segment_within_host = 512 << 10;
/// Over TCP it stays under Open MPI's eager limit, which is 64 KiB.
constexpr std::int64_t segment_over_tcp = 60 << 10;
/// Over RDMA all but the shortest messages start with a round trip, which a segment should
/// outweigh. This one takes 40 microseconds at 100 Gbit/s.
constexpr std::int64_t segment_over_rdma = 512 << 10;
constexpr std::int64_t largest_element = 8;
constexpr std::int64_t largest_segment = 64 << 20;
/// For this long a wait advances only its own collective. A small one on one host needs less.
constexpr std::chrono::microseconds head_start(20);
/// Only a wait that lasts longer than this checks for the heartbeats of other ranks.
constexpr std::chrono::milliseconds long_wait(4);
/// How many heartbeats a busy rank sends within one timeout.
constexpr int beats_per_timeout = 4;

}  // namespace

Engine::Engine(std::unique_ptr<Job> job)
    : job_(std::move(job)), context_{Topology(job_->hosts())}, heartbeat_(*job_) {
  job_->board().set_timeout(timeout());
  agree_on_fabric();
  open_window();
  // Numbering starts again, so that error messages count only the user's collectives.
  last_number_ = 0;
  status_ = {};
  job_->board().post(status_);
}

/// All ranks must cut the same segments, so the slowest fabric decides.
void Engine::agree_on_fabric() {
  if (one_host()) return;
  fabric_ = job_->fabric();
  std::array<int, 1> is_rdma{fabric_.is_rdma ? 1 : 0};
  run({.kind = Kind::all_reduce, .reduction = Reduction::min}, is_rdma);
  all_rdma_ = is_rdma[0] == 1;
}

void Engine::configure(const CommunicatorOptions& options) {
  if (options.timeout.count() <= 0) reject("the timeout must be longer than zero.");
  if (options.segment_bytes < 0 || options.segment_bytes > largest_segment) {
    reject("a segment cannot have {} bytes. Give at most {}, or 0 for the default.",
           options.segment_bytes, format_bytes(largest_segment));
  }
  if (options.heartbeat_timeout < std::chrono::seconds(1)) {
    reject("`CommunicatorOptions::heartbeat_timeout` must be at least a second.");
  }
  options_ = options;
  job_->board().set_heartbeat_timeout(options.heartbeat_timeout);
  job_->board().set_timeout(timeout());
  const bool threaded = options.progress == Progress::thread && topology().ranks() > 1 &&
                        job_->allows_threads() && !finalized_;
  if (!threaded) {
    thread_.reset();
  } else if (!thread_) {
    thread_ = std::make_unique<ProgressThread>([this] { return advance_started(); });
  }
}

void Engine::set_step(std::int64_t step) {
  status_.step = step;
  status_.must_progress = step >= 0 || timeout_scopes_ > 0;
  job_->board().post(status_);
}

void Engine::keep_alive() {
  if (finalized_) return;
  job_->throw_if_failed();
  job_->board().mark_alive();
  const bool sent = heartbeat_.send_if_due(last_number_, options_.timeout / beats_per_timeout);
  // A rank may wait for this one inside a BlockingCall, where it reads no heartbeat.
  if (sent) job_->extend_waits();
}

void Engine::run(const Call& call, Elements elements, std::span<const std::int64_t> bounds) {
  const Stopwatch::Scope timing(stopwatch_);
  const ProgressThread::Lock lock(thread_.get());
  finish(launch(call, elements, true, bounds));
}

Request Engine::start(const Call& call, Elements elements) {
  const Stopwatch::Scope timing(stopwatch_);
  ProgressThread::Lock lock(thread_.get());
  lock.wake_on_release();
  return {launch(call, elements, false, {}).call().sequence};
}

bool Engine::progress() {
  if (thread_ || std::ranges::all_of(pending_, &PendingCollective::finished)) return false;
  const Stopwatch::Scope timing(stopwatch_);
  return advance_started() == PollResult::moved;
}

bool Engine::test(Request request) {
  progress();
  const ProgressThread::Lock lock(thread_.get());
  // Other ranks hear of one that is at work only through their neighbours in the tree.
  heartbeat_.relay(options_.timeout / beats_per_timeout);
  const PendingCollective* pending = find(request);
  return pending == nullptr || pending->finished();
}

Backoff::Clock::time_point Engine::wait(Request request) {
  const Stopwatch::Scope timing(stopwatch_);
  const ProgressThread::Lock lock(thread_.get());
  PendingCollective* const pending = find(request);
  if (pending == nullptr) return {};
  finish(*pending);
  return pending->finished_at();
}

void Engine::finalize() {
  if (finalized_) return;
  thread_.reset();
  for (const auto& pending : pending_) {
    if (!pending->in_use()) continue;
    fail("{} was started but never waited for. Call wait before finalize.",
         describe(pending->call()));
  }
  run({.kind = Kind::finalize}, {nullptr, 0, DType::u8});
  abandon();
  job_->leave(options_.timeout);
}

void Engine::abandon() {
  thread_.reset();
  finalized_ = true;
  heartbeat_.stop();
}

void Engine::count_timeout_scopes(int change) {
  timeout_scopes_ += change;
  // After an exception the step stays, for the message, though the rank has left it.
  status_.must_progress = timeout_scopes_ > 0;
  job_->board().post(status_);
  job_->board().set_timeout(timeout());
}

std::chrono::milliseconds Engine::timeout() const {
  return timeout_scopes_ > 0 ? options_.timeout : std::max(options_.timeout, job_->lateness());
}

std::uint64_t Engine::reserve(std::int64_t count) {
  return std::exchange(last_number_, last_number_ + static_cast<std::uint64_t>(count)) + 1;
}

void Engine::begin_all_reduce(ScheduleRunner& runner, std::uint64_t sequence, Elements elements,
                              std::int64_t segment_bytes, std::int32_t grain,
                              Compression compression) {
  const Call call{.sequence = sequence,
                  .count = elements.count,
                  .segment_bytes = segment_bytes,
                  .grain = grain,
                  .kind = Kind::all_reduce,
                  .dtype = elements.dtype,
                  .compression = compression,
                  .algorithm = options_.collective};
  check(call, elements.data);
  if (sequence > status_.started.sequence) status_.started = call;
  job_->board().post(status_);
  write_schedule(ring_method(call, job_->rank(), topology().ranks()), topology(), false,
                 runner.schedule());
  runner.start({call, status_.step, job_->rank()}, elements.data);
}

void Engine::check(const Call& call, const void* data) const {
  if (finalized_) fail("{} was called after finalize, which must come last.", describe(call));
  if (call.count < 0 || (call.count > 0 && data == nullptr && call.kind != Kind::allocate)) {
    fail("{} needs a count of at least 0, and memory for that many elements.", describe(call));
  }
  if (call.root < 0 || call.root >= topology().ranks()) {
    fail("{}: the root must be a rank from 0 to {}.", describe(call), topology().ranks() - 1);
  }
  const bool adds = call.reduction == Reduction::sum || call.reduction == Reduction::mean;
  if (call.compression != Compression::none && (call.dtype != DType::f32 || !adds)) {
    fail("{}: only a sum or a mean of f32 can be compressed.", describe(call));
  }
  job_->throw_if_failed();
}

/// Fills in the rest of the call, checks it and starts it.
PendingCollective& Engine::launch(Call call, Elements elements, bool blocking,
                                  std::span<const std::int64_t> bounds) {
  call.sequence = last_number_ + 1;
  call.count = elements.count;
  call.dtype = elements.dtype;
  call.segment_bytes = segment_bytes();
  call.algorithm = options_.collective;
  check(call, elements.data);

  last_number_ = call.sequence;
  status_.started = call;
  job_->board().post(status_);
  const auto idle = std::ranges::find(pending_, false, &PendingCollective::in_use);
  PendingCollective& pending =
      idle != pending_.end()
          ? **idle
          : *pending_.emplace_back(std::make_unique<PendingCollective>(*job_, context_));
  const std::size_t bytes = static_cast<std::size_t>(call.count) * size_of(call.dtype);
  pending.start({{call, status_.step, job_->rank()},
                 elements.data,
                 blocks_.find(elements.data, bytes),
                 bounds,
                 blocking});
  return pending;
}

/// Returns null if the request has already been waited for.
PendingCollective* Engine::find(Request request) const {
  if (request.sequence > last_number_)
    fail("this communicator did not start the request that it was given.");
  for (const auto& pending : pending_) {
    if (pending->in_use() && pending->call().sequence == request.sequence) return pending.get();
  }
  return nullptr;
}

PollResult Engine::advance_started() {
  PollResult result = PollResult::nothing_to_do;
  for (const auto& pending : pending_) {
    if (pending->finished() || pending->blocking()) continue;
    job_->throw_if_failed();
    result = std::max(result, pending->advance() ? PollResult::moved : PollResult::stuck);
  }
  return result;
}

/// Waits for a collective. If it is slow to end, the other started ones advance too, since a peer
/// may be waiting for one of them.
void Engine::finish(PendingCollective& pending) {
  post_waiting(true);
  bool held_up = false;
  for (Backoff backoff; !pending.finished();) {
    job_->throw_if_failed();
    if (pending.advance() || (held_up && advance_started() == PollResult::moved)) {
      backoff.reset();
    } else if (overdue(backoff)) {
      job_->abort(timed_out(pending.call(), timeout()));
    }
    held_up = held_up || backoff.waited() > head_start;
  }
  post_waiting(false);
  pending.deliver();
}

bool Engine::overdue(Backoff& backoff) {
  if (backoff.pause() > long_wait) {
    StatusBoard& board = job_->board();
    // A rank that waits has its own deadline, so the stall monitor must leave it alone.
    board.mark_alive();
    if (heartbeat_.relay(options_.timeout / beats_per_timeout) || job_->poll_leave_notice() ||
        board.take_extension())
      backoff.reset();
  }
  return std::chrono::floor<std::chrono::milliseconds>(backoff.waited()) >= timeout();
}

std::int64_t Engine::segment_bytes() const {
  if (one_host()) return segment_bytes_or(segment_within_host);
  return segment_bytes_or(all_rdma_ ? segment_over_rdma : segment_over_tcp);
}

std::int64_t Engine::segment_bytes_or(std::int64_t fallback) const {
  return options_.segment_bytes > 0 ? round_up(options_.segment_bytes, largest_element) : fallback;
}

void Engine::post_waiting(bool waiting) {
  if (waiting != status_.waiting) waiting ? stopwatch_.start() : stopwatch_.stop();
  status_.waiting = waiting;
  job_->board().post(status_);
}

TimeoutScope::TimeoutScope(Communicator& communicator) : communicator_(communicator) {
  Communicator::Impl::of(communicator_).count_timeout_scopes(1);
}

TimeoutScope::~TimeoutScope() {
  Communicator::Impl::of(communicator_).count_timeout_scopes(-1);
}

}  // namespace lockstep::collectives
