#include "io/hdf5/library.hpp"

#include <string>

#include "core/fail.hpp"

namespace lockstep::io::hdf5 {
namespace {

thread_local std::exception_ptr deferred;

/// It is never destroyed, since a static data set may outlive any other static.
std::recursive_mutex& library_mutex() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

/// The deepest entry of the error stack is the cause.
std::string cause_of_failure() {
  std::string cause = "no cause is given";
  const auto keep = [](unsigned depth, const H5E_error2_t* error, void* to) noexcept -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(to) = error->desc;
    return 0;
  };
  static_cast<void>(H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep, &cause));
  return cause.substr(0, cause.find('\n'));
}

}  // namespace

// A program that has chosen its printer through the library's older interface keeps it.
Lock::Lock() : guard_(library_mutex()) {
  is_silenced_ = H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_) >= 0 &&
                 H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr) >= 0;
}

Lock::~Lock() {
  if (is_silenced_) static_cast<void>(H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_));
}

LockWithoutPlugins::LockWithoutPlugins() {
  checked(H5PLget_loading_state(&plugins_));
  checked(H5PLset_loading_state(0));
}

LockWithoutPlugins::~LockWithoutPlugins() {
  static_cast<void>(H5PLset_loading_state(plugins_));
}

void defer_exception() {
  if (!deferred) deferred = std::current_exception();
}

void throw_deferred() {
  if (deferred) std::rethrow_exception(std::exchange(deferred, nullptr));
}

void reject_last_call() {
  throw_deferred();
  const std::string cause = cause_of_failure();
  if (cause.find("already open for write") != std::string::npos) {
    reject("a program is writing the file, or did not close it. Wait for it, or run h5clear -s.");
  }
  reject("the file is damaged or cut off ({:.200}). Copy or write it again.", cause);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Lock lock;
  // Nothing was written, so a failure loses nothing.
  static_cast<void>(H5Idec_ref(id_));
}

}  // namespace lockstep::io::hdf5
