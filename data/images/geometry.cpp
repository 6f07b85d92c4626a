#include "data/images/geometry.hpp"

#include <algorithm>
#include <cmath>

#include <lockstep/core/random.hpp>

#include "data/images/decoder.hpp"

namespace lockstep::data::images {
namespace {

/// The sum of a triangle of height 1 at the centers of the pixels from `begin` to `end`.
double triangle_sum(double center, double radius, double begin, double end) {
  const double middle = std::clamp(std::floor(center + 0.5), begin, end);
  const double distances = (middle - begin) * (center - (begin + middle) / 2) +
                           (end - middle) * ((middle + end) / 2 - center);
  return end - begin - distances / radius;
}

/// Rounds as Python's `round` does, which torchvision uses.
std::int64_t round_to_even(double value) {
  return std::llrint(value);
}

/// Applies one transform after the other to a view.
class OpApplier {
 public:
  OpApplier(const ExampleKey& key, View& view)
      : random_(key.seed, Purpose::named("transforms"), key.epoch, key.id),
        rows_(view.rows),
        columns_(view.columns) {}

  void operator()(const Resize& op) {
    rows_.resize(op.size.height);
    columns_.resize(op.size.width);
  }

  void operator()(const ResizeShorter& op) {
    const std::int64_t shorter = std::min(rows_.size(), columns_.size());
    for (Axis* axis : {&rows_, &columns_}) axis->resize(axis->size() * op.length / shorter);
  }

  void operator()(const CenterCrop& op) {
    const auto crop = [](Axis& axis, std::int64_t size) {
      const std::int64_t spare = axis.size() - size;
      axis.crop(spare < 0 ? spare / 2 : round_to_even(static_cast<double>(spare) / 2), size);
    };
    crop(rows_, op.size.height);
    crop(columns_, op.size.width);
  }

  void operator()(const RandomCrop& op) {
    const Size spare{rows_.size() + 2 * op.padding - op.size.height,
                     columns_.size() + 2 * op.padding - op.size.width};
    if (spare.height < 0 || spare.width < 0) {
      throw_bad_image(
          "an image of {}x{} pixels is too small for a random crop of {}x{}. Put a resize before "
          "the crop, or give it more padding.",
          rows_.size(), columns_.size(), op.size.height, op.size.width);
    }
    rows_.crop(up_to(spare.height) - op.padding, op.size.height);
    columns_.crop(up_to(spare.width) - op.padding, op.size.width);
  }

  void operator()(const RandomResizedCrop& op) {
    crop_random_area(op.least_area);
    (*this)(Resize{op.size});
  }

  void operator()(const Flip& op) {
    if (between(0, 1) < op.probability) columns_.flip();
  }

 private:
  double between(double least, double most) {
    return least + (most - least) * random_.uniform(drawn_++);
  }
  std::int64_t up_to(std::int64_t most) {
    return static_cast<std::int64_t>(between(0, static_cast<double>(most + 1)));
  }

  /// Takes a crop of random area, whose aspect ratio lies between 3/4 and 4/3.
  void crop_random_area(double least_area) {
    constexpr double widest = 4.0 / 3;
    constexpr int attempts = 10;
    const auto height = static_cast<double>(rows_.size());
    const auto width = static_cast<double>(columns_.size());
    for (int attempt = 0; attempt < attempts; ++attempt) {
      const double area = height * width * between(least_area, 1);
      const double ratio = std::pow(widest, between(-1, 1));
      const Size size{round_to_even(std::sqrt(area / ratio)),
                      round_to_even(std::sqrt(area * ratio))};
      if (size.height < 1 || size.height > rows_.size()) continue;
      if (size.width < 1 || size.width > columns_.size()) continue;
      rows_.crop(up_to(rows_.size() - size.height), size.height);
      columns_.crop(up_to(columns_.size() - size.width), size.width);
      return;
    }
    // Falls back on the largest central crop whose ratio is allowed.
    const auto crop = [](Axis& axis, double other) {
      const std::int64_t size = std::min(axis.size(), round_to_even(other * widest));
      axis.crop((axis.size() - size) / 2, size);
    };
    crop(rows_, width);
    crop(columns_, height);
  }

