#include "io/events.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <unistd.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/tfrecord.hpp"

namespace lockstep::io {
namespace {

// The fields' numbers in event.proto and summary.proto.
constexpr int event_wall_time = 1;
constexpr int event_step = 2;
constexpr int event_file_version = 3;
constexpr int event_summary = 5;
constexpr int event_session_log = 7;
constexpr int session_log_status = 1;
constexpr int summary_value = 1;
constexpr int value_tag = 1;
constexpr int value_simple_value = 2;

constexpr int status_start = 1;

using Fields = google::protobuf::internal::WireFormatLite;

/// Appends the fields that `write` writes. Generated message classes would allocate for each step.
template <class Write>
void append_fields(std::string& message, Write write) {
  google::protobuf::io::StringOutputStream stream(&message);
  google::protobuf::io::CodedOutputStream out(&stream);
  write(&out);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

std::filesystem::path next_event_file(const std::filesystem::path& folder) {
  constexpr std::string_view prefix = "events.out.tfevents.";
  auto seconds = static_cast<std::int64_t>(unix_time());
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    std::uint32_t earlier = 0;
    const auto read = std::from_chars(&name[prefix.size()], name.data() + name.size(), earlier);
    if (read.ec == std::errc()) seconds = std::max(seconds, std::int64_t{earlier} + 1);
  }
  std::array<char, 256> host{};
  if (gethostname(host.data(), host.size() - 1) != 0) {
    fail("cannot read the host's name: {}", describe_errno());
  }
  return folder / fmt::format("{}{:010}.{}.{}.0", prefix, seconds, host.data(), getpid());
}

EventEncoder::EventEncoder() {
  for (std::string* buffer : {&tag_, &value_, &summary_, &event_, &records_}) buffer->reserve(1024);
}

std::string_view EventEncoder::start(std::int64_t first_step) {
  records_.clear();
  append_event(0, event_file_version, "brain.Event:2");
  // The first file needs a START event too: TensorBoard takes only the second for a restart.
  value_.clear();
  append_fields(value_,
                [](auto* out) { Fields::WriteEnum(session_log_status, status_start, out); });
  append_event(first_step, event_session_log, value_);
  return records_;
}

void EventEncoder::add(std::string_view group, std::string_view name, double value) {
  tag_.assign(group).append("/").append(name);
  value_.clear();
  append_fields(value_, [&](auto* out) {
    Fields::WriteBytes(value_tag, tag_, out);
    Fields::WriteFloat(value_simple_value, static_cast<float>(value), out);
  });
  append_fields(summary_, [&](auto* out) { Fields::WriteBytes(summary_value, value_, out); });
}

std::string_view EventEncoder::finish(std::int64_t step) {
  records_.clear();
  append_event(step, event_summary, summary_);
  summary_.clear();
  return records_;
}

void EventEncoder::append_event(std::int64_t step, int field, const std::string& content) {
  event_.clear();
  append_fields(event_, [&](auto* out) {
    Fields::WriteDouble(event_wall_time, unix_time(), out);
    Fields::WriteInt64(event_step, step, out);
    Fields::WriteBytes(field, content, out);
  });
  tfrecord::append_frame(records_, event_);
}

}  // namespace lockstep::io
