#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/buffer.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/range.hpp>

namespace lockstep {

/// How the ranks' elements combine. A mean of integers is rounded towards zero.
enum class Reduction : std::uint8_t { sum, mean, min, max };

/// Which algorithm reduces.
enum class Collective : std::uint8_t {
  /// NCCL if each rank has its own GPU, and otherwise what suits the size and the hosts.
  automatic,
  /// Lockstep's ring, over NCCL where `automatic` would take NCCL, and else over MPI.
  ring,
  /// In the memory that the ranks of a host share, with a ring between hosts.
  shared,
  /// MPI's own all-reduce in the host's memory, and the ring over MPI between GPUs.
  mpi,
  /// NCCL's all-reduce, which needs GPUs.
  nccl,
};

/// How f32 elements travel in a sum or a mean.
enum class Compression : std::uint8_t {
  none,
  /// Rounded to bf16 in messages, and added in f32. In shared memory nothing travels or is rounded.
  bf16,
};

/// What advances the collectives that a rank has started. It changes no result.
enum class Progress : std::uint8_t {
  /// A `Strategy` uses a thread if the rank has a core to spare. In all other cases it is polling.
  automatic,
  /// Calls on the communicator, such as `progress`.
  polling,
  /// A thread, which sleeps while no collective is under way.
  thread,
};

/// A communicator's settings. All except `progress` must be the same on all ranks.
struct CommunicatorOptions {
  Collective collective = Collective::automatic;
  /// The longest that a rank waits for the others before the job ends.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// The most bytes in one message, or 0 for a size that suits the hosts. It changes no result.
  std::int64_t segment_bytes = 0;
  Progress progress = Progress::automatic;
  /// A rank whose heartbeats stop for this long counts as lost, and the job ends. Slow work does
  /// not hold them up. An adopted communicator has no heartbeats.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(15);
};

/// Borrows host memory that a collective reads and writes in place.
struct Elements {
  void* data = nullptr;
  std::int64_t count = 0;
  DType dtype = DType::f32;

  Elements(void* first, std::int64_t size, DType type) : data(first), count(size), dtype(type) {}
  /// From a span, vector or array of numbers.
  template <class Container>
  Elements(Container&& values)  // NOLINT(*-explicit-*, *-forwarding-reference-overload)
      requires requires {
    std::span(values);
  } : Elements(std::span(values).data(), std::ssize(std::span(values)),
               dtype_of<typename decltype(std::span(values))::value_type>()) {
  }
};

/// A handle on a non-blocking collective, as MPI_Request is.
struct Request {
  std::uint64_t sequence = 0;
};

/// One rank's handle on a group of ranks. All ranks make the same calls in the same order, and get
/// the same bits. No call waits without a deadline.
class LOCKSTEP_API Communicator {
 public:
  class Impl;
  explicit Communicator(std::unique_ptr<Impl> impl);
  Communicator(Communicator&&) noexcept;
  Communicator& operator=(Communicator&&) noexcept;
  ~Communicator();

  /// Starts MPI and joins the ranks that mpirun or srun launched; alone, it is the only rank.
  static Communicator world();
  /// Ends a job that went well. All ranks call it last.
  void finalize();
  /// Ends the job on all ranks. However many ranks call it, one message is printed, after the
  /// program's name and with later lines indented. Ranks that are threads throw it instead.
  [[noreturn]] void abort(ExitCode code, std::string_view message);

  void configure(const CommunicatorOptions& options);
  /// This rank alone: what `configure` was last given.
  const CommunicatorOptions& options() const;
  /// Tells the watchdog which training step this rank is in, for its messages.
  void set_step(std::int64_t step);
  /// Sends a heartbeat during long work of this rank's own, such as indexing or saving. It restarts
  /// the timeout of the ranks that wait for this one, and is cheap enough to call for every item.
  void keep_alive();

  /// How long this rank has spent in waits for collectives so far.
  std::chrono::nanoseconds time_waited() const;

  int rank() const;
  int size() const;
  /// The host name of every rank.
  const std::vector<std::string>& hosts() const;
  /// The algorithm and the transport, such as "ring over MPI".
  std::string description() const;
  /// Returns the warnings that have not been taken yet, such as that shared memory is too small.
  /// All ranks have the same.
  std::vector<std::string> take_notices();

  /// Returns zeroed memory on which collectives are fastest, since the ranks of a host share it. It
  /// is a collective: all ranks call it with the same size. They may free it at any time.
  Buffer allocate(std::size_t bytes);

  /// Leaves the reduction over all ranks on every rank.
  void all_reduce(Elements elements, Reduction reduction = Reduction::sum,
                  Compression compression = Compression::none);
  /// Leaves the reduction in this rank's `share_of` the elements, which it returns; the rest is
  /// left undefined.
  Range reduce_scatter(Elements elements, Reduction reduction = Reduction::sum,
                       Compression compression = Compression::none);
  /// Copies each rank's `share_of` the elements to all ranks.
  void all_gather(Elements elements);
  /// All-gathers uneven shares: rank r has `counts[r]` elements, after those of the lower ranks.
  void all_gather(Elements elements, std::span<const std::int64_t> counts);
  /// Every rank's text, by rank.
  std::vector<std::string> all_gather_text(std::string_view text);
  void broadcast(Elements elements, int root = 0);
  /// Returns the root's text on every rank.
  std::string broadcast_text(std::string_view text, int root = 0);
  void barrier();

  /// Starts an all-reduce. Nothing may touch the elements until `wait` returns. Other collectives
  /// may start and finish meanwhile. Elements that are not from `allocate` cost a copy each way.
  Request start_all_reduce(Elements elements, Reduction reduction = Reduction::sum,
                           Compression compression = Compression::none);
  /// Starts a reduce-scatter, on the same terms.
  Request start_reduce_scatter(Elements elements, Reduction reduction = Reduction::sum,
                               Compression compression = Compression::none);
  /// Starts an all-gather, on the same terms.
  Request start_all_gather(Elements elements);
  /// Advances the started collectives without waiting. It costs next to nothing if there are none.
  void progress();
  /// Advances them, and says whether `wait` would return at once.
  bool test(Request request);
  /// Returns once the collective has ended. Every request needs a wait; a second does nothing.
  void wait(Request request);

 private:
  std::unique_ptr<Impl> impl_;
};

/// Runs `body` on `ranks` threads of this process, each as one rank. If one throws, the others'
/// collectives throw too, and the first exception is rethrown here. It calls `finalize`.
LOCKSTEP_API void run_on_threads(int ranks, const std::function<void(Communicator&)>& body);

}  // namespace lockstep
