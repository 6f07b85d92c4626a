// A target gives some bytes to a family of parsers. Each may refuse them with an InputError; any
// other end is a finding. scripts/fuzz runs the targets under libFuzzer, and seeds_test.cpp on the
// files in seeds/.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include <lockstep/data/source.hpp>

namespace lockstep::fuzz {

// Each returns how many of its parsers took the bytes.

/// safetensors, .npy and IDX.
int arrays(std::string_view bytes);
/// Token files, a tokenizer's two files, and the splitting and encoding of text.
int text(std::string_view bytes);
/// tokenizer.json, and the steps that it describes.
int tokenizers(std::string_view bytes);
/// Lines of JSONL, and the rows that they become.
int jsonl(std::string_view bytes);
/// Model files.
int models(std::string_view bytes);
/// .pt2 files, and their graphs alone, since the archive's checksums would stop most changes.
int torch(std::string_view bytes);
/// The values of train_app's options, and config files.
int options(std::string_view bytes);
/// URLs, credentials files, and the headers and XML that object stores answer with.
int stores(std::string_view bytes);
/// Lists of transforms, and what lies between them and the JPEG and PNG libraries.
int images(std::string_view bytes);
/// CSV files, and the JSON in which a run keeps their encoding.
int tables(std::string_view bytes);
/// TFRecord, WebDataset, CIFAR-10 and .npz.
int records(std::string_view bytes);
/// The filters of an HDF5 chunk, and the unpacking of its values.
int chunks(std::string_view bytes);
/// Keys and options that stack the arrays of a .npz file and cut them into windows.
int windows(std::string_view bytes);

/// 1 if `parse` returns, and 0 if it throws an InputError.
int takes(const std::function<void()>& parse);

/// Throws, so that the bytes become a finding, unless a property holds.
void require(bool holds, std::string_view property);

/// Writes a file into a temporary folder that lasts as long as the process.
std::filesystem::path as_file(std::string_view name, std::string_view bytes);

/// Reads the first examples into buffers of exactly their size, and checks their classes.
void read_some(const data::Source& source, std::int32_t least_label = 0);

}  // namespace lockstep::fuzz
