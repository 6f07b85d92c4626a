// What must be known of all records before any is read. All ranks make each call together.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "data/files/records.hpp"

namespace lockstep::data {

/// What a record looks like.
struct Form {
  /// The shape of an encoded image is that after the transforms.
  StoredInputs input;
  /// How many numbers the label has. 0 for a name.
  std::int64_t label_numbers = 0;
};

/// The commonest form among some records from all over the data, so that a bad one does not set it.
Form usual_form(const Records& records, const OpenOptions& options);

/// Reads every label. Gives each class's name or decimal number, and the first record that has it.
std::map<std::string, std::int64_t> find_classes(const Records& records, const Form& form,
                                                 const OpenOptions& options);

/// Refuses a class that is not given as the others are: as text, or as so many numbers. It leaves
/// a number's digits in `label.name`.
void check_class(RecordLabel& label, const Form& form);

/// Leaves in `label.numbers` the values that it stands for.
void number_values(RecordLabel& label);

}  // namespace lockstep::data
