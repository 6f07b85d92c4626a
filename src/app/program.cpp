#include "app/program.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include <fmt/core.h>

#include "app/value.hpp"

namespace lockstep::app {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// A recipe says how to train. Where the data is, or the run goes, is for the user to say.
bool suits_recipe(const Option& option) {
  for (const OptionGroup& group : option_groups()) {
    if (is_among(group.title, {"Length", "Update"}) &&
        std::ranges::count(group.options, option.name, &Option::name) > 0) {
      return true;
    }
  }
  return is_among(option.name, {"dropout", "batch-norm", "augment"});
}

/// Removes the first word from the text, and returns it. "--name=value" has two.
std::string_view take_word(std::string_view& text) {
  constexpr std::string_view gaps = " \t\r\n=";
  text.remove_prefix(std::min(text.find_first_not_of(gaps), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(gaps));
  text.remove_prefix(word.size());
  return word;
}

Recipe read_recipe(const OwnModel& model) {
  Recipe recipe = plain_model().recipe;
  std::string_view text = model.recipe;
  for (std::string_view word; !(word = take_word(text)).empty();) {
    const Option* const option = word.starts_with("--") ? find_option(word.substr(2)) : nullptr;
    if (option == nullptr || !suits_recipe(*option)) {
      throw InputError(
          fmt::format("the recipe of {} has \"{}\".\nA recipe takes the options of the groups "
                      "Length and Update, --dropout, --batch-norm and --augment.",
                      model.name, word));
    }
    const std::string_view value = take_word(text);
    if (!parse(*option, value)) {
      throw InputError(fmt::format("the recipe of {}, {}: expected {}, found \"{}\"", model.name,
                                   word, describe_values(*option), value));
    }
    if (option->name == "optimizer") {
      recipe.optimizer = value;
      continue;
    }
    Defaults& part =
        is_among(option->name, {"lr", "min-lr", "weight-decay"}) ? recipe.tuning : recipe.general;
    std::erase_if(part, [&](const auto& earlier) {
      return is_among(earlier.first, {option->name, option->rival});
    });
    part.emplace_back(option->name, value);
  }
  return recipe;
}

void check_name(const Program& program, const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '-' || letter == '_');
  };
  if (name.empty() || name.front() == '-' || !std::ranges::all_of(name, is_plain)) {
    throw InputError(
        fmt::format("\"{}\" cannot name a model.\nTake letters and digits, with - or _ between "
                    "them, so that it is no file's name.",
                    name));
  }
  if (std::ranges::count(program.models(), name, &ModelEntry::name) > 0) {
    throw InputError(fmt::format("two models are named {}{}.\nGive yours another name.", name,
                                 program.find_own(name) ? "" : ", of which one is built in"));
  }
}

}  // namespace

std::vector<ModelEntry> Program::models() const {
  std::vector<ModelEntry> all = own_models;
  all.insert(all.end(), built_in_models().begin(), built_in_models().end());
  return all;
}

const ModelEntry* Program::find_own(std::string_view model) const {
  const auto found = std::ranges::find(own_models, model, &ModelEntry::name);
  return found != own_models.end() ? &*found : nullptr;
}

Program program_of(std::string name, std::span<const OwnModel> models) {
  Program program{.name = std::move(name)};
  for (const OwnModel& model : models) {
    check_name(program, model.name);
    const models::Architecture architecture(model.forward, model.standard);
    program.own_models.push_back(
        {.name = model.name,
         .recipe = model.recipe.empty() ? entry_for(architecture).recipe : read_recipe(model),
         .architecture = architecture});
  }
  return program;
}

}  // namespace lockstep::app
