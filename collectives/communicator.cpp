#include <algorithm>
#include <exception>
#include <utility>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/engine.hpp"

namespace lockstep {

using collectives::Kind;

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

void Communicator::set_step(std::int64_t step) {
  impl_->set_step(step);
}

void Communicator::keep_alive() {
  impl_->progress();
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
  return "ring over " + std::string(impl_->job().transport().name());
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
  auto* share = static_cast<std::byte*>(elements.data);
  for (int root = 0; const std::int64_t count : counts) {
    broadcast({share, count, elements.dtype}, root++);
    share += static_cast<std::size_t>(count) * size_of(elements.dtype);
  }
}

std::vector<std::string> Communicator::all_gather_text(std::string_view text) {
  const auto ranks = static_cast<std::size_t>(size());
  const auto self = static_cast<std::size_t>(rank());
  std::vector<std::size_t> lengths(ranks);
  lengths[self] = text.size();
  all_gather(lengths);

  const std::size_t longest = std::ranges::max(lengths);
  std::string padded(ranks * longest, '\0');
  padded.replace(self * longest, text.size(), text);
  all_gather(padded);

  std::vector<std::string> texts(ranks);
  for (std::size_t i = 0; i < ranks; ++i) texts[i] = padded.substr(i * longest, lengths[i]);
  return texts;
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
