// Threads as the ranks of several hosts, and what they leave in a cache.
#pragma once

#include <barrier>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/data/peers.hpp>

#include "support/catch.hpp"

namespace lockstep::test {

/// Runs a rank on each of the hosts. Returns the InputError's message, which all must share.
inline std::string run_ranks(const std::vector<std::string>& hosts,
                             const std::function<void(const data::Peers&)>& body) {
  std::barrier barrier(std::ssize(hosts));
  std::vector<std::string> board(hosts.size());
  std::vector<std::string> errors(hosts.size());
  const auto run = [&](int rank) {
    const auto all_gather = [&](std::string_view bytes) {
      board[rank] = bytes;
      barrier.arrive_and_wait();
      std::vector<std::string> all = board;
      barrier.arrive_and_wait();
      return all;
    };
    try {
      body({rank, hosts, all_gather});
    } catch (const InputError& error) {
      errors[rank] = error.what();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < std::ssize(hosts); ++rank) threads.emplace_back(run, rank);
  }
  CHECK(errors == std::vector<std::string>(hosts.size(), errors[0]));
  return errors[0];
}

/// The files of a cache, without its own records.
inline std::set<std::filesystem::path> copies_in(const std::filesystem::path& cache) {
  std::set<std::filesystem::path> copies;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(cache)) {
    const std::filesystem::path& path = entry.path();
    if (entry.is_regular_file() && path.extension() != ".source" && path.filename() != "lock") {
      copies.insert(path);
    }
  }
  return copies;
}

}  // namespace lockstep::test