  Random random_;
  std::int64_t drawn_ = 0;
  Axis& rows_;
  Axis& columns_;
};

}  // namespace

Axis::Axis(std::int64_t size)
    : size_(size),
      stored_size_(size),
      shown_{0, size},
      window_{0, static_cast<double>(size)},
      picture_(window_) {}

void Axis::crop(std::int64_t offset, std::int64_t size) {
  if (mirrored_) offset = size_ - offset - size;
  origin_ += static_cast<double>(offset) * step_;
  shown_ = {std::clamp<std::int64_t>(shown_.begin - offset, 0, size),
            std::clamp<std::int64_t>(shown_.end - offset, 0, size)};
  size_ = size;
}

Axis::Interval Axis::stored_under(std::int64_t begin, std::int64_t end) const {
  if (begin == end) return {};
  const double from = origin_ + static_cast<double>(begin) * step_;
  const double to = origin_ + static_cast<double>(end) * step_;
  const double middle = std::floor((from + to) / 2);
  return {std::min(std::round(from), middle), std::max(std::round(to), middle + 1)};
}

void Axis::resize(std::int64_t size) {
  const Interval shown = stored_under(shown_.begin, shown_.end);
  picture_ = {std::clamp(shown.begin, picture_.begin, picture_.end),
              std::clamp(shown.end, picture_.begin, picture_.end)};
  window_ = stored_under(0, size_);
  step_ *= static_cast<double>(size_) / static_cast<double>(size);
  size_ = size;
  shown_ = {0, size};
}

void Axis::downscale_stored(int factor) {
  stored_size_ = (stored_size_ + factor - 1) / factor;
  origin_ /= factor;
  step_ /= factor;
  for (Interval* interval : {&window_, &picture_}) {
    if (interval->begin == interval->end) continue;
    *interval = {std::floor(interval->begin / factor), std::ceil(interval->end / factor)};
  }
}

void Axis::find_taps(Taps& taps) const {
  const double radius = std::max(step_, 1.0);
  const auto center_of = [&](std::int64_t i) {
    return origin_ + (static_cast<double>(i) + 0.5) * step_;
  };
  const auto reach = [&](std::int64_t i, const Interval& within) {
    return Interval{std::clamp(std::floor(center_of(i) - radius + 0.5), within.begin, within.end),
                    std::clamp(std::ceil(center_of(i) + radius - 0.5), within.begin, within.end)};
  };
  const auto sources = [&](std::int64_t i) {
    const Interval interval = reach(i, picture_);
    return Range{static_cast<std::int64_t>(interval.begin),
                 static_cast<std::int64_t>(interval.end)};
  };

  taps.used = {sources(shown_.begin).begin, sources(shown_.end - 1).end};
  const bool black = shown_.size() == 0 || taps.used.size() <= 0;
  if (black) taps.used = {0, 1};
  taps.width = 1;
  for (std::int64_t i = shown_.begin; i < shown_.end; ++i) {
    taps.width = std::max(taps.width, sources(i).size());
  }
  // This is enough for any crop, so that a stream of equal images allocates only once.
  taps.weights.reserve(4 * (stored_size_ + size_));
  taps.weights.assign(size_ * taps.width, 0);
  taps.starts.assign(size_, 0);
  if (black) return;

  for (std::int64_t i = shown_.begin; i < shown_.end; ++i) {
    const double center = center_of(i);
    const Interval seen = reach(i, window_);
    const double sum = triangle_sum(center, radius, seen.begin, seen.end);
    if (sum <= 0) continue;
    const Range from = sources(i);
    const std::int64_t start = std::min(from.begin, taps.used.end - taps.width);
    const std::int64_t pixel = mirrored_ ? size_ - 1 - i : i;
    taps.starts[pixel] = static_cast<std::int32_t>(start - taps.used.begin);
    for (std::int64_t j = from.begin; j < from.end; ++j) {
      const double height = 1 - std::abs(static_cast<double>(j) + 0.5 - center) / radius;
      taps.weights[pixel * taps.width + j - start] = static_cast<float>(height / sum);
    }
  }
}

void apply(const std::vector<GeometricOp>& ops, const ExampleKey& key, View& view) {
  OpApplier applier(key, view);
  for (const GeometricOp& op : ops) std::visit(applier, op);
}

}  // namespace lockstep::data::images
