#include "collectives/engine.hpp"

#include <algorithm>
#include <utility>

#include "collectives/timeout_scope.hpp"
#include "collectives/verdict.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// Within a host, a segment should repay its handshake and still fit in a core's cache.
constexpr std::int64_t segment_within_host = 512 << 10;
/// Between hosts it stays under the 64 KiB that Open MPI sends over TCP without a handshake.
constexpr std::int64_t segment_between_hosts = 60 << 10;
constexpr std::int64_t largest_element = 8;
constexpr std::int64_t largest_segment = 64 << 20;
/// Longer than a small collective takes on one host when all ranks are there.
constexpr std::chrono::microseconds head_start(20);
/// A shorter wait does not listen for ranks that are busy.
constexpr std::chrono::milliseconds long_wait(4);
/// How often a busy rank says so within one timeout.
constexpr int beats_per_timeout = 4;

}  // namespace

Engine::Engine(std::unique_ptr<Job> job)
    : job_(std::move(job)), venue_{Topology(job_->hosts())}, pulse_(*job_) {
  job_->board().set_timeout(timeout());
  open_window();
}

void Engine::configure(const CommunicatorOptions& options) {
  if (options.timeout.count() <= 0) reject("the timeout must be longer than zero.");
  if (options.segment_bytes < 0 || options.segment_bytes > largest_segment) {
    reject("a segment cannot have {} bytes. Give at most {}, or 0 for the default.",
           options.segment_bytes, format_bytes(largest_segment));
  }
  options_ = options;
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
  status_.on_duty = step >= 0 || attendances_ > 0;
  job_->board().post(status_);
}

void Engine::keep_alive() {
  if (finalized_) return;
  job_->throw_if_failed();
  job_->board().give_sign_of_life();
  pulse_.beat(numbered_, options_.timeout / beats_per_timeout);
}

void Engine::run(const Call& call, Elements elements, std::span<const std::int64_t> bounds) {
  const Stopwatch::Lap lap(stopwatch_);
  const ProgressThread::Turn turn(thread_.get());
  finish(launch(call, elements, true, bounds));
}

Request Engine::start(const Call& call, Elements elements) {
  const Stopwatch::Lap lap(stopwatch_);
  ProgressThread::Turn turn(thread_.get());
  turn.leave_work();
  return {launch(call, elements, false, {}).call().sequence};
}

bool Engine::progress() {
  if (thread_ || std::ranges::all_of(flights_, &Flight::finished)) return false;
  const Stopwatch::Lap lap(stopwatch_);
  return advance_started() == Headway::moved;
}

bool Engine::test(Request request) {
  progress();
  const ProgressThread::Turn turn(thread_.get());
  const Flight* flight = find(request);
  return flight == nullptr || flight->finished();
}

Patience::Clock::time_point Engine::wait(Request request) {
  const Stopwatch::Lap lap(stopwatch_);
  const ProgressThread::Turn turn(thread_.get());
  Flight* const flight = find(request);
  if (flight == nullptr) return {};
  finish(*flight);
  return flight->finished_at();
}

void Engine::finalize() {
  if (finalized_) return;
  thread_.reset();
  for (const auto& flight : flights_) {
    if (!flight->taken()) continue;
    fail("{} was started but never waited for. Call wait before finalize.",
         describe(flight->call()));
  }
  run({.kind = Kind::finalize}, {nullptr, 0, DType::u8});
  abandon();
  job_->leave(options_.timeout);
}

void Engine::abandon() {
  thread_.reset();
  finalized_ = true;
  pulse_.stop();
}

void Engine::attend(int change) {
  attendances_ += change;
  // After an exception the step stays, for the message, though the rank has left it.
  status_.on_duty = attendances_ > 0;
  job_->board().post(status_);
  job_->board().set_timeout(timeout());
}

std::chrono::milliseconds Engine::timeout() const {
  return attendances_ > 0 ? options_.timeout : std::max(options_.timeout, job_->lateness());
}

std::uint64_t Engine::reserve(std::int64_t count) {
  return std::exchange(numbered_, numbered_ + static_cast<std::uint64_t>(count)) + 1;
}

void Engine::begin_sum(Operation& operation, std::uint64_t sequence, Elements elements,
                       std::int64_t segment_bytes, std::int32_t grain, Compression compression) {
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
                 operation.schedule());
  operation.start({call, status_.step, job_->rank()}, elements.data);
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

/// Completes and checks the call, and starts a flight with it.
Flight& Engine::launch(Call call, Elements elements, bool blocking,
                       std::span<const std::int64_t> bounds) {
  call.sequence = numbered_ + 1;
  call.count = elements.count;
  call.dtype = elements.dtype;
  call.segment_bytes = segment_bytes();
  call.algorithm = options_.collective;
  check(call, elements.data);

  numbered_ = call.sequence;
  status_.started = call;
  job_->board().post(status_);
  const auto idle = std::ranges::find(flights_, false, &Flight::taken);
  Flight& flight = idle != flights_.end()
                       ? **idle
                       : *flights_.emplace_back(std::make_unique<Flight>(*job_, venue_));
  const std::size_t bytes = static_cast<std::size_t>(call.count) * size_of(call.dtype);
  flight.start({{call, status_.step, job_->rank()},
                elements.data,
                blocks_.find(elements.data, bytes),
                bounds,
                blocking});
  return flight;
}

/// Null if the request has been waited for.
Flight* Engine::find(Request request) const {
  if (request.sequence > numbered_)
    fail("this communicator did not start the request that it was given.");
  for (const auto& flight : flights_) {
    if (flight->taken() && flight->call().sequence == request.sequence) return flight.get();
  }
  return nullptr;
}

Headway Engine::advance_started() {
  Headway headway = Headway::nothing_to_do;
  for (const auto& flight : flights_) {
    if (flight->finished() || flight->blocking()) continue;
    job_->throw_if_failed();
    headway = std::max(headway, flight->advance() ? Headway::moved : Headway::stuck);
  }
  return headway;
}

/// The awaited collective goes first. Once it is held up the others advance too, since a peer may
/// be waiting for one of them.
void Engine::finish(Flight& flight) {
  post_waiting(true);
  bool held_up = false;
  for (Patience patience; !flight.finished();) {
    job_->throw_if_failed();
    if (flight.advance() || (held_up && advance_started() == Headway::moved)) {
      patience.reset();
    } else if (overdue(patience)) {
      job_->abort(timed_out(flight.call(), timeout()));
    }
    held_up = held_up || patience.waited() > head_start;
  }
  post_waiting(false);
  flight.land();
}

bool Engine::overdue(Patience& patience) {
  if (patience.pause() > long_wait) {
    StatusBoard& board = job_->board();
    // A wait has its own deadline, and is no stall.
    board.give_sign_of_life();
    if (pulse_.heard() || job_->hears_farewell() || board.take_extension()) patience.reset();
  }
  return std::chrono::floor<std::chrono::milliseconds>(patience.waited()) >= timeout();
}

std::int64_t Engine::segment_bytes() const {
  return segment_bytes_or(one_host() ? segment_within_host : segment_between_hosts);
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
  Communicator::Impl::of(communicator_).attend(1);
}

TimeoutScope::~TimeoutScope() {
  Communicator::Impl::of(communicator_).attend(-1);
}

}  // namespace lockstep::collectives
