// The rules for calling the HDF5 library. It may be built without thread safety, and another user
// in the process, such as h5py, may share its settings. So every call is made under one lock, and
// whatever is changed for the call is put back.
#pragma once

#include <exception>
#include <mutex>
#include <string_view>
#include <utility>

#include <hdf5.h>

namespace lockstep::io::hdf5 {

/// Lets this thread call the library, which meanwhile prints no errors. Locks may nest.
class Lock {
 public:
  Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock();

 private:
  std::lock_guard<std::recursive_mutex> guard_;
  bool is_silenced_ = false;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// A Lock for calls that may run a filter that the file names. The library then loads no plugin.
class LockWithoutPlugins {
 public:
  LockWithoutPlugins();
  LockWithoutPlugins(const LockWithoutPlugins&) = delete;
  LockWithoutPlugins& operator=(const LockWithoutPlugins&) = delete;
  ~LockWithoutPlugins();

 private:
  Lock lock_;
  unsigned plugins_ = 0;
};

/// Keeps a callback's exception, which cannot pass through the library's C code.
void defer_exception();
/// Throws the exception that this thread has deferred, if there is one.
void throw_deferred();

/// Throws the deferred exception, or else an InputError with the library's words.
[[noreturn]] void reject_last_call();

/// Returns the result of a library call, unless that has failed.
template <class Result>
Result checked(Result result) {
  if (result < 0) reject_last_call();
  return result;
}

/// Owns one of the library's identifiers.
class Handle {
 public:
  Handle() = default;
  /// Takes the result of a call, and throws if that has failed.
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  hid_t get() const { return id_; }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

}  // namespace lockstep::io::hdf5
