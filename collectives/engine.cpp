#include "collectives/engine.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "collectives/patience.hpp"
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

/// The one place that picks an algorithm, from what is the same on all ranks. In the host's memory
/// every `Collective` means the ring: they differ only between GPUs.
void write_schedule(const Call& call, int rank, int ranks, Schedule& schedule) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(call.dtype));
  const Problem problem{rank, ranks, call.count, call.segment_bytes / element_bytes, call.grain};
  switch (call.kind) {
    case Kind::all_reduce:
      return ring_all_reduce(problem, schedule);
    case Kind::reduce_scatter:
      return ring_reduce_scatter(problem, schedule);
    case Kind::all_gather:
      return ring_all_gather(problem, schedule);
    case Kind::broadcast:
      return chain_broadcast(problem, call.root, schedule);
    case Kind::barrier:
    case Kind::finalize:
      return dissemination_barrier(problem, schedule);
  }
}

}  // namespace

Engine::Engine(std::unique_ptr<Job> job)
    : job_(std::move(job)),
      one_host_(std::ranges::count(job_->hosts(), job_->hosts().front()) ==
                std::ssize(job_->hosts())) {}

void Engine::configure(const CommunicatorOptions& options) {
  if (options.timeout.count() <= 0) reject("the timeout must be longer than zero.");
  if (options.segment_bytes < 0 || options.segment_bytes > largest_segment) {
    reject("a segment cannot have {} bytes. Give at most {}, or 0 for the default.",
           options.segment_bytes, format_bytes(largest_segment));
  }
  options_ = options;
}

void Engine::set_step(std::int64_t step) {
  status_.step = step;
  job_->board().post(status_);
}

Buffer Engine::share(Buffer memory) {
  auto block = std::make_shared<Buffer>(std::move(memory));
  std::erase_if(blocks_, [](const auto& old) { return old.expired(); });
  blocks_.push_back(block);
  return {block->data(), block->bytes(), [block](std::byte*) mutable { block.reset(); }};
}

void Engine::run(const Call& call, Elements elements) {
  wait(launch(take_slot(call, elements), elements.data));
}

Request Engine::start(const Call& call, Elements elements) {
  Slot& slot = take_slot(call, elements);
  slot.block = block_at(elements.data);
  if (slot.block || job_->hosts().size() == 1) return launch(slot, elements.data);

  const std::size_t bytes = static_cast<std::size_t>(elements.count) * size_of(elements.dtype);
  if (slot.copy.bytes() < bytes) slot.copy = Buffer::host(bytes);
  slot.original = {static_cast<std::byte*>(elements.data), bytes};
  std::ranges::copy(slot.original, slot.copy.data());
  return launch(slot, slot.copy.data());
}

bool Engine::progress() {
  bool moved = false;
  for (const Slot& slot : slots_) {
    if (slot.operation->finished()) continue;
    job_->throw_if_failed();
    moved |= slot.operation->advance();
  }
  return moved;
}

bool Engine::test(Request request) {
  progress();
  return std::ranges::all_of(slots_, [&](const Slot& slot) {
    return slot.operation->finished() || slot.operation->call().sequence != request.sequence;
  });
}

void Engine::wait(Request request) {
  if (request.sequence > numbered_) {
    fail("wait was given a request that this communicator did not start.");
  }
  const auto slot = std::ranges::find_if(slots_, [&](const Slot& candidate) {
    return candidate.taken && candidate.operation->call().sequence == request.sequence;
  });
  if (slot == slots_.end()) return;

  post_waiting(true);
  run_to_end(*slot->operation);
  post_waiting(false);
  std::copy_n(slot->copy.data(), slot->original.size(), slot->original.data());
  slot->original = {};
  slot->taken = false;
  slot->block.reset();
}

void Engine::finalize() {
  if (finalized_) return;
  for (const Slot& slot : slots_) {
    if (!slot.taken) continue;
    fail("{} was started but never waited for. Call wait before finalize.",
         describe(slot.operation->call()));
  }
  run({.kind = Kind::finalize}, {nullptr, 0, DType::u8});
  finalized_ = true;
  job_->leave(options_.timeout);
}

