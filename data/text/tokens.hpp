#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include <lockstep/data/text.hpp>

namespace lockstep::data {

/// All the tokens of one file.
class Tokens {
 public:
  virtual ~Tokens() = default;
  virtual std::int64_t size() const = 0;
  /// Of all tokens in memory or in a small file, and of samples from a large one.
  virtual std::uint64_t fingerprint() const = 0;
  /// Fills `to` from position `first` on, without allocating. Several threads call it at once.
  virtual void read(std::int64_t first, std::span<std::int32_t> to) const = 0;
};

/// Opens a text. Bytes that are tokens as they lie stay on disk; anything else is encoded now, into
/// memory.
std::unique_ptr<Tokens> tokens_of_text(const std::filesystem::path& path,
                                       const TextOptions& options);

/// Opens a file of llm.c or nanoGPT. Reading refuses tokens from `vocabulary` on.
std::unique_ptr<Tokens> tokens_of_file(const std::filesystem::path& path, std::int64_t vocabulary,
                                       const TextOptions& options);

/// Whether the file is for a run of release 0.1.0, which decoded no text and knew only u16 tokens.
bool is_for_first_release(const TextOptions& options);

}  // namespace lockstep::data
