// The public `Communicator`. It turns each call into a `Call` for the engine.
#include <exception>
#include <utility>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/engine.hpp"
#include "collectives/gather.hpp"
#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep {

using collectives::Kind;

namespace {

/// Runs an all-gather or a gather in which rank r has `counts[r]` elements.
void run_uneven(Communicator& communicator, Kind kind, Elements elements,
                std::span<const std::int64_t> counts) {
  if (std::ssize(counts) != communicator.size()) {
    fail("all_gather needs a count for each of {}, and was given {}.",
         plural(communicator.size(), "rank"), counts.size());
  }
  std::vector<std::int64_t> bounds{0};
  for (const std::int64_t count : counts) {
    if (count < 0 || count > elements.count - bounds.back()) break;
    bounds.push_back(bounds.back() + count);
  }
  if (bounds.size() <= counts.size() || bounds.back() != elements.count) {
    fail("all_gather needs counts of at least 0 that add up to its {}.",
         plural(elements.count, "element"));
  }
  const auto checksum = static_cast<std::uint32_t>(hash_bytes(std::as_bytes(counts)));
  Communicator::Impl::of(communicator)
      .run({.shares_checksum = checksum | 1U, .kind = kind}, elements, bounds);
}

std::vector<std::string> collect_texts(Communicator& communicator, Kind kind,
                                       std::string_view text) {
  const auto self = static_cast<std::size_t>(communicator.rank());
  std::vector<std::int64_t> lengths(communicator.hosts().size());
  lengths[self] = std::ssize(text);
  communicator.all_gather(lengths);

  std::string joined;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    i == self ? joined.append(text) : joined.append(static_cast<std::size_t>(lengths[i]), '\0');
  }
  run_uneven(communicator, kind, joined, lengths);
  if (kind == Kind::gather && self != 0) return {};

  std::vector<std::string> texts;
  for (std::size_t begin = 0; const std::int64_t length : lengths) {
    texts.push_back(joined.substr(begin, static_cast<std::size_t>(length)));
    begin += texts.back().size();
  }
  return texts;
}

}  // namespace

void collectives::gather(Communicator& communicator, Elements elements,
                         std::span<const std::int64_t> counts) {
  run_uneven(communicator, Kind::gather, elements, counts);
}

std::vector<std::string> collectives::gather_text(Communicator& communicator,
                                                  std::string_view text) {
  return collect_texts(communicator, Kind::gather, text);
}

Communicator::Communicator(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Communicator::Communicator(Communicator&&) noexcept = default;
Communicator& Communicator::operator=(Communicator&&) noexcept = default;
Communicator::~Communicator() = default;

void Communicator::finalize() {
  impl_->finalize();
}

void Communicator::abort(ExitCode code, std::string_view message) {
  impl_->job().abort({collectives::Cause::error, code, std::string(message)});
  std::terminate();  // Compilers ignore [[noreturn]] on a virtual call.
}

void Communicator::configure(const CommunicatorOptions& options) {
  impl_->configure(options);
}

const CommunicatorOptions& Communicator::options() const {
  return impl_->options();
}

void Communicator::set_step(std::int64_t step) {
  impl_->set_step(step);
}

void Communicator::keep_alive() {
  impl_->keep_alive();
}

std::chrono::nanoseconds Communicator::time_waited() const {
  return impl_->time_waited();
}

int Communicator::rank() const {
  return impl_->job().rank();
}

int Communicator::size() const {
  return static_cast<int>(hosts().size());
}

const std::vector<std::string>& Communicator::hosts() const {
  return impl_->job().hosts();
}

std::string Communicator::description() const {
  return impl_->description();
}

std::vector<std::string> Communicator::take_notices() {
  return impl_->take_notices();
}

Buffer Communicator::allocate(std::size_t bytes) {
  return impl_->allocate(bytes);
}

void Communicator::all_reduce(Elements elements, Reduction reduction, Compression compression) {
  impl_->run({.kind = Kind::all_reduce, .reduction = reduction, .compression = compression},
             elements);
}

Range Communicator::reduce_scatter(Elements elements, Reduction reduction,
                                   Compression compression) {
  impl_->run({.kind = Kind::reduce_scatter, .reduction = reduction, .compression = compression},
             elements);
  return share_of(elements.count, rank(), size());
}

void Communicator::all_gather(Elements elements) {
  impl_->run({.kind = Kind::all_gather}, elements);
}

void Communicator::all_gather(Elements elements, std::span<const std::int64_t> counts) {
  run_uneven(*this, Kind::all_gather, elements, counts);
}

std::vector<std::string> Communicator::all_gather_text(std::string_view text) {
  return collect_texts(*this, Kind::all_gather, text);
}

void Communicator::broadcast(Elements elements, int root) {
  impl_->run({.root = root, .kind = Kind::broadcast}, elements);
}

std::string Communicator::broadcast_text(std::string_view text, int root) {
  std::size_t length = text.size();
  broadcast(std::span(&length, 1), root);
  std::string result = rank() == root ? std::string(text) : std::string(length, '\0');
  broadcast(result, root);
  return result;
}

void Communicator::barrier() {
  impl_->run({.kind = Kind::barrier}, {nullptr, 0, DType::u8});
}

Request Communicator::start_all_reduce(Elements elements, Reduction reduction,
                                       Compression compression) {
  return impl_->start(
      {.kind = Kind::all_reduce, .reduction = reduction, .compression = compression}, elements);
}

Request Communicator::start_reduce_scatter(Elements elements, Reduction reduction,
                                           Compression compression) {
  return impl_->start(
      {.kind = Kind::reduce_scatter, .reduction = reduction, .compression = compression}, elements);
}

Request Communicator::start_all_gather(Elements elements) {
  return impl_->start({.kind = Kind::all_gather}, elements);
}

void Communicator::progress() {
  impl_->progress();
}

bool Communicator::test(Request request) {
  return impl_->test(request);
}

void Communicator::wait(Request request) {
  impl_->wait(request);
}

}  // namespace lockstep
