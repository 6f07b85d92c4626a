#include "io/hdf5/attributes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "core/fail.hpp"

namespace lockstep::io::hdf5 {
namespace {

/// A fill value of HDF5's own is often an ordinary value, such as 0, -1 or 255. From this size on,
/// it is taken for a marker, as in -999 or 1e20.
constexpr double least_marker = 999;
constexpr hssize_t most_attribute_values = 1024;

struct Attribute {
  Handle handle;
  Handle type;
  H5T_class_t kind;
  std::size_t count;
};

std::optional<Attribute> open_attribute(hid_t object, const char* name) {
  if (checked(H5Aexists(object, name)) == 0) return std::nullopt;
  Handle handle(H5Aopen(object, name, H5P_DEFAULT));
  Handle type(H5Aget_type(handle.get()));
  const H5T_class_t kind = checked(H5Tget_class(type.get()));
  const hssize_t count =
      checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(handle.get())).get()));
  if (count == 0) return std::nullopt;
  if (count > most_attribute_values) reject("its attribute {} has {} values.", name, count);
  return Attribute{std::move(handle), std::move(type), kind, static_cast<std::size_t>(count)};
}

std::vector<std::string> read_texts(hid_t object, const char* name) {
  const std::optional<Attribute> attribute = open_attribute(object, name);
  if (!attribute || attribute->kind != H5T_STRING) return {};
  const hid_t type = attribute->type.get();
  std::vector<std::string> texts;
  if (checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(attribute->count);
    checked(H5Aread(attribute->handle.get(), type, static_cast<void*>(pointers.data())));
    for (char* const text : pointers) {
      texts.emplace_back(text != nullptr ? text : "");
      checked(H5free_memory(text));
    }
    return texts;
  }
  const std::size_t width = H5Tget_size(type);
  std::string all(width * attribute->count, '\0');
  checked(H5Aread(attribute->handle.get(), type, all.data()));
  for (std::size_t at = 0; at < all.size(); at += width) {
    const std::string text = all.substr(at, width);
    texts.push_back(text.substr(0, text.find('\0')));
  }
  return texts;
}

struct Numbers {
  std::vector<double> values;
  bool is_floating = false;
  bool is_f32 = false;
};

/// If `count` is not 0, an attribute that is present must have so many values.
Numbers read_numbers(hid_t dataset, const char* name, std::size_t count) {
  const std::optional<Attribute> attribute = open_attribute(dataset, name);
  if (!attribute) return {};
  const bool is_floating = attribute->kind == H5T_FLOAT;
  if ((!is_floating && attribute->kind != H5T_INTEGER && attribute->kind != H5T_ENUM) ||
      (count > 0 && attribute->count != count)) {
    reject(
        "its attribute {} is not {}. Mend it, or ignore all such attributes with "
        "`OpenOptions::raw_values = true`.",
        name,
        count == 1   ? "one number"
        : count == 2 ? "two numbers"
                     : "a number");
  }
  Numbers numbers{std::vector<double>(attribute->count), is_floating,
                  is_floating && H5Tget_size(attribute->type.get()) == sizeof(float)};
  checked(H5Aread(attribute->handle.get(), H5T_NATIVE_DOUBLE, numbers.values.data()));
  return numbers;
}

/// Returns the name of the first dimension scale of each axis.
std::vector<std::string> scale_names(hid_t dataset) {
  const std::optional<Attribute> attribute = open_attribute(dataset, "DIMENSION_LIST");
  if (!attribute || attribute->kind != H5T_VLEN) return {};
  const Handle type(H5Tvlen_create(H5T_STD_REF_OBJ));
  std::vector<hvl_t> lists(attribute->count);
  checked(H5Aread(attribute->handle.get(), type.get(), lists.data()));
  std::vector<std::optional<hobj_ref_t>> scales;
  for (const hvl_t& list : lists) {
    scales.push_back(list.len > 0 ? std::optional(*static_cast<hobj_ref_t*>(list.p))
                                  : std::nullopt);
    checked(H5free_memory(list.p));
  }
  std::vector<std::string> names;
  for (const std::optional<hobj_ref_t>& scale : scales) {
    std::array<char, 1024> path{};
    // A data set that was copied from another file has references that lead nowhere.
    if (scale && H5Rget_name(dataset, H5R_OBJECT, &*scale, path.data(), path.size() - 1) < 0) {
      throw_deferred();
    }
    const std::string_view name = path.data();
    names.emplace_back(name.substr(name.rfind('/') + 1));
  }
  return names;
}

/// What NetCDF stores for a missing value, unless the variable says otherwise. Bytes have none.
std::optional<double> netcdf_default_fill(DType stored) {
  switch (stored) {  // clang-format off
    case DType::i16: return -32767;
    case DType::u16: return 65535;
    case DType::i32: return -2147483647;
    case DType::u32: return 4294967295;
    case DType::i64: return -9223372036854775806.0;
    case DType::u64: return 18446744073709551614.0;
    case DType::f32:
    case DType::f64: return 9.9692099683868690e36;
    default: return std::nullopt;
  }  // clang-format on
}

