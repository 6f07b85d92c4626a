// CIFAR-10's binary version: no header, and records of a label from 0 to 9 and three planes of
// 32 by 32 bytes.
#pragma once

#include <cstdint>
#include <string_view>

#include "data/files/record.hpp"

namespace lockstep::data::cifar10 {

constexpr std::int64_t record_bytes = 1 + 3 * 32 * 32;

/// The records in a file of this size. Throws InputError unless they are whole.
std::int64_t count_records(std::int64_t bytes);

/// Reads `record_bytes` bytes, into which the record's input will point.
void parse(std::string_view bytes, Record& to);

}  // namespace lockstep::data::cifar10
