#include "train/timeline/trace.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>
#include <set>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "io/atomic_file.hpp"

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

  void add_rank(std::size_t rank, const std::string& host, std::vector<Span> spans) {
    // A span before those that it holds, as viewers expect.
    std::ranges::sort(spans, {}, [](const Span& span) { return std::pair(span.begin, -span.end); });
    std::set<int> lanes{0};
    for (const Span& span : spans) lanes.insert(lane_of(span));

    // Viewers take a thread's id to be unique among all processes, and 0 for the idle thread.
    const int first = next_thread_;
    next_thread_ += *lanes.rbegin() + 1;
    describe("process", rank, first, fmt::format("rank {} ({})", rank, host));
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

/// Returns its new name.
std::string set_aside(const fs::path& path) {
  for (int number = 1;; ++number) {
    std::string name = fmt::format("trace-{}.json", number);
    if (fs::exists(path.parent_path() / name)) continue;
    fs::rename(path, path.parent_path() / name);
    return name;
  }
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
  for (const std::string& bytes : communicator_.all_gather_text(
           {reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Span)})) {
    std::vector<Span>& spans = trace.ranks.emplace_back(bytes.size() / sizeof(Span));
    std::ranges::copy(bytes, reinterpret_cast<char*>(spans.data()));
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
    events.add_rank(rank, hosts.at(rank), trace.ranks[rank]);
  }
  events.flush();
  file.write("\n]}\n");

  std::string line = fmt::format("the trace is in {}, for ui.perfetto.dev", path.string());
  if (trace.cut_at > 0) line += fmt::format("; it was full at step {}", trace.cut_at);
  if (fs::exists(path)) line += "; the earlier one is now " + set_aside(path);
  file.commit();
  return line;
}

}  // namespace lockstep
