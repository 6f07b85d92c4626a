// Batch number `step` lives in slot `step % slots`, and is cut into a piece per thread. Pieces are
// claimed in order, so all threads work on the batch that is needed first.
//
//   released_      taken_                   claimed_      released_ + slots
//       | the caller's | read, or being read    | free          |
//
// A rank often has one core, where every wake-up interrupts training. So threads are woken only
// when more than half of the read-ahead is used up, and a caller that finds a piece of its batch
// unclaimed reads it rather than wait.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <lockstep/data/loader.hpp>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

using Lock = std::unique_lock<std::mutex>;

/// The memory of one batch, and how far reading it has come.
struct Slot {
  /// One per field.
  std::vector<Buffer> buffers;
  std::vector<std::int64_t> ids;
  /// This rank's, in the epoch's order.
  Range places;
  Batch batch;
  int pieces_done = 0;
  /// One per piece, so that the first bad example is reported whichever thread is quicker.
  std::vector<std::exception_ptr> errors;
};

void check(const Dataset& dataset, const Sampler& sampler, const LoaderOptions& options) {
  if (!dataset) fail("a loader needs a data set");
  if (sampler.examples() > dataset->size()) {
    fail("the sampler counts {} examples, but {} has {}", sampler.examples(), dataset->name(),
         dataset->size());
  }
  if (options.rank < 0 || options.rank >= options.ranks) {
    fail("a loader cannot be rank {} of {}", options.rank, options.ranks);
  }
  if (options.threads < 0 || options.prefetch < 0 || options.steps < 0 || options.position < 0) {
    reject("a loader's threads, prefetch, steps and position cannot be negative");
  }
}

}  // namespace

class Loader::Impl {
 public:
  Impl(Dataset dataset, const Sampler& sampler, const LoaderOptions& options)
      : dataset_(std::move(dataset)),
        sampler_(sampler),
        options_(options),
        pieces_(std::max(options.threads, 1)),
        position_(options.position),
        destinations_(dataset_->fields().size()) {
    for (const Field& field : dataset_->fields()) strides_.push_back(field.bytes());
    const int ahead = options.threads == 0 ? 0 : options.prefetch;
    for (int i = 0; i <= ahead; ++i) slots_.push_back(make_slot());
  }

  ~Impl() {
    {
      const Lock lock(mutex_);
      stopping_ = true;
    }
    slot_freed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  /// Not in the constructor, so that the destructor runs if a thread fails to start.
  void start() {
    for (int i = 0; i < options_.threads; ++i) {
      threads_.emplace_back([this, to = destinations_]() mutable { work(to); });
    }
  }

  const Batch* next() {
    if (taken_ == options_.steps) return nullptr;
    const std::int64_t step = taken_++;
    Slot& slot = slots_[step % slots_.size()];

    Lock lock(mutex_);
    released_ = step;
    if (can_claim() && 2 * (claimed_ - step) <= std::ssize(slots_)) {
      // A thread woken under the lock would only go back to sleep on it.
      lock.unlock();
      slot_freed_.notify_all();
      lock.lock();
    }
    while (claimed_ == step) read_piece(lock, destinations_);
    batch_done_.wait(lock, [&] { return slot.pieces_done == pieces_; });
    lock.unlock();

    for (const std::exception_ptr& error : slot.errors) {
      if (error) std::rethrow_exception(error);
    }
    return &slot.batch;
  }

 private:
  Slot make_slot() const {
    const std::int64_t largest = std::min(sampler_.options().batch_size, sampler_.examples());
    // Rank 0 has the largest share. Sizing by it leaves no rank with empty buffers.
    const std::int64_t capacity = share_of(largest, 0, options_.ranks).size();
    Slot slot;
    for (const Field& field : dataset_->fields()) {
      TensorView view{field.dtype, field.shape.prepend(capacity)};
      view.data = slot.buffers.emplace_back(options_.allocate(view.bytes())).data();
      slot.batch.fields.push_back(view);
    }
    slot.ids.resize(capacity);
    slot.errors.resize(pieces_);
    return slot;
  }

  bool can_claim() const {
    return claimed_ < options_.steps && claimed_ < released_ + std::ssize(slots_);
  }

  void work(std::span<void*> to) {
    Lock lock(mutex_);
    while (true) {
      slot_freed_.wait(lock, [this] { return stopping_ || can_claim(); });
      if (stopping_) return;
      read_piece(lock, to);
    }
  }

  /// Claims the next piece, and reads it with the lock released.
  void read_piece(Lock& lock, std::span<void*> to) {
    Slot& slot = slots_[claimed_ % slots_.size()];
    const int piece = next_piece_;
    if (piece == 0) begin_batch(slot);
    next_piece_ = (piece + 1) % pieces_;
    if (next_piece_ == 0) ++claimed_;

    lock.unlock();
    slot.errors[piece] = nullptr;
    try {
      read_rows(slot, share_of(slot.places.size(), piece, pieces_), to);
    } catch (...) {
      slot.errors[piece] = std::current_exception();
    }
    lock.lock();
    if (++slot.pieces_done == pieces_) batch_done_.notify_one();
  }

  void begin_batch(Slot& slot) {
    const GlobalBatch global = sampler_.batch_at(position_);
    position_ = global.next;
    const Range share = share_of(global.places.size(), options_.rank, options_.ranks);
    slot.places = {global.places.begin + share.begin, global.places.begin + share.end};
    slot.pieces_done = 0;
    slot.batch.epoch = global.epoch;
    slot.batch.ids = std::span(slot.ids).first(share.size());
    for (TensorView& field : slot.batch.fields) field.shape = field.shape.with(0, share.size());
  }

  void read_rows(Slot& slot, Range rows, std::span<void*> to) const {
    const std::int64_t epoch = slot.batch.epoch;
    for (std::int64_t row = rows.begin; row < rows.end && !stopping_; ++row) {
      slot.ids[row] = sampler_.example_at(epoch, slot.places.begin + row);
      for (std::size_t i = 0; i < to.size(); ++i)
        to[i] = slot.buffers[i].data() + row * strides_[i];
      dataset_->read({slot.ids[row], epoch, sampler_.options().seed}, to);
    }
  }

  const Dataset dataset_;
  const Sampler sampler_;
  const LoaderOptions options_;
  const int pieces_;
  /// Bytes per example, by field.
  std::vector<std::size_t> strides_;
  std::vector<Slot> slots_;

  std::mutex mutex_;
  std::condition_variable slot_freed_;
  std::condition_variable batch_done_;
  /// Batches that the caller is done with.
  std::int64_t released_ = 0;
  /// Batches whose every piece is claimed.
  std::int64_t claimed_ = 0;
  int next_piece_ = 0;
  /// The sampler's, for the first batch not yet begun.
  std::int64_t position_;
  std::atomic<bool> stopping_ = false;

  // Only the caller's thread uses these.
  std::int64_t taken_ = 0;
  std::vector<void*> destinations_;
  std::vector<std::thread> threads_;
};

Loader::Loader(Dataset dataset, const Sampler& sampler, const LoaderOptions& options) {
  check(dataset, sampler, options);
  impl_ = std::make_unique<Impl>(std::move(dataset), sampler, options);
  impl_->start();
}

Loader::~Loader() = default;

const Batch* Loader::next() {
  return impl_->next();
}

}  // namespace lockstep::data
