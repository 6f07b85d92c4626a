#include "io/hdf5/file.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/hdf5/attributes.hpp"
#include "io/hdf5/driver.hpp"
#include "io/hdf5/library.hpp"
#include "io/input_file.hpp"

namespace lockstep::io::hdf5 {
namespace {

constexpr std::size_t most_open_files = 64;
constexpr std::size_t most_links = 100'000;

/// The files that the library has open, the most recently used last. The Lock guards it.
std::vector<const File*>& open_files() {
  static auto* const files = new std::vector<const File*>;
  return *files;
}

/// The signature is at the start, or follows a user block of 512 bytes times a power of 2.
void require_signature(const Bytes& bytes) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1A\n";
  std::string start(signature.size(), '\0');
  for (std::int64_t at = 0; at + std::ssize(start) <= bytes.size; at = at == 0 ? 512 : 2 * at) {
    bytes.read(at, std::as_writable_bytes(std::span(start)));
    if (start == signature) return;
  }
  start.resize(std::min<std::int64_t>(bytes.size, 32));
  bytes.read(0, std::as_writable_bytes(std::span(start)));
  if (start.starts_with("CDF")) {
    reject("it has NetCDF's classic format, not NetCDF-4. Convert it with nccopy -k nc4.");
  }
  if (start.starts_with("\x0E\x03\x13\x01")) reject("it is an HDF4 file. Convert it with h4toh5.");
  InputFile(std::as_bytes(std::span(start))).reject_kind("an HDF5 file");
}

/// What a path leads to.
struct LinkTarget {
  std::optional<Handle> object;
  bool is_external = false;

  bool is_dataset() const { return object && H5Iget_type(object->get()) == H5I_DATASET; }
};

LinkTarget follow(hid_t file, const std::string& path) {
  LinkTarget target;
  const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                         void* is_external) -> herr_t {
    *static_cast<bool*>(is_external) = true;
    return -1;
  };
  const Handle access(H5Pcreate(H5P_LINK_ACCESS));
  checked(H5Pset_elink_cb(access.get(), refuse, &target.is_external));
  const hid_t object = H5Oopen(file, path.c_str(), access.get());
  if (object >= 0) target.object.emplace(object);
  throw_deferred();
  return target;
}

/// Even asking for a virtual data set's shape may open its sources, so this comes first.
void require_own_storage(hid_t dataset) {
  const Handle creation(H5Dget_create_plist(dataset));
  if (checked(H5Pget_layout(creation.get())) == H5D_VIRTUAL) {
    reject("it is a virtual data set, whose sources are not opened. Give those files themselves.");
  }
  if (checked(H5Pget_external_count(creation.get())) > 0) {
    reject("its values are stored in another file, which is not opened. Copy them into this one.");
  }
}

struct Link {
  std::string path;
  bool is_hard = false;
};

std::vector<Link> links_of(hid_t file) {
  std::vector<Link> links;
  const auto add = [](hid_t, const char* path, const H5L_info_t* link, void* to) -> herr_t {
    auto& found = *static_cast<std::vector<Link>*>(to);
    try {
      found.push_back({path, link->type == H5L_TYPE_HARD});
    } catch (...) {
      defer_exception();
      return -1;
    }
    return found.size() > most_links ? 1 : 0;
  };
  if (checked(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, add, &links)) > 0) {
    reject("it has more than {} objects, too many to search. Give each key as a full path.",
           format_count(most_links));
  }
  return links;
}

}  // namespace

struct File::Opened {
  Handle file;
  std::map<std::string, Handle> datasets = {};
};

File::File(Bytes bytes) : bytes_(std::move(bytes)) {
  require_signature(bytes_);
}

File::~File() {
  const Lock lock;
  std::erase(open_files(), this);
  opened_.reset();
}

File::Opened& File::opened() const {
  std::vector<const File*>& files = open_files();
  if (!opened_) {
    const LockWithoutPlugins lock;
    opened_ = std::make_unique<Opened>(Opened{open_with_driver(bytes_)});
  }
  std::erase(files, this);
  files.push_back(this);
  if (files.size() > most_open_files) {
    files.front()->opened_.reset();
    files.erase(files.begin());
  }
  return *opened_;
}

bool File::has(const std::string& path) const {
  const LockWithoutPlugins lock;
  const LinkTarget target = follow(opened().file.get(), path);
  return target.is_external || target.is_dataset();
}

std::vector<std::string> File::paths() const {
  const LockWithoutPlugins lock;
  const hid_t file = opened().file.get();
  std::vector<std::string> paths;
  for (Link& link : links_of(file)) {
    const LinkTarget target = follow(file, link.path);
    if (link.is_hard && !target.object) {
      reject("the file is damaged: {:.200} cannot be opened. Copy or write it again.", link.path);
    }
    if (target.is_external ||
        (target.is_dataset() &&
         text_attribute(target.object->get(), "CLASS") != "DIMENSION_SCALE")) {
      paths.push_back(std::move(link.path));
    }
  }
  return paths;
}

std::int64_t File::dataset_id(const std::string& path) const {
  Opened& open = opened();
  if (const auto known = open.datasets.find(path); known != open.datasets.end()) {
    return known->second.get();
  }
  const LockWithoutPlugins lock;
  LinkTarget target = follow(open.file.get(), path);
  if (target.is_external) {
    reject("it is a link to another file, which is not followed. Give that file itself.");
  }
  if (!target.is_dataset()) reject("it is no data set.");
  require_own_storage(target.object->get());
  return open.datasets.emplace(path, std::move(*target.object)).first->second.get();
}

}  // namespace lockstep::io::hdf5
