// The targets for files of examples.

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/safetensors.hpp>

#include "data/images/images.hpp"
#include "fuzz/targets.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::fuzz {
namespace {

/// Opening would only fill the cache with zlib's output.
bool is_gzipped(std::string_view bytes) {
  return bytes.starts_with("\x1F\x8B");
}

int opens(const std::filesystem::path& path, const data::OpenOptions& options = {}) {
  return takes([&] { read_some(*data::open(path, options)); });
}

void load(std::string_view bytes, const data::Transforms& transforms, const Shape& shape) {
  std::vector<float> image(shape.elements());
  data::images::load(std::as_bytes(std::span(bytes)), transforms, {.seed = bytes.size()}, shape,
                     image.data());
  require(std::ranges::all_of(image, [](float value) { return value >= 0 && value < 1.001F; }),
          "pixels run from 0 to 1");
}

std::string little_endian(std::uint64_t value, int size) {
  std::string bytes;
  for (; size > 0; --size, value >>= 8U) bytes += static_cast<char>(value);
  return bytes;
}

/// No fuzzer guesses a checksum, so this frames its bytes as one record.
std::string as_tfrecord(std::string_view payload) {
  const auto sealed = [](std::string_view bytes) {
    std::uint32_t crc = ~0U;
    for (const unsigned char byte : bytes) {
      crc ^= byte;
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ (crc & 1U) * 0x82F63B78U;
    }
    return std::string(bytes) + little_endian((~crc >> 15U | ~crc << 17U) + 0xA282EAD8U, 4);
  };
  return sealed(little_endian(payload.size(), 8)) + sealed(payload);
}

/// The same for a tar file. "\n--" comes before each member, whose first line is its name.
std::string as_tar(std::string_view members) {
  constexpr std::size_t block = 512;
  std::string tar;
  while (members.starts_with("\n--") && tar.size() < 64 * block) {
    std::string_view member = members.substr(3, members.find("\n--", 3) - 3);
    members.remove_prefix(3 + member.size());
    const std::string_view name = member.substr(0, member.find('\n'));
    member.remove_prefix(std::min(name.size() + 1, member.size()));

    std::string header(name.substr(0, 99));
    header.resize(100);
    header += fmt::format("0000644 0000000 0000000 {:011o} 00000000000         0", member.size());
    header.resize(block);
    unsigned sum = 0;
    for (const unsigned char byte : header) sum += byte;
    tar += header.replace(148, 6, fmt::format("{:06o}", sum)).append(member);
    tar.resize((tar.size() + block - 1) / block * block);
  }
  return tar.append(2 * block, '\0');
}

}  // namespace

int arrays(std::string_view bytes) {
  const std::filesystem::path path = as_file("array", bytes);
  return takes([&] { io::read_safetensors(path); }) + takes([&] { io::read_npy(path); }) +
         takes([&] { io::read_idx(path); });
}

int text(std::string_view bytes) {
  const auto tokens = [&] {
    const data::TextOptions options{.context = 4, .vocabulary = 50257};
    read_some(*data::open_text(as_file("tokens.bin", bytes), options).train);
  };
  // The files and a text to encode, with a line "====" between them.
  const auto tokenizer = [&, rest = bytes]() mutable {
    std::filesystem::path folder;
    for (const char* name : {"vocab.json", "merges.txt"}) {
      const std::string_view file = rest.substr(0, rest.find("====\n"));
      rest.remove_prefix(std::min(file.size() + 5, rest.size()));
      folder = as_file(name, file).parent_path();
    }
    const data::Tokenizer pairs(folder);
    require(pairs.decode(pairs.encode(rest)) == rest, "decoding undoes encoding");
  };
  return takes(tokens) + takes(tokenizer);
}

int tokenizers(std::string_view bytes) {
  return takes([&] {
    // A tokenizer.json and a text to encode, with a line "====" between them.
    const std::string_view description = bytes.substr(0, bytes.find("====\n"));
    const test::TempDir folder;
    folder.write("tokenizer.json", description);
    const data::Tokenizer tokenizer(folder.path());
    const std::vector<std::int32_t> tokens = tokenizer.encode(bytes.substr(description.size()));
    require(takes([&] { tokenizer.decode(tokens); }) == 1, "every token is in the vocabulary");
    tokenizer.save(folder.path());
    require(data::Tokenizer(folder.path()).files() == tokenizer.files(),
            "its files read as themselves");
  });
}

int jsonl(std::string_view bytes) {
  if (is_gzipped(bytes)) return 0;
  const std::filesystem::path path = as_file("examples.jsonl", bytes);
  return takes([&] {
    const data::TextOptions options{.context = 24, .packs = true, .cache = path.parent_path()};
    read_some(*data::open_text(path, options).train, /*least_label=*/-1);
  });
}

int images(std::string_view bytes) {
  const auto list = [&] {
    const data::Transforms transforms(bytes);
    for (const data::Transforms& form : {transforms, transforms.for_evaluation()}) {
      require(data::Transforms(form.to_string()).to_string() == form.to_string(),
              "a list's spelling reads as itself");
    }
    const data::Dataset small =
        data::from_tensors(Tensor(DType::u8, {2, 3, 9, 14}), Tensor({2}, std::vector{0, 1}));
    read_some(*data::transform(small, transforms));
  };
  const auto image = [&] {
    const Shape shape = data::images::probe(std::as_bytes(std::span(bytes)));
    // Larger ones only take longer.
    if (shape.elements() > 1 << 20) return;
    load(bytes, data::Transforms("random-resized-crop:5,flip"), {3, 5, 5});
    load(bytes, data::Transforms("random-crop:12:6,resize:7"), {1, 7, 7});
    load(bytes, {}, shape);
  };
  return takes(list) + takes(image);
}

int tables(std::string_view bytes) {
  if (is_gzipped(bytes)) return 0;
  const std::filesystem::path path = as_file("table.csv", bytes);
  int taken = opens(path);
  for (const data::Targets targets : {data::Targets::classes, data::Targets::values}) {
    taken += takes([&] {
      const data::Dataset table = data::open(
          path, {.targets = targets, .table = {.label_columns = {"-1"}, .most_bad_rows = 2}});
      read_some(*table);
      const std::string json = to_json(table->encoding());
      data::Encoding kept;
      require(takes([&] { kept = data::encoding_from_json(json); }) == 1 && to_json(kept) == json,
              "a run reads the encoding that it wrote");
      opens(path, {.targets = targets, .labelled = false, .like = kept});
    });
  }
  return taken + takes([&] {
           const data::Encoding encoding = data::encoding_from_json(bytes);
           const std::filesystem::path other = as_file("other.csv", "a,b,label\n1,x,p\n,z,2\n");
           opens(other, {.like = encoding});
           opens(other, {.targets = data::Targets::values, .like = encoding});
         });
}

int records(std::string_view bytes) {
  if (is_gzipped(bytes)) return 0;
  constexpr std::size_t cifar_record = 1 + 3 * 32 * 32;
  std::string two_of_cifar(bytes);
  two_of_cifar.resize(2 * cifar_record);
  const data::OpenOptions cifar{.format = data::Format::cifar10};
  opens(as_file("padded.bin", two_of_cifar), cifar);
  return opens(as_file("whole.tfrecord", bytes)) +
         opens(as_file("framed.tfrecord", as_tfrecord(bytes))) +
         opens(as_file("whole.tar", bytes)) + opens(as_file("framed.tar", as_tar(bytes))) +
         opens(as_file("whole.npz", bytes)) + opens(as_file("whole.bin", bytes), cifar);
}

}  // namespace lockstep::fuzz
