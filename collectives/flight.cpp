#include "collectives/flight.hpp"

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

Elements part_of(void* data, DType dtype, Range range) {
  return {static_cast<std::byte*>(data) + static_cast<std::size_t>(range.begin) * size_of(dtype),
          range.size(), dtype};
}

}  // namespace

Flight::Flight(Job& job, Venue& venue)
    : job_(job),
      venue_(venue),
      meeting_(job),
      sweep_(meeting_, venue.topology),
      operation_(job),
      library_(job.make_library_sum()) {}

void Flight::start(Order order) {
  order_ = std::move(order);
  const Topology& topology = venue_.topology;
  if (topology.ranks() > 1) {
    method_ = choose_method(call(), job_.rank(), topology, library_ != nullptr, order_.bounds);
    choose_memory();
    if (method_.algorithm == Algorithm::library) library_turn_ = venue_.library_calls++;
    const bool encloses = venue_.window && method_.has_levels() && topology.hosts() == 1 &&
                          Sweep::encloses(bytes(), topology.ranks());
    access_ = encloses ? Access::enclosed : Access::none;
    enter(Stage::meeting);
  }
  taken_ = true;
}

/// An exception may destroy the elements of a started collective while messages are in flight. So a
/// block is kept alive, and any other memory is worked on in a copy.
void Flight::choose_memory() {
  dtype_ = working_type(call().dtype, call().reduction);
  data_ = static_cast<std::byte*>(order_.data);
  if (dtype_ == call().dtype && (order_.blocking || order_.block)) return;
  if (copy_.bytes() < bytes()) copy_ = Buffer::host(bytes());
  data_ = copy_.data();
  copy_or_convert(order_.data, call().dtype, {data_, call().count, dtype_});
}

bool Flight::advance() {
  bool moved = false;
  while (!finished() && work(moved)) {
    moved = true;
    enter(static_cast<Stage>(static_cast<int>(stage_) + 1));
  }
  return moved;
}

void Flight::land() {
  const int ranks = venue_.topology.ranks();
  if (ranks > 1 && method_.algorithm != Algorithm::barrier) {
    const Range range = call().kind == Kind::reduce_scatter
                            ? share_of(call().count, job_.rank(), ranks)
                            : Range{0, call().count};
    const Elements result = part_of(data_, dtype_, range);
    if (call().reduction == Reduction::mean) divide(result, ranks);
    if (data_ != order_.data)
      copy_or_convert(result.data, dtype_, part_of(order_.data, call().dtype, range));
  }
  order_.block.reset();
  taken_ = false;
}

/// Goes to the first stage from `stage` on that this collective needs.
void Flight::enter(Stage stage) {
  while (!begin(stage)) stage = static_cast<Stage>(static_cast<int>(stage) + 1);
  stage_ = stage;
}

/// Begins a stage, or says that it is not needed.
bool Flight::begin(Stage stage) {
  const bool one_host = venue_.topology.hosts() == 1;
  switch (stage) {
    case Stage::meeting: {
      if (!venue_.window) return false;
      Whereabouts whereabouts{.blocking = order_.blocking};
      if (order_.block && data_ == order_.data) {
        whereabouts.block = order_.block->number;
        whereabouts.offset = static_cast<std::size_t>(data_ - order_.block->memory.data());
      }
      meeting_.open(*venue_.window, order_.header, whereabouts,
                    {data_, access_ == Access::enclosed ? bytes() : 0});
      return true;
    }
    case Stage::summing:
      if (venue_.window && method_.has_levels() && access_ == Access::none) {
        access_ = Sweep::choose_access(meeting_, method_.problem);
      }
      // With no other host to wait for, one sweep does both halves.
      return begin_sweep({method_.halves.sums, method_.halves.spreads && one_host});
    case Stage::messages: {
      const bool only_meets =
          method_.algorithm == Algorithm::barrier || method_.algorithm == Algorithm::library;
      if (one_host && venue_.window && (only_meets || access_ != Access::none)) return false;
      write_schedule(method_, venue_.topology, access_ != Access::none, operation_.schedule());
      operation_.start(order_.header, data_);
      return true;
    }
    case Stage::library:
      return method_.algorithm == Algorithm::library;
    case Stage::spreading:
      return begin_sweep({false, method_.halves.spreads && !one_host});
    case Stage::parting:
      return venue_.window.has_value();
    case Stage::finished:
      if (venue_.window) meeting_.close();
      if (!order_.blocking) finished_at_ = std::chrono::steady_clock::now();
      break;
  }
  return true;
}

bool Flight::begin_sweep(Halves halves) {
  if (access_ == Access::none || !(halves.sums || halves.spreads)) return false;
  sweep_.start(
      {access_, halves, method_.problem, data_, dtype_, call().reduction, call().segment_bytes});
  return true;
}

/// Works on the stage, and says whether it has ended.
bool Flight::work(bool& moved) {
  switch (stage_) {
    case Stage::meeting:
      return meeting_.all_came();
    case Stage::summing:
    case Stage::spreading:
      moved |= sweep_.advance();
      return sweep_.finished();
    case Stage::messages:
      moved |= operation_.advance();
      return operation_.finished();
    case Stage::library:
      return sum_in_library();
    case Stage::parting:
      return meeting_.in_step();
    case Stage::finished:
      break;
  }
  return false;
}

/// Barriers may end in any order, but the library's sums must begin in that of the calls.
bool Flight::sum_in_library() {
  if (venue_.library_starts < library_turn_) return false;
  if (venue_.library_starts == library_turn_) {
    library_->start({data_, call().count, dtype_});
    ++venue_.library_starts;
  }
  return library_->done();
}

}  // namespace lockstep::collectives
