// An Encoding as the JSON that a run keeps. Every later release must read it, so keys may be added,
// and any other change is a new version.
#include <algorithm>
#include <array>
#include <memory>

#include <nlohmann/json.hpp>

#include <lockstep/data/encoding.hpp>

#include "core/fail.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;
using tables::Column;
using tables::Content;
using tables::Use;

constexpr int format_version = 1;
constexpr std::array<std::string_view, 3> use_words{"none", "input", "label"};
constexpr std::array<std::string_view, 3> content_words{"numbers", "names", "declared names"};
constexpr std::array<std::string_view, 2> target_words{"classes", "values"};
constexpr std::array<std::string_view, 2> decimal_words{"point", "comma"};
constexpr std::array<std::string_view, 2> layout_words{"channels-first", "channels-last"};

template <class Enum>
Enum read_choice(const Json& json, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  if (found == names.end()) reject("the encoding has the unknown word {}", json.dump());
  return static_cast<Enum>(found - names.begin());
}

Json write_shape(const Shape& shape) {
  return std::vector(shape.begin(), shape.end());
}

Shape read_shape(const Json& json) {
  return Shape(json.get<std::vector<std::int64_t>>());
}

DType read_type(const Json& json) {
  std::vector<std::string_view> names;
  for (int type = 0; type <= static_cast<int>(DType::f64); ++type) {
    names.push_back(to_string(static_cast<DType>(type)));
  }
  return read_choice<DType>(json, names);
}

Json write_storage(const Storage& storage) {
  return {{"input_type", to_string(storage.input_type)},
          {"pixels", storage.pixels},
          {"layout", layout_words[static_cast<int>(storage.layout)]},
          {"first_label", storage.first_label},
          {"least", storage.least},
          {"most", storage.most},
          {"target_channels", storage.target_channels}};
}

Storage read_storage(const Json& json) {
  Storage storage;
  storage.input_type = read_type(json.at("input_type"));
  storage.layout = read_choice<ChannelLayout>(json.at("layout"), layout_words);
  json.at("pixels").get_to(storage.pixels);
  json.at("first_label").get_to(storage.first_label);
  json.at("least").get_to(storage.least);
  json.at("most").get_to(storage.most);
  json.at("target_channels").get_to(storage.target_channels);
  if (storage.target_channels < 1) reject("the encoding's targets have no channels");
  return storage;
}

Json write_table(const TableEncoding& table) {
  Json columns = Json::array();
  for (const Column& column : table.columns) {
    Json& json = columns.emplace_back(
        Json{{"name", column.name}, {"use", use_words[static_cast<int>(column.use)]}});
    if (column.use == Use::none) continue;
    json["content"] = content_words[static_cast<int>(column.content)];
    if (column.content != Content::numbers) {
      json["categories"] = column.categories;
    } else {
      json.update({{"mean", column.mean}, {"offset", column.offset}, {"scale", column.scale}});
    }
  }
  Json json{
      {"columns", columns},         {"labels", table.labels},
      {"header", table.has_header}, {"targets", target_words[static_cast<int>(table.targets)]},
      {"missing", table.missing},   {"shape", write_shape(table.shape)}};
  if (!table.missing_numbers.empty()) json["missing_numbers"] = table.missing_numbers;
  if (table.decimal != 0) json["decimal"] = table.decimal == ',' ? "comma" : "point";
  return json;
}

Column read_column(const Json& json) {
  Column column{.name = json.at("name"), .use = read_choice<Use>(json.at("use"), use_words)};
  if (column.use == Use::none) return column;
  column.content = read_choice<Content>(json.at("content"), content_words);
  if (column.content != Content::numbers) {
    column.set_categories(json.at("categories").get<std::vector<std::string>>());
  } else {
    json.at("mean").get_to(column.mean);
    json.at("offset").get_to(column.offset);
    json.at("scale").get_to(column.scale);
  }
  return column;
}

/// Whether the parts agree. Rows are written into buffers by this encoding, so it must be checked.
bool is_consistent(const TableEncoding& table) {
  std::int64_t inputs = 0;
  std::vector<std::size_t> labels;
  for (std::size_t index = 0; index < table.columns.size(); ++index) {
    const Column& column = table.columns[index];
    if (column.scale <= 0 || !std::ranges::is_sorted(column.categories)) return false;
    if (column.use == Use::label && !column.categories.empty()) return false;
    if (column.use == Use::label) labels.push_back(index);
    inputs += column.width();
  }
  return inputs > 0 && inputs == table.shape.elements() &&
         std::ranges::is_permutation(labels, table.labels) &&
         (labels.size() <= 1 || table.targets == Targets::values);
}

