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
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <lockstep/data/loader.hpp>

#include "core/fail.hpp"
#include "data/sampling/lookahead.hpp"

namespace lockstep::data {
namespace {

using Lock = std::unique_lock<std::mutex>;

void check_loader(const Dataset& dataset, const Sampler& sampler, const LoaderOptions& options) {
  if (sampler.examples() > dataset->size()) {
    fail("the sampler counts {} examples, but {} has {}", sampler.examples(), dataset->name(),
         dataset->size());
  }
  if (options.rank < 0 || options.rank >= sampler.options().ranks) {
    fail("a loader cannot be rank {} of {}. Give its sampler the rank count.", options.rank,
         sampler.options().ranks);
  }
  if (options.threads < 0 || options.prefetch < 0 || options.steps < 0) {
    reject("a loader's threads, prefetch and steps cannot be negative");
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
        position_(sampler.start()),
        reader_{std::vector<void*>(dataset_->fields().size())} {
    if (options.position != Position())
      position_ = sampler.position_from(options.position.numbers());
    if (dataset_->reading().announce) announcer_.emplace(*dataset_, sampler_, position_, options_);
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

  /// Starts the threads. The constructor does not, so that the destructor runs if one fails.
  void start() {
    for (int i = 0; i < options_.threads; ++i) {
      threads_.emplace_back([this, reader = reader_]() mutable { work(reader); });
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
    while (claimed_ == step) read_piece(lock, reader_);
    batch_done_.wait(lock, [&] { return slot.pieces_done == pieces_; });
    lock.unlock();

    for (const std::exception_ptr& error : slot.errors) {
      if (error) std::rethrow_exception(error);
    }
    if (options_.skip_bad) drop_bad_rows(slot);
    return &slot.batch;
  }

 private:
  /// The memory of one batch, and how far reading it has come.
  struct Slot {
    /// A buffer for each field.
    std::vector<Buffer> buffers;
    std::vector<std::int64_t> ids;
    /// By row, the error of a bad example.
    std::vector<std::optional<std::string>> faults;
    std::vector<Skipped> skipped;
    Batch batch;
    int pieces_done = 0;
    /// An error for each piece, so that the first is reported whichever thread is quicker.
    std::vector<std::exception_ptr> errors;
  };

  /// What one thread keeps between pieces.
  struct Reader {
    /// By field, where the example goes.
    std::vector<void*> to;
    /// The ids that the source was last told to expect.
    Range window;
  };

  Slot make_slot() const {
    const std::int64_t capacity = sampler_.largest_share();
    Slot slot;
    for (const Field& field : dataset_->fields()) {
      TensorView view{field.dtype, field.shape.prepend(capacity)};
      view.data = slot.buffers.emplace_back(options_.allocate(view.bytes())).data();
      slot.batch.fields.push_back(view);
    }
    slot.ids.reserve(capacity);
    if (options_.skip_bad) slot.faults.resize(capacity);
    slot.errors.resize(pieces_);
    return slot;
  }

  bool can_claim() const {
    return claimed_ < options_.steps && claimed_ < released_ + std::ssize(slots_);
  }

  void work(Reader& reader) {
    Lock lock(mutex_);
    while (true) {
      slot_freed_.wait(lock, [this] { return stopping_ || can_claim(); });
      if (stopping_) return;
      read_piece(lock, reader);
    }
  }

  /// Claims the next piece, and reads it with the lock released.
  void read_piece(Lock& lock, Reader& reader) {
    const std::int64_t step = claimed_;
    Slot& slot = slots_[step % slots_.size()];
    const int piece = next_piece_;
    if (piece == 0) begin_batch(slot);
    next_piece_ = (piece + 1) % pieces_;
    if (next_piece_ == 0) ++claimed_;

    lock.unlock();
    slot.errors[piece] = nullptr;
    try {
      if (announcer_) announcer_->begin(step);
      read_rows(slot, share_of(std::ssize(slot.ids), piece, pieces_), reader);
    } catch (...) {
      slot.errors[piece] = std::current_exception();
    }
    lock.lock();
    if (++slot.pieces_done == pieces_) batch_done_.notify_one();
  }

  void begin_batch(Slot& slot) {
    slot.batch.epoch = sampler_.advance(position_, options_.rank, slot.ids).epoch;
    slot.pieces_done = 0;
    set_batch_size(slot);
  }

  static void set_batch_size(Slot& slot) {
    slot.batch.ids = slot.ids;
    for (TensorView& field : slot.batch.fields)
      field.shape = field.shape.with(0, std::ssize(slot.ids));
  }

  std::byte* address(Slot& slot, std::size_t field, std::int64_t row) const {
    return slot.buffers[field].data() + row * strides_[field];
  }

  void read_rows(Slot& slot, Range rows, Reader& reader) const {
    for (std::int64_t row = rows.begin; row < rows.end && !stopping_; ++row) {
      const std::int64_t id = slot.ids[row];
      if (const Range window = sampler_.window_of(id); window != reader.window && !announcer_) {
        dataset_->will_read(window);
        reader.window = window;
      }
      for (std::size_t i = 0; i < reader.to.size(); ++i) reader.to[i] = address(slot, i, row);
      if (options_.skip_bad) slot.faults[row].reset();
      try {
        dataset_->read({id, slot.batch.epoch, sampler_.options().seed}, reader.to);
      } catch (const BadExample& bad) {
        if (!options_.skip_bad) throw;
        slot.faults[row] = bad.what();
      }
    }
  }

  /// Moves the good rows together, in their order, and lists the others.
  void drop_bad_rows(Slot& slot) const {
    slot.skipped.clear();
    std::int64_t kept = 0;
    for (std::int64_t row = 0; row < std::ssize(slot.ids); ++row) {
      if (slot.faults[row]) {
        slot.skipped.push_back({slot.ids[row], std::move(*slot.faults[row])});
        continue;
      }
      for (std::size_t i = 0; kept != row && i < strides_.size(); ++i) {
        std::copy_n(address(slot, i, row), strides_[i], address(slot, i, kept));
      }
      slot.ids[kept++] = slot.ids[row];
    }
    slot.ids.resize(kept);
    slot.batch.skipped = slot.skipped;
    set_batch_size(slot);
  }

  const Dataset dataset_;
  const Sampler sampler_;
  const LoaderOptions options_;
  const int pieces_;
  /// Bytes per example, by field.
  std::vector<std::size_t> strides_;
  std::vector<Slot> slots_;
  std::optional<Announcer> announcer_;

  std::mutex mutex_;
  std::condition_variable slot_freed_;
  std::condition_variable batch_done_;
  /// How many batches the caller is done with.
  std::int64_t released_ = 0;
  /// How many batches have every piece claimed.
  std::int64_t claimed_ = 0;
  int next_piece_ = 0;
  /// The sampler's position of the first batch that is not yet begun.
  Position position_;
  std::atomic<bool> stopping_ = false;

  // Only the caller's thread uses these.
  std::int64_t taken_ = 0;
  Reader reader_;
  std::vector<std::thread> threads_;
};

Loader::Loader(Dataset dataset, const Sampler& sampler, const LoaderOptions& options) {
  if (!dataset) fail("a loader needs a data set");
  const Reading asked = dataset->reading();
  LoaderOptions chosen = options;
  chosen.threads = asked.threads.value_or(options.threads);
  chosen.prefetch = asked.prefetch.value_or(options.prefetch);
  chosen.skip_bad = asked.skip_bad.value_or(options.skip_bad);
  check_loader(dataset, sampler, chosen);
  impl_ = std::make_unique<Impl>(std::move(dataset), sampler, chosen);
  impl_->start();
}

Loader::~Loader() = default;

const Batch* Loader::next() {
  return impl_->next();
}

}  // namespace lockstep::data
