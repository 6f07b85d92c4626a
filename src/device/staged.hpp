#pragma once

#include <type_traits>

#include "device/device.hpp"

namespace lockstep {

/// A record in device memory, and the host's copy of it.
template <class Record>
requires std::is_trivially_copyable_v<Record>
class Staged {
 public:
  explicit Staged(Device& device)
      : on_host_(device.allocate_staging(sizeof(Record))),
        on_device_(device.allocate(sizeof(Record))) {}

  /// The host's copy. It must not change between an upload and the time when the stream has run
  /// that.
  Record& host() const { return *on_host_.as<Record>(); }
  Record* device() const { return on_device_.as<Record>(); }
  void upload(Stream& stream) const { stream.copy(device(), &host(), sizeof(Record)); }

 private:
  Buffer on_host_;
  Buffer on_device_;
};

}  // namespace lockstep