TableEncoding read_table(const Json& json) {
  TableEncoding table{.has_header = json.at("header"),
                      .targets = read_choice<Targets>(json.at("targets"), target_words),
                      .shape = read_shape(json.at("shape"))};
  for (const Json& column : json.at("columns")) table.columns.push_back(read_column(column));
  json.at("labels").get_to(table.labels);
  json.at("missing").get_to(table.missing);
  table.missing_numbers = json.value("missing_numbers", std::vector<double>());
  if (json.contains("decimal"))
    table.decimal = ".,"[read_choice<int>(json.at("decimal"), decimal_words)];
  if (!is_consistent(table)) reject("the encoding's columns do not agree with one another");
  return table;
}

Json write_scales(const std::vector<Target>& scales) {
  Json json = Json::array();
  for (const Target& one : scales) json.push_back({{"offset", one.offset}, {"scale", one.scale}});
  return json;
}

std::vector<Target> read_scales(const Json& json, const char* key) {
  std::vector<Target> scales;
  for (const Json& one : json.value(key, Json::array())) {
    scales.push_back({"", one.at("offset").get<double>(), one.at("scale").get<double>()});
    if (scales.back().scale <= 0) reject("the encoding has a scale that is not positive");
  }
  return scales;
}

LabelField read_field(const Json& json) {
  const LabelField field{read_shape(json.at("shape")), read_shape(json.at("stored")),
                         json.at("channels").get<std::int64_t>()};
  if (field.shape.rank() == 0 || field.shape.elements() != field.stored.elements() ||
      (field.channels != 1 && field.channels != field.shape[0])) {
    reject("the shapes of the encoding's labels do not agree with one another");
  }
  return field;
}

/// Writes what each of several inputs has. A key is left out where it is not needed, since a run
/// that resumes must write the bytes that an earlier release did.
Json write_input(const Encoding& encoding) {
  Json json{{"input", write_shape(encoding.input)}};
  if (encoding.storage) json["storage"] = write_storage(*encoding.storage);
  if (!encoding.input_name.empty()) json["input_name"] = encoding.input_name;
  if (!encoding.input_scales.empty()) json["input_scales"] = write_scales(encoding.input_scales);
  return json;
}

Encoding read_input(const Json& json) {
  Encoding encoding{.input = read_shape(json.at("input")),
                    .input_scales = read_scales(json, "input_scales"),
                    .input_name = json.value("input_name", "")};
  if (json.contains("storage")) encoding.storage = read_storage(json.at("storage"));
  return encoding;
}

}  // namespace

std::string to_json(const Encoding& encoding) {
  Json json = write_input(encoding);
  json["format_version"] = format_version;
  json["classes"] = encoding.classes;
  if (!encoding.transforms.empty()) json["transforms"] = encoding.transforms;
  if (encoding.table) json["table"] = write_table(*encoding.table);
  if (!encoding.table && !encoding.targets.empty())
    json["targets"] = write_scales(encoding.targets);
  if (const std::optional<LabelField>& field = encoding.field) {
    json["field"] = {{"shape", write_shape(field->shape)},
                     {"stored", write_shape(field->stored)},
                     {"channels", field->channels}};
  }
  for (const Encoding& input : encoding.more_inputs)
    json["more_inputs"].push_back(write_input(input));
  try {
    return json.dump(1) + '\n';
  } catch (const Json::type_error&) {
    reject("the name of a class, or a word of `TableOptions::missing`, is not UTF-8. Rename it.");
  }
}

Encoding encoding_from_json(std::string_view text) {
  try {
    const Json json = Json::parse(text);
    if (const int version = json.at("format_version"); version != format_version) {
      reject("the encoding has format {}, and this release reads format {}", version,
             format_version);
    }
    Encoding encoding = read_input(json);
    encoding.transforms = json.value("transforms", "");
    json.at("classes").get_to(encoding.classes);
    encoding.targets = read_scales(json, "targets");
    if (json.contains("field")) encoding.field = read_field(json.at("field"));
    for (const Json& input : json.value("more_inputs", Json::array())) {
      encoding.more_inputs.push_back(read_input(input));
    }
    if (json.contains("table")) {
      encoding.table = std::make_shared<TableEncoding>(read_table(json.at("table")));
      encoding.targets = tables::targets_of(*encoding.table);
    }
    return encoding;
  } catch (const Json::exception& error) {
    reject("the encoding is damaged: {}", error.what());
  }
}

}  // namespace lockstep::data
