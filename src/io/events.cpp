#include "io/events.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>

#include <fmt/format.h>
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

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

void append_varint(std::string& to, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) to += static_cast<char>(number | 0x80U);
  to += static_cast<char>(number);
}

void append_key(std::string& to, int field, Wire wire) {
  append_varint(to, field * 8 + static_cast<int>(wire));
}

void append_integer(std::string& to, int field, std::int64_t number) {
  append_key(to, field, Wire::varint);
  append_varint(to, number);
}

template <class Float>
void append_float(std::string& to, int field, Float number) {
  append_key(to, field, sizeof number == 4 ? Wire::fixed32 : Wire::fixed64);
  to.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_bytes(std::string& to, int field, std::string_view bytes) {
  append_key(to, field, Wire::bytes);
  append_varint(to, bytes.size());
  to += bytes;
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
  // The first file needs one too: TensorBoard takes only a second start for a restart.
  value_.clear();
  append_integer(value_, session_log_status, status_start);
  append_event(first_step, event_session_log, value_);
  return records_;
}

void EventEncoder::add(std::string_view group, std::string_view name, double value) {
  tag_.assign(group).append("/").append(name);
  value_.clear();
  append_bytes(value_, value_tag, tag_);
  append_float(value_, value_simple_value, static_cast<float>(value));
  append_bytes(summary_, summary_value, value_);
}

std::string_view EventEncoder::finish(std::int64_t step) {
  records_.clear();
  append_event(step, event_summary, summary_);
  summary_.clear();
  return records_;
}

void EventEncoder::append_event(std::int64_t step, int field, std::string_view content) {
  event_.clear();
  append_float(event_, event_wall_time, unix_time());
  append_integer(event_, event_step, step);
  append_bytes(event_, field, content);
  tfrecord::append_frame(records_, event_);
}

}  // namespace lockstep::io
