#include "collectives/pending_collective.hpp"

#include <algorithm>
#include <utility>

#include "collectives/reduce.hpp"

namespace lockstep::collectives {
namespace {

void copy_or_convert(const void* from, DType from_type, Elements to) {
  if (from_type != to.dtype) return convert(from, from_type, to.data, to.dtype, to.count);
  std::copy_n(static_cast<const std::byte*>(from),
              static_cast<std::size_t>(to.count) * size_of(to.dtype),
              static_cast<std::byte*>(to.data));
}

}  // namespace

PendingCollective::PendingCollective(Job& job, CollectiveContext& context)
    : job_(job),
      context_(context),
      rendezvous_(job),
      in_window_(rendezvous_, context.topology),
      runner_(job),
      native_(job.make_native_all_reduce()) {}

void PendingCollective::start(Arguments arguments) {
  arguments_ = std::move(arguments);
  const Topology& topology = context_.topology;
  if (topology.ranks() > 1) {
    method_ = choose_method(call(), job_.rank(), topology, native_ != nullptr, arguments_.bounds);
    choose_memory();
    if (method_.algorithm == Algorithm::native) native_turn_ = context_.native_calls++;
    const bool fits_inline = context_.window && method_.has_levels() && topology.hosts() == 1 &&
                             WindowCollective::fits_inline(bytes(), topology.ranks());
    access_ = fits_inline ? Access::inlined : Access::none;
    enter(Stage::rendezvous);
  }
  in_use_ = true;
}

/// An exception may free the elements of a started collective while messages are in flight. So a
/// block from `allocate` is kept alive, and any other memory is copied first.
void PendingCollective::choose_memory() {
  dtype_ = working_type(call().dtype, call().reduction);
  data_ = static_cast<std::byte*>(arguments_.data);
  if (dtype_ == call().dtype && (arguments_.blocking || arguments_.block)) return;
  if (copy_.bytes() < bytes()) copy_ = Buffer::host(bytes());
  data_ = copy_.data();
  copy_or_convert(arguments_.data, call().dtype, {data_, call().count, dtype_});
}

bool PendingCollective::advance() {
  bool moved = false;
  while (!finished() && work(moved)) {
    moved = true;
    enter(static_cast<Stage>(static_cast<int>(stage_) + 1));
  }
  return moved;
}

void PendingCollective::deliver() {
  const int ranks = context_.topology.ranks();
  if (ranks > 1 && method_.algorithm != Algorithm::barrier) {
    const Range range = call().kind == Kind::reduce_scatter
                            ? share_of(call().count, job_.rank(), ranks)
                            : Range{0, call().count};
    const Elements result = part_of({data_, call().count, dtype_}, range);
    if (call().reduction == Reduction::mean) divide(result, ranks);
    const Elements given{arguments_.data, call().count, call().dtype};
    if (data_ != given.data) copy_or_convert(result.data, dtype_, part_of(given, range));
  }
  arguments_.block.reset();
  in_use_ = false;
}

/// Goes to the first stage from `stage` on that this collective needs.
void PendingCollective::enter(Stage stage) {
  while (!begin(stage)) stage = static_cast<Stage>(static_cast<int>(stage) + 1);
  stage_ = stage;
}

/// Begins a stage, or says that it is not needed.
bool PendingCollective::begin(Stage stage) {
  const bool one_host = context_.topology.hosts() == 1;
  switch (stage) {
    case Stage::rendezvous: {
      if (!context_.window) return false;
      Location location{.blocking = arguments_.blocking};
      if (arguments_.block && data_ == arguments_.data) {
        location.block = arguments_.block->number;
        location.offset = static_cast<std::size_t>(data_ - arguments_.block->memory.data());
      }
      rendezvous_.open(*context_.window, arguments_.info, location,
                       {data_, access_ == Access::inlined ? bytes() : 0});
      return true;
    }
    case Stage::local_reduce:
      if (context_.window && method_.has_levels() && access_ == Access::none) {
        access_ = WindowCollective::choose_access(rendezvous_, method_.problem);
      }
      // On a single host, this stage does the all-gather too.
      return begin_in_window(
          {method_.halves.reduce_scatter, method_.halves.all_gather && one_host});
    case Stage::messages: {
      const bool only_meets =
          method_.algorithm == Algorithm::barrier || method_.algorithm == Algorithm::native;
      if (one_host && context_.window && (only_meets || access_ != Access::none)) return false;
      write_schedule(method_, context_.topology, access_ != Access::none, runner_.schedule());
      runner_.start(arguments_.info, data_);
      return true;
    }
    case Stage::native:
      return method_.algorithm == Algorithm::native;
    case Stage::local_gather:
      return begin_in_window({false, method_.halves.all_gather && !one_host});
    case Stage::exit_barrier:
      return context_.window.has_value();
    case Stage::finished:
      if (context_.window) rendezvous_.close();
      if (!arguments_.blocking) finished_at_ = std::chrono::steady_clock::now();
      break;
  }
  return true;
}

bool PendingCollective::begin_in_window(Halves halves) {
  if (access_ == Access::none || !(halves.reduce_scatter || halves.all_gather)) return false;
  in_window_.start(
      {access_, halves, method_.problem, data_, dtype_, call().reduction, call().segment_bytes});
  return true;
}

/// Works on the stage, and says whether it has ended.
bool PendingCollective::work(bool& moved) {
  switch (stage_) {
    case Stage::rendezvous:
      return rendezvous_.all_arrived();
    case Stage::local_reduce:
    case Stage::local_gather:
      moved |= in_window_.advance();
      return in_window_.finished();
    case Stage::messages:
      moved |= runner_.advance();
      return runner_.finished();
    case Stage::native:
      return run_native();
    case Stage::exit_barrier:
      return rendezvous_.barrier_passed();
    case Stage::finished:
      break;
  }
  return false;
}

/// Barriers may end in any order, but native all-reduces must start in the order of the calls.
bool PendingCollective::run_native() {
  if (context_.native_starts < native_turn_) return false;
  if (context_.native_starts == native_turn_) {
    native_->start({data_, call().count, dtype_});
    ++context_.native_starts;
  }
  return native_->done();
}

}  // namespace lockstep::collectives
