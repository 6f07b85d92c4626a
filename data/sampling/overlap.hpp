// Guards against leakage: examples or files that are in both the training and the validation set.
#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/peers.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Throws InputError if more of the validation examples are in the training set than chance
/// explains, going by how often examples repeat within a set. It compares them as they are before
/// any transform, and of large sets it reads a sample. All ranks call it together.
void require_held_out(const Source& train, const Source& validation, const Peers& peers = {});

/// Like the other `hold_out`. But where examples repeat beyond chance, as rows of public tables
/// often do, validation leaves out those that training has too. All ranks call it together.
Split hold_out(const Dataset& dataset, const HeldOut& share, const Peers& peers);

/// Every file that these files, folders, ranges and patterns stand for, of whatever format. It
/// involves no other rank and throws no InputError.
std::vector<std::filesystem::path> files_of(const Paths& paths);

/// Throws InputError if `hold_out` could not keep repeated examples out of validation. It returns
/// the data set, marked if it has no copies, so that `hold_out` need not look again. Of a large set
/// it reads a sample. All ranks call it together.
Dataset check_copies(const Dataset& dataset, const Peers& peers);

}  // namespace lockstep::data
