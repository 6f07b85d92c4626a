#include "models/file/inputs.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/core/error.hpp>
#include <lockstep/nn/math.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::models {
namespace {

template <class Named>
std::string list_names(const std::vector<Named>& inputs) {
  std::vector<std::string> names;
  for (const Named& input : inputs) names.push_back('"' + input.name + '"');
  return fmt::format("[{}]", fmt::join(names, ", "));
}

StatedInput read_input(Table table) {
  StatedInput input{.name = table.text("name").value_or(""), .location = table.location()};
  if (table.has("shape")) input.shape = read_shape(table, "shape");
  input.ids = table.has("vocabulary");
  if (input.ids) input.vocabulary = table.integer("vocabulary", any_size);
  table.finish();
  if (input.name.empty()) input.location.refuse("the key \"name\" is missing");
  return input;
}

/// The fields of a task that lists none. Only the first can have the data's shape.
std::vector<Input> assumed_fields(const std::vector<StatedInput>& stated, const Task& task) {
  std::vector<Input> fields;
  for (const StatedInput& input : stated) {
    const std::optional<Shape> shape = fields.empty() && task.input ? task.input : input.shape;
    if (!shape && stated.size() == 1 && input.name == "input") {
      input.location.refuse(
          "the shape of an example is not known.\nState it at the top, as in input = [1, 28, 28].");
    }
    if (!shape) {
      input.location.refuse(
          "the shape of the input \"{0}\" is not known.\nGive data that has it, or state it, as in "
          "{{ name = \"{0}\", shape = [4] }}.",
          input.name);
    }
    fields.push_back({input.name, *shape, input.ids ? DType::i32 : DType::f32});
  }
  return fields;
}

std::size_t index_of_input(const std::vector<StatedInput>& stated, const std::string& name) {
  return static_cast<std::size_t>(std::ranges::find(stated, name, &StatedInput::name) -
                                  stated.begin());
}

Shape fitted_shape(const StatedInput& input, Shape shape) {
  if (input.shape) {
    check_shape(*input.shape, shape, input.location);
    return *input.shape;
  }
  const int rank = input.reader.rank;
  while (rank > 0 && shape.rank() > rank && shape[0] == 1) shape = shape.slice(1, shape.rank());
  return input.reader.channels && shape.rank() + 1 == rank ? shape.prepend(1) : shape;
}

}  // namespace

bool names_inputs(Table& top) {
  return top.has_tables("input") || top.has_text("input");
}

std::vector<StatedInput> read_inputs(Table& top) {
  std::vector<StatedInput> inputs;
  if (top.has_tables("input")) {
    for (const Table& table : top.tables("input")) inputs.push_back(read_input(table));
  } else {
    for (const std::string& name : top.texts("input"))
      inputs.push_back({name, top.location("input")});
  }
  return inputs;
}

Shape read_shape(Table& table, std::string_view key) {
  const std::vector<std::int64_t> sizes = table.integers(key, any_size, {1, Shape::max_rank - 1});
  try {
    return Shape(sizes);
  } catch (const InputError& error) {
    table.location(key).refuse("{}", error.what());
  }
}

void check_shape(const Shape& stated, const Shape& found, const Location& location) {
  if (squeezed(stated) == squeezed(found)) return;
  location.refuse(
      "the model takes {}, and an example of the data is {}.\nLeave the shape out to take the "
      "data's.",
      to_string(stated), to_string(found));
}

std::vector<Feed> match_inputs(const std::vector<StatedInput>& stated, const Task& task) {
  const std::vector<Input> fields =
      task.inputs.empty() ? assumed_fields(stated, task) : task.inputs;
  const Location& location = stated.front().location;
  if (fields.size() != stated.size()) {
    location.refuse(
        "the model takes {}, and the data has {}.\nName the same ones in both, as in inputs = {} "
        "at the top of the file.",
        plural(std::ssize(stated), "input"), fields.size(),
        fields.size() > stated.size() ? list_names(fields) : list_names(stated));
  }
  const bool by_name =
      std::ranges::is_permutation(fields, stated, {}, &Input::name, &StatedInput::name);
  std::vector<Feed> feeds;
  for (Input field : fields) {
    const std::size_t namesake = index_of_input(stated, field.name);
    const std::size_t index = by_name ? namesake : feeds.size();
    if (namesake != index && namesake < stated.size()) {
      location.refuse(
          "the model's inputs are {}, and the data's are {}.\nGive them the same names, or the "
          "same order.",
          list_names(stated), list_names(fields));
    }
    field.shape = fitted_shape(stated[index], field.shape);
    feeds.push_back({field, index});
  }
  return feeds;
}

std::vector<Value> declare_inputs(Graph& graph, const std::vector<StatedInput>& stated,
                                  const std::vector<Feed>& feeds) {
  std::vector<Value> values(stated.size());
  for (const auto& [field, index] : feeds) {
    const Value x = graph.input(field.name, field.shape, field.dtype);
    const StatedInput& input = stated[index];
    values[index] = input.vocabulary ? as_ids(x, *input.vocabulary)
                                     : nn::cast(x, input.ids ? DType::i32 : DType::f32);
  }
  return values;
}

Value as_ids(Value x, std::int64_t count) {
  x.graph().limit(x, {0, count});
  return nn::cast(x, DType::i32);
}

}  // namespace lockstep::models
