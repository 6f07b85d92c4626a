#include "models/torch/package.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/ranges.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/archive.hpp"
#include "io/input_file.hpp"

namespace lockstep::models::pt2 {
namespace {

constexpr std::int64_t most_json_bytes = 256 << 20;
constexpr std::size_t most_members = 100'000;
/// PyTorch does not compress. A file that was packed again may have grown smaller by this much.
constexpr std::int64_t best_compression = 100;
constexpr const char* save_line =
    "Write the file with torch.export.save(torch.export.export(...)).";

/// Where a tensor's elements lie in its member.
struct Placement {
  explicit Placement(const TensorMeta& meta) : offset(meta.offset.integer) {
    Dims sizes;
    for (const Argument& size : meta.sizes) sizes.push_back(size.integer);
    for (const Argument& stride : meta.strides) strides.push_back(stride.integer);
    shape = Shape(sizes);
  }

  /// Whether they lie among so many elements.
  bool fits(std::int64_t elements) const {
    auto last = static_cast<double>(offset);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (strides[axis] < 0) return false;
      last += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
    }
    return shape.elements() == 0 || (offset >= 0 && last < static_cast<double>(elements));
  }

  std::int64_t offset_of(std::int64_t element) const {
    std::int64_t place = offset;
    for (int axis = shape.rank() - 1; axis >= 0; element /= shape[axis--]) {
      place += element % shape[axis] * strides[axis];
    }
    return place;
  }

  /// How many elements lie together at a time.
  std::int64_t run() const {
    std::int64_t length = 1;
    for (int axis = shape.rank() - 1; axis >= 0; length *= shape[axis--]) {
      if (shape[axis] > 1 && strides[axis] != length) break;
    }
    return length;
  }

  Shape shape;
  Dims strides;
  std::int64_t offset;
};

Tensor unpack(const TensorMeta& meta, std::string_view bytes) {
  const Placement placement(meta);
  Tensor tensor(meta.dtype.value_or(DType::f32), placement.shape);
  const std::size_t width = size_of(tensor.dtype());
  const std::int64_t run = placement.run();
  for (std::int64_t element = 0; element < placement.shape.elements(); element += run) {
    std::memcpy(&tensor.bytes()[element * width], &bytes[placement.offset_of(element) * width],
                run * width);
  }
  return tensor;
}

}  // namespace

Package::Package(const std::filesystem::path& path)
    : name_(path.string()), file_(io::naming(name_, [&] { return io::RandomFile(path); })) {
  io::naming(name_, [&] {
    read_graph();
    check_payloads();
    std::set<std::string> needed;
    for (const Placeholder& one : program_.placeholders) {
      if (one.kind == Placeholder::Kind::input) continue;
      (one.kind == Placeholder::Kind::parameter ? parameter_members_ : needed)
          .insert(payload(one.name).member);
    }
    buffers_and_constants_ =
        read_members([&](const std::string& member, auto) { return needed.contains(member); });
  });
}

Package::Members Package::read_members(
    const std::function<bool(const std::string&, std::int64_t)>& wants) const {
  io::Archive archive(io::Archive::Kind::pt2, {0, file_.size()},
                      [this](std::int64_t offset, auto to) { file_.read(offset, to); });
  Members members;
  std::size_t count = 0;
  std::int64_t room = file_.size() * best_compression;
  while (const std::optional<io::Archive::Member> member = archive.next()) {
    if (++count > most_members) reject("it has more than {} members", format_count(most_members));
    const std::string path = member->name.substr(member->name.find('/') + 1);
    if (member->bytes.size() > room) reject("it is damaged: it claims more than it can hold");
    room -= member->bytes.size();
    if (!wants(path, member->bytes.size())) continue;
    std::string& bytes = members[path];
    bytes.resize(member->bytes.size());
    std::array<std::byte, 1> beyond{};
    if (archive.read(std::as_writable_bytes(std::span(bytes))) != bytes.size() ||
        archive.read(beyond) != 0) {
      reject("it is damaged: {:.200} has not the size that the archive states", path);
    }
  }
  if (!file_.is_unchanged()) reject("it changed while the job was reading it. Start again.");
  return members;
}

void Package::read_graph() {
  const std::string graph = "models/model.json";
  const std::string weights = "data/weights/model_weights_config.json";
  const std::string constants = "data/constants/model_constants_config.json";
  Members members = read_members([&](const std::string& path, std::int64_t size) {
    if (!member_sizes_.emplace(path, size).second) reject("it has {:.200} twice", path);
    if (path != graph && path != weights && path != constants && path != "byteorder") return false;
    if (size <= most_json_bytes) return true;
    reject("its {} is larger than {}, the limit", path, format_bytes(most_json_bytes));
  });
  if (member_sizes_.contains("data.pkl")) {
    reject("it is a pickle, from torch.save or torch.jit.save.\n{}", save_line);
  }
  if (!members.contains(graph)) reject("it holds no exported model.\n{}", save_line);
  program_ = parse_program(members[graph]);
  if (!members.contains(weights) || !members.contains(constants)) {
    reject(
        "its weights are a pickle, which Lockstep never runs.\nExport the model with PyTorch "
        "2.9 or later.");
  }
  if (members["byteorder"] == "big") reject("it was written on a big-endian machine");
  payloads_ = parse_payloads(members[weights], "data/weights/");
  payloads_.merge(parse_payloads(members[constants], "data/constants/"));
}

void Package::check_payloads() const {
  for (const Placeholder& one : program_.placeholders) {
    if (one.kind == Placeholder::Kind::input) continue;
    const auto found = payloads_.find(one.name);
    if (found == payloads_.end()) reject("it is damaged: it lacks the tensor {:.200}", one.name);
    const auto& [member, meta, is_pickled] = found->second;
    if (is_pickled || !meta.dtype || !meta.is_strided) {
      reject(
          "{:.200} is no plain tensor of real numbers.\nExport the model without quantized, "
          "sparse or complex tensors.",
          one.name);
    }
    const auto size = member_sizes_.find(member);
    const Placement placement(meta);
    // An expanded tensor is larger than its member, so it gets a limit of its own.
    if (size == member_sizes_.end() ||
        !placement.fits(size->second / static_cast<std::int64_t>(size_of(*meta.dtype))) ||
        placement.shape.elements() > std::max<std::int64_t>(size->second, 1 << 24)) {
      reject(
          "it lacks the numbers of {:.200}.\nExport the model with its weights, and not from "
          "the meta device.",
          one.name);
    }
  }
}

Shape Package::shape(std::string_view tensor) const {
  return Placement(payload(tensor).meta).shape;
}

std::string Package::identity(std::string_view tensor) const {
  const Placement placement(payload(tensor).meta);
  return fmt::format("{} {} {} {}", payload(tensor).member, placement.offset,
                     to_string(placement.shape), fmt::join(placement.strides, ","));
}

Tensor Package::read(std::string_view tensor) const {
  const Payload& stored = payload(tensor);
  if (const auto found = buffers_and_constants_.find(stored.member);
      found != buffers_and_constants_.end()) {
    return unpack(stored.meta, found->second);
  }
  const std::scoped_lock lock(mutex_);
  if (!parameters_.contains(stored.member)) {
    // A member that is needed twice is read alone, since the others may have been used.
    const bool is_first = parameters_.empty();
    parameters_.merge(io::naming(name_, [&] {
      return read_members([&](const std::string& member, auto) {
        return member == stored.member || (is_first && parameter_members_.contains(member));
      });
    }));
  }
  return unpack(stored.meta, parameters_.extract(stored.member).mapped());
}

}  // namespace lockstep::models::pt2
