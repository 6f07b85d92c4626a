// A .pt2 file, which is a zip archive of the graph as JSON and of raw tensors. It also holds
// pickles, which are never read.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include <lockstep/core/tensor.hpp>

#include "io/random_file.hpp"
#include "models/torch/exported.hpp"

namespace lockstep::models::pt2 {

/// Its functions throw InputErrors that name the file, and may be called from several threads.
class Package {
 public:
  explicit Package(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  const ExportedProgram& program() const { return program_; }
  /// That of a parameter, a buffer or a constant of the program.
  const Payload& payload(std::string_view tensor) const { return payloads_.find(tensor)->second; }
  Shape shape(std::string_view tensor) const;
  /// A key that is the same for all names of one tensor.
  std::string identity(std::string_view tensor) const;

  /// Returns the numbers in their stored type. Parameters are read only once one is asked for, so
  /// a rank that gets them from another holds no second copy.
  Tensor read(std::string_view tensor) const;

 private:
  /// The contents of members, by their paths below the archive's one top folder.
  using Members = std::map<std::string, std::string, std::less<>>;

  Members read_members(const std::function<bool(const std::string&, std::int64_t)>& wants) const;
  void read_graph();
  void check_payloads() const;

  std::string name_;
  io::RandomFile file_;
  ExportedProgram program_;
  Payloads payloads_;
  std::map<std::string, std::int64_t> member_sizes_;
  std::set<std::string> parameter_members_;
  Members buffers_and_constants_;
  mutable std::mutex mutex_;
  /// Those that have not been asked for since the last pass over the archive.
  mutable Members parameters_;
};

}  // namespace lockstep::models::pt2