std::uint64_t Engine::reserve(std::int64_t count) {
  return std::exchange(numbered_, numbered_ + static_cast<std::uint64_t>(count)) + 1;
}

void Engine::begin_sum(Operation& operation, std::uint64_t sequence, Elements elements,
                       std::int64_t segment_bytes, std::int32_t grain, Kind kind) {
  const Call call{.sequence = sequence,
                  .count = elements.count,
                  .segment_bytes = segment_bytes,
                  .grain = grain,
                  .kind = kind,
                  .dtype = elements.dtype,
                  .algorithm = options_.collective};
  check(call, elements.data);
  if (sequence > status_.started.sequence) status_.started = call;
  job_->board().post(status_);
  write_schedule(call, job_->rank(), static_cast<int>(job_->hosts().size()), operation.schedule());
  operation.start({call, status_.step, job_->rank()}, elements.data);
}

/// The awaited collective goes first. Once it is held up the others advance too, since a peer may
/// be waiting for one of them.
void Engine::run_to_end(Operation& operation) {
  bool held_up = false;
  for (Patience patience; !operation.finished();) {
    job_->throw_if_failed();
    if (held_up ? progress() : operation.advance()) {
      patience.reset();
      continue;
    }
    const auto waited = patience.pause();
    held_up = held_up || waited > head_start;
    if (std::chrono::floor<std::chrono::milliseconds>(waited) >= options_.timeout) {
      job_->abort(timed_out(operation.call(), options_.timeout));
    }
  }
}

void Engine::check(const Call& call, const void* data) const {
  const auto ranks = std::ssize(job_->hosts());
  if (finalized_) fail("{} was called after finalize, which must come last.", describe(call));
  if (call.count < 0 || (call.count > 0 && data == nullptr)) {
    fail("{} needs a count of at least 0, and memory for that many elements.", describe(call));
  }
  if (call.reduction == Reduction::mean) fail("{} is not available.", describe(call));
  if (call.root < 0 || call.root >= ranks) {
    fail("{}: the root must be a rank from 0 to {}.", describe(call), ranks - 1);
  }
  job_->throw_if_failed();
}

/// Completes and checks the call, and readies a slot for it.
Engine::Slot& Engine::take_slot(Call call, Elements elements) {
  const int ranks = static_cast<int>(job_->hosts().size());
  call.sequence = numbered_ + 1;
  call.count = elements.count;
  call.dtype = elements.dtype;
  call.segment_bytes = segment_bytes();
  call.algorithm = options_.collective;
  check(call, elements.data);

  numbered_ = call.sequence;
  status_.started = call;
  job_->board().post(status_);
  Slot& slot = free_slot();
  write_schedule(call, job_->rank(), ranks, slot.operation->schedule());
  slot.taken = true;
  return slot;
}

Request Engine::launch(Slot& slot, void* data) {
  slot.operation->start({status_.started, status_.step, job_->rank()}, data);
  return {status_.started.sequence};
}

Engine::Slot& Engine::free_slot() {
  const auto slot = std::ranges::find(slots_, false, &Slot::taken);
  if (slot != slots_.end()) return *slot;
  return slots_.emplace_back(Slot{.operation = std::make_unique<Operation>(*job_)});
}

std::shared_ptr<Buffer> Engine::block_at(const void* data) const {
  const std::less<const void*> before;
  for (const auto& candidate : blocks_) {
    auto block = candidate.lock();
    if (block && !before(data, block->data()) && before(data, block->data() + block->bytes())) {
      return block;
    }
  }
  return nullptr;
}

std::int64_t Engine::segment_bytes() const {
  return segment_bytes_or(one_host_ ? segment_within_host : segment_between_hosts);
}

std::int64_t Engine::segment_bytes_or(std::int64_t fallback) const {
  return options_.segment_bytes > 0 ? round_up(options_.segment_bytes, largest_element) : fallback;
}

void Engine::post_waiting(bool waiting) {
  status_.waiting = waiting;
  job_->board().post(status_);
}

}  // namespace lockstep::collectives
