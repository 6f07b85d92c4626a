// What opening a data set does about the latency of object stores: one rank lists for all, loops
// over files fetch ahead, and what took a pass over the data is remembered. None of it does
// anything for files on a disk, so readers call it without asking where their files lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/files/file_set.hpp"
#include "data/sampling/lookahead.hpp"

namespace lockstep::data {

/// Returns the paths or the options with `io::without_secrets` applied.
Paths without_secrets(Paths paths);
OpenOptions without_secrets(OpenOptions options);

/// Rank 0 lists the URLs among the paths, and the others learn what it finds for as long as their
/// io::StoreScope lives. Errors are left to whoever opens the paths. All ranks call it together.
void share_listings(const Paths& paths, const Peers& peers);

/// How many files, or records, a loop announces before it reads them.
constexpr std::size_t files_ahead = 128;
constexpr std::size_t records_ahead = 1024;

/// Starts to fetch the first bytes of a file that will be read from its start.
void prefetch_start(const std::filesystem::path& path);
/// Starts to fetch what `sample_hash` reads.
void prefetch_sample(const std::filesystem::path& path);

/// Returns a hash of the files' versions if every rank reads these same ones from stores, and else
/// 0. All ranks call it together.
std::uint64_t version_in_stores(const std::vector<DataFile>& files, const Peers& peers);

/// Returns `work()`, or what it returned in an earlier job on one of these hosts. `version` is
/// `version_in_stores` of the files that it reads, and `form` stands for all else that its result
/// depends on. With 0, it only calls `work`. All ranks call it together, and `work` must return the
/// same on all.
std::vector<std::string> remembered(std::uint64_t version, std::string_view form,
                                    const Peers& peers,
                                    const std::function<std::vector<std::string>()>& work);

}  // namespace lockstep::data