std::vector<double> fill_values(hid_t dataset, DType stored) {
  std::vector<double> fills = read_numbers(dataset, "_FillValue", 0).values;
  if (!fills.empty()) return fills;
  if (checked(H5Aexists_by_name(dataset, "/", "_NCProperties", H5P_DEFAULT)) > 0) {
    if (const auto fill = netcdf_default_fill(stored)) fills.push_back(*fill);
  }
  if (size_of(stored) == 1) return fills;
  const Handle creation(H5Dget_create_plist(dataset));
  H5D_fill_value_t state{};
  checked(H5Pfill_value_defined(creation.get(), &state));
  double own = 0;
  if (state == H5D_FILL_VALUE_USER_DEFINED) {
    checked(H5Pget_fill_value(creation.get(), H5T_NATIVE_DOUBLE, &own));
  }
  if (std::abs(own) >= least_marker && fills != std::vector{own}) fills.push_back(own);
  return fills;
}

DType unsigned_form(DType dtype) {
  switch (dtype) {  // clang-format off
    case DType::i8: return DType::u8;
    case DType::i16: return DType::u16;
    case DType::i32: return DType::u32;
    case DType::i64: return DType::u64;
    default: return dtype;
  }  // clang-format on
}

/// Returns an attribute's value as an element would hold it. The f32 nearest to 1e20 is not 1e20.
double as_element(double value, DType stored, DType meant) {
  if (meant != stored && value < 0) {
    return value + std::ldexp(1, 8 * static_cast<int>(size_of(stored)));
  }
  if (!is_floating(stored)) return value;
  std::array<std::byte, sizeof(double)> element{};
  convert(&value, DType::f64, element.data(), stored, 1);
  convert(element.data(), stored, &value, DType::f64, 1);
  return value;
}

/// Whether a bound of packed integers can be meant in the values' own units. It cannot if it is a
/// whole number that no stored one would unpack to.
bool may_be_unpacked(double bound, const Packing& packing) {
  if (bound != std::trunc(bound)) return true;
  const double count = std::ldexp(1, 8 * static_cast<int>(size_of(packing.dtype)));
  const double lowest = unsigned_form(packing.dtype) == packing.dtype ? 0 : -count / 2;
  const auto fits = [&](double number) { return number >= lowest - 1 && number <= lowest + count; };
  return !fits(bound) || fits((bound - packing.offset) / packing.scale);
}

}  // namespace

std::string text_attribute(hid_t object, const char* name) {
  const std::vector<std::string> texts = read_texts(object, name);
  return texts.size() == 1 ? texts[0] : "";
}

std::vector<std::string> axis_names(hid_t dataset, int rank) {
  std::vector<std::string> names = scale_names(dataset);
  std::vector<std::string> labels = read_texts(dataset, "DIMENSION_LABELS");
  names.resize(rank);
  labels.resize(rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (names[axis].empty()) names[axis] = labels[axis];
  }
  return names;
}

Packing packing_of(hid_t dataset, DType stored) {
  const std::string sign = text_attribute(dataset, "_Unsigned");
  Packing packing{.dtype = sign == "true" || sign == "True" ? unsigned_form(stored) : stored};

  const Numbers scale = read_numbers(dataset, "scale_factor", 1);
  const Numbers offset = read_numbers(dataset, "add_offset", 1);
  if (!scale.values.empty()) packing.scale = scale.values[0];
  if (!offset.values.empty()) packing.offset = offset.values[0];
  if (!std::isfinite(packing.scale) || !std::isfinite(packing.offset)) {
    reject("its scale_factor is {} and its add_offset {}. Mend them.", packing.scale,
           packing.offset);
  }
  packing.rounds_to_f32 = (scale.is_f32 || scale.values.empty()) &&
                          (offset.is_f32 || offset.values.empty()) &&
                          (size_of(stored) <= 2 || stored == DType::f32);

  std::vector<double> markers = read_numbers(dataset, "missing_value", 0).values;
  for (const double fill : fill_values(dataset, stored)) markers.push_back(fill);
  for (const double marker : markers) {
    if (!std::isnan(marker)) packing.missing.push_back(as_element(marker, stored, packing.dtype));
  }

  const Numbers range = read_numbers(dataset, "valid_range", 2);
  const bool has_range = !range.values.empty();
  const Numbers least = has_range ? range : read_numbers(dataset, "valid_min", 1);
  const Numbers most = has_range ? range : read_numbers(dataset, "valid_max", 1);
  const auto are_unpacked = [&](const Numbers& bounds) {
    return std::ranges::all_of(bounds.values,
                               [&](double bound) { return may_be_unpacked(bound, packing); });
  };
  packing.bounds_are_unpacked = packing.is_scaled() && !is_floating(stored) &&
                                (least.is_floating || most.is_floating) && are_unpacked(least) &&
                                are_unpacked(most);
  // Packing has moved a value that lay on its bound by up to half a step.
  const auto bound = [&](double value, double outwards) {
    return packing.bounds_are_unpacked ? value + outwards * std::abs(packing.scale) / 2
                                       : as_element(value, stored, packing.dtype);
  };
  if (!least.values.empty()) packing.least = bound(least.values.front(), -1);
  if (!most.values.empty()) packing.most = bound(most.values.back(), 1);
  return packing;
}

}  // namespace lockstep::io::hdf5
