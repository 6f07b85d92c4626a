#include "io/hdf5/driver.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <new>
#include <span>

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

namespace lockstep::io::hdf5 {
namespace {

/// The library's metadata cache would grow to 32 MiB a file, and take several times that.
constexpr std::size_t metadata_cache_bytes = 256U << 10U;

/// Set while `intercept_raw_read` runs.
thread_local std::optional<Range>* intercepted = nullptr;

struct DriverFile : H5FD_t {
  const Bytes* bytes = nullptr;
  /// The end of the addresses that the file claims to use.
  haddr_t end = 0;
};

H5FD_t* driver_open(const char* /*name*/, unsigned flags, hid_t access, haddr_t /*most*/) {
  const auto* const bytes = static_cast<const Bytes* const*>(H5Pget_driver_info(access));
  if (bytes == nullptr || (flags & H5F_ACC_RDWR) != 0) return nullptr;
  return new (std::nothrow) DriverFile{{}, *bytes};
}

herr_t driver_read(H5FD_t* file, H5FD_mem_t kind, hid_t /*transfer*/, haddr_t address,
                   std::size_t count, void* buffer) {
  const Bytes& bytes = *static_cast<DriverFile*>(file)->bytes;
  const auto size = static_cast<haddr_t>(bytes.size);
  const haddr_t begin = std::min(address, size);
  const haddr_t present = std::min<haddr_t>(count, size - begin);
  if (kind == H5FD_MEM_DRAW && present < count) return -1;
  if (kind == H5FD_MEM_DRAW && intercepted != nullptr) {
    *intercepted = {static_cast<std::int64_t>(begin), static_cast<std::int64_t>(begin + count)};
    return 0;
  }
  const std::span to(static_cast<std::byte*>(buffer), count);
  try {
    bytes.read(static_cast<std::int64_t>(begin), to.first(present));
  } catch (...) {
    defer_exception();
    return -1;
  }
  // The library guesses the size of some metadata, and expects zeros beyond the end.
  std::ranges::fill(to.subspan(present), std::byte());
  return 0;
}

H5FD_class_t describe_driver() {
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 0)
  driver.version = H5FD_CLASS_VERSION;
  // The values from 256 to 511 are for drivers that are not registered with The HDF Group.
  driver.value = 419;
#endif
  driver.name = "lockstep";
  driver.maxaddr = std::numeric_limits<std::int64_t>::max();
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.fapl_size = sizeof(const Bytes*);
  driver.open = driver_open;
  driver.close = [](H5FD_t* file) -> herr_t {
    delete static_cast<DriverFile*>(file);
    return 0;
  };
  driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) {
    return static_cast<const DriverFile*>(file)->end;
  };
  driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) -> herr_t {
    static_cast<DriverFile*>(file)->end = end;
    return 0;
  };
  driver.get_eof = [](const H5FD_t* file, H5FD_mem_t) {
    return static_cast<haddr_t>(static_cast<const DriverFile*>(file)->bytes->size);
  };
  driver.read = driver_read;
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, std::size_t, const void*) -> herr_t {
    return -1;
  };
  return driver;
}

void bound_metadata_cache(hid_t access) {
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  checked(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = metadata_cache_bytes;
  cache.incr_mode = H5C_incr__off;
  cache.flash_incr_mode = H5C_flash_incr__off;
  cache.decr_mode = H5C_decr__off;
  checked(H5Pset_mdc_config(access, &cache));
}

}  // namespace

Handle open_with_driver(const Bytes& bytes) {
  static const H5FD_class_t description = describe_driver();
  static const hid_t driver = checked(H5FDregister(&description));
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  const Bytes* const address = &bytes;
  checked(H5Pset_driver(access.get(), driver, static_cast<const void*>(&address)));
  bound_metadata_cache(access.get());
  // Lockstep has a cache of chunks of its own, for all files together.
  checked(H5Pset_cache(access.get(), 0, 0, 0, 0));
  return Handle(H5Fopen("lockstep", H5F_ACC_RDONLY, access.get()));
}

std::optional<Range> intercept_raw_read(const std::function<herr_t()>& read) {
  std::optional<Range> piece;
  intercepted = &piece;
  const herr_t status = read();
  intercepted = nullptr;
  throw_deferred();
  return status < 0 ? std::nullopt : piece;
}

}  // namespace lockstep::io::hdf5
