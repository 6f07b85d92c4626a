// A rank's tensors travel as one array, since a slow link may have a long latency too.
#include "step/rank_states.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include <lockstep/core/buffer.hpp>

#include "collectives/gather.hpp"

namespace lockstep {
namespace {

std::vector<std::uint8_t> join_bytes(const TensorMap& tensors) {
  std::size_t size = 0;
  for (const auto& [name, tensor] : tensors) size += tensor.bytes().size();
  std::vector<std::uint8_t> joined(size);
  std::byte* next = std::as_writable_bytes(std::span(joined)).data();
  for (const auto& [name, tensor] : tensors) next = std::ranges::copy(tensor.bytes(), next).out;
  return joined;
}

void split_bytes(std::span<const std::uint8_t> joined, TensorMap& tensors) {
  for (auto& [name, tensor] : tensors) {
    std::ranges::copy(std::as_bytes(joined.first(tensor.bytes().size())), tensor.bytes().begin());
    joined = joined.subspan(tensor.bytes().size());
  }
}

/// All-reduces the tensors that have elements of type T, after `prepare` has mapped each element.
template <class T, class Prepare>
void all_reduce_tensors(Communicator& communicator, TensorMap& tensors, Reduction reduction,
                        Prepare prepare) {
  std::vector<std::span<T>> parts;
  std::size_t size = 0;
  for (auto& [name, tensor] : tensors) {
    if (tensor.dtype() != dtype_of<T>()) continue;
    size += parts.emplace_back(tensor.template values<T>()).size();
  }
  std::vector<T> joined(size);
  T* next = joined.data();
  for (const std::span<T> part : parts) next = std::ranges::transform(part, next, prepare).out;
  communicator.all_reduce(joined, reduction);
  next = joined.data();
  for (const std::span<T> part : parts) {
    next = std::ranges::copy_n(next, std::ssize(part), part.begin()).in;
  }
}

}  // namespace

void add_share(Tensor& sum, const Tensor& term, float share) {
  if (sum.dtype() == DType::i64) {
    const std::span counts = sum.values<std::int64_t>();
    std::ranges::transform(counts, term.values<std::int64_t>(), counts.begin(), std::ranges::max);
    return;
  }
  const std::span sums = sum.values<float>();
  std::ranges::transform(sums, term.values<float>(), sums.begin(),
                         [=](float so_far, float value) { return so_far + share * value; });
}

void average_over_ranks(Communicator& communicator, TensorMap& tensors, float share) {
  all_reduce_tensors<float>(communicator, tensors, Reduction::sum,
                            [=](float value) { return share * value; });
  all_reduce_tensors<std::int64_t>(communicator, tensors, Reduction::max, std::identity());
}

void gather_from_ranks(Communicator& communicator, const TensorMap& own,
                       const std::function<void(int, TensorMap)>& take) {
  const std::vector joined = join_bytes(own);
  // Only the pages of a rank's own subtree are ever touched.
  const Buffer all = Buffer::host(joined.size() * communicator.size());
  const auto bytes_of = [&](int rank) {
    return std::span(all.as<std::uint8_t>() + rank * joined.size(), joined.size());
  };
  std::ranges::copy(joined, bytes_of(communicator.rank()).begin());
  collectives::gather(communicator, std::span(all.as<std::uint8_t>(), all.bytes()),
                      std::vector<std::int64_t>(communicator.size(), std::ssize(joined)));
  for (int rank = 0; communicator.rank() == 0 && rank < communicator.size(); ++rank) {
    TensorMap theirs = own;
    split_bytes(bytes_of(rank), theirs);
    take(rank, std::move(theirs));
  }
}

void scatter_to_ranks(Communicator& communicator, TensorMap& own,
                      const std::function<const Tensor&(int, const std::string&)>& find) {
  // Rank 0 passes the others' tensors through its own, and so takes its turn last.
  for (int rank = communicator.size() - 1; rank >= 0; --rank) {
    if (communicator.rank() == 0) {
      for (auto& [name, tensor] : own) tensor = find(rank, name);
    }
    if (rank == 0) return;
    std::vector joined = join_bytes(own);
    communicator.broadcast(joined);
    if (communicator.rank() == rank) split_bytes(joined, own);
  }
}

}  // namespace lockstep
