#include "profile/trace.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/atomic_file.hpp>

#include "collectives/gather.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "runtime/timeline.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

const char* name_of(Phase phase) {
  constexpr std::array names{"",          "step",   "input", "forward", "backward",   "reduce",
                             "optimizer", "gather", "sum",   "bucket",  "evaluation", "checkpoint"};
  return names.at(static_cast<std::size_t>(phase));
}

/// The spans of a lane must nest, and buckets overlap. So each has its own.
int lane_of(const Span& span) {
  return span.phase == Phase::bucket ? 1 + span.bucket : 0;
}

double microseconds(std::int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1000;
}

/// Writes events one by one, since a JSON object of them all would take ten times the memory.
class EventWriter {
 public:
  explicit EventWriter(io::AtomicFile& file) : file_(file) {}

  void add_rank(std::size_t rank, const std::string& name, std::vector<Span> spans) {
    // A span before those that it holds, as viewers expect.
    std::ranges::sort(spans, {}, [](const Span& span) { return std::pair(span.begin, -span.end); });
    std::set<int> lanes{0};
    for (const Span& span : spans) lanes.insert(lane_of(span));

    // Viewers take a thread's id to be unique among all processes, and 0 for the idle thread.
    const int first = next_thread_;
    next_thread_ += *lanes.rbegin() + 1;
    describe("process", rank, first, name);
    for (const int lane : lanes) {
      describe("thread", rank, first + lane,
               lane == 0 ? "steps" : fmt::format("bucket {}", lane - 1));
    }
    for (const Span& span : spans) add(span, rank, first + lane_of(span));
  }

  void flush() {
    file_.write(text_);
    text_.clear();
  }

 private:
  void describe(std::string_view what, std::size_t rank, int thread, const std::string& name) {
    fmt::format_to(
        next(), R"({{"name":"{}_name","ph":"M","pid":{},"tid":{},"args":{{"name":{}}}}})", what,
        rank, thread,
        nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }

  void add(const Span& span, std::size_t rank, int thread) {
    fmt::format_to(
        next(),
        R"({{"name":"{}","ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{"step":{})",
        name_of(span.phase), rank, thread, microseconds(span.begin),
        microseconds(span.end - span.begin), span.step);
    if (span.phase == Phase::bucket) {
      fmt::format_to(std::back_inserter(text_), R"(,"bucket":{},"bytes":{})", span.bucket,
                     span.bytes);
    }
    text_ += "}}";
  }

  std::back_insert_iterator<std::string> next() {
    if (text_.size() > 1 << 20) flush();
    text_ += std::exchange(separator_, ",\n");
    return std::back_inserter(text_);
  }

  io::AtomicFile& file_;
  std::string text_;
  const char* separator_ = "\n";
  int next_thread_ = 1;
};

/// Renames an earlier trace, and returns its new name.
std::string set_aside(const fs::path& path) {
  for (int number = 1;; ++number) {
    std::string name = fmt::format("trace-{}.json", number);
    if (fs::exists(path.parent_path() / name)) continue;
    fs::rename(path, path.parent_path() / name);
    return name;
  }
}

/// All ranks call it together.
ClockReading read_clock(Communicator& communicator) {
  std::array<BarrierTimes, 16> own;
  for (BarrierTimes& times : own) {
    times.entered = Timeline::now();
    communicator.barrier();
    times.left = Timeline::now();
  }
  std::array rank_0 = own;
  communicator.broadcast({rank_0.data(), 2 * std::ssize(rank_0), DType::i64});
  return compare_clocks(own, rank_0);
}

}  // namespace

Tracer::Tracer(Communicator& communicator, Timeline& timeline, std::size_t most)
    : communicator_(communicator), timeline_(timeline), first_(read_clock(communicator)) {
  timeline.trace(std::max<std::size_t>(most / communicator.size(), 1));
}

Trace Tracer::collect() const {
  const ClockReading last = read_clock(communicator_);
  constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
  std::array least{timeline_.cut_at() > 0 ? timeline_.cut_at() : never, first_.time - first_.offset,
                   -std::max(first_.error, last.error)};
  communicator_.all_reduce(least, Reduction::min);
  const auto [cut_at, origin, minus_error] = least;

  std::vector<Span> own;
  for (Span span : timeline_.spans()) {
    if (span.step >= cut_at) continue;
    span.begin = to_common_clock(span.begin, first_, last) - origin;
    span.end = to_common_clock(span.end, first_, last) - origin;
    own.push_back(span);
  }
  Trace trace{.cut_at = cut_at == never ? 0 : cut_at, .clock_error = -minus_error};
  for (const std::string& bytes :
       collectives::gather_text(communicator_, Packer().put(own).take())) {
    trace.ranks.push_back(Unpacker(bytes).vector<Span>());
  }
  return trace;
}

std::string write_trace(const Trace& trace, const std::vector<std::string>& hosts,
                        const fs::path& folder) {
  const fs::path path = folder / "trace.json";
  io::AtomicFile file(path);
  file.write(fmt::format(
      R"({{"displayTimeUnit":"ms","otherData":{{"clock_error_us":{:.3f},"cut_at_step":{}}},)"
      R"("traceEvents":[)",
      microseconds(trace.clock_error), trace.cut_at > 0 ? std::to_string(trace.cut_at) : "null"));
  EventWriter events(file);
  for (std::size_t rank = 0; rank < trace.ranks.size(); ++rank) {
    events.add_rank(rank, name_of_rank(hosts, static_cast<int>(rank)), trace.ranks[rank]);
  }
  events.flush();
  file.write("\n]}\n");

  std::string line = fmt::format("the trace is in {}, for ui.perfetto.dev", path.string());
  if (trace.cut_at > 0) line += fmt::format("; it was full at step {}", trace.cut_at);
  if (fs::exists(path)) line += "; the earlier one is now " + set_aside(path);
  file.commit();
  return line;
}

ClockReading compare_clocks(std::span<const BarrierTimes> own,
                            std::span<const BarrierTimes> rank_0) {
  std::int64_t least = std::numeric_limits<std::int64_t>::min();
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  for (std::size_t index = 0; index < own.size(); ++index) {
    least = std::max(least, own[index].entered - rank_0[index].left);
    most = std::min(most, own[index].left - rank_0[index].entered);
  }
  const std::int64_t offset = least <= 0 && 0 <= most ? 0 : std::midpoint(least, most);
  return {own.back().left, offset, std::max(std::abs(offset - least), std::abs(most - offset))};
}

std::int64_t to_common_clock(std::int64_t time, const ClockReading& first,
                             const ClockReading& last) {
  const double drift = static_cast<double>(last.offset - first.offset) /
                       static_cast<double>(std::max<std::int64_t>(last.time - first.time, 1));
  return time - first.offset - std::llround(drift * static_cast<double>(time - first.time));
}

}  // namespace lockstep
