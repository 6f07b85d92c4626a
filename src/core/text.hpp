// What messages are made of: numbers, lists, ranks, and words from the user.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

/// Such as "12.5 MiB".
std::string format_bytes(std::size_t bytes);

/// Such as "3,274,634".
std::string format_count(std::int64_t count);

/// Such as "1 rank" or "2 ranks".
std::string plural(std::int64_t count, std::string_view noun);

/// Such as "a, b and c", or "a, b, c and 9 more" where there are more than `most`.
std::string format_list(std::span<const std::string> items, std::size_t most = 5);

/// The system's words for the calling thread's errno.
std::string describe_errno();
/// Such as "rank 3 (node-b)". `hosts` has the host name of every rank.
std::string name_of_rank(std::span<const std::string> hosts, std::int64_t rank);
/// The text as one word of a shell's command, in quotes only where it needs them.
std::string shell_quote(std::string_view text);

/// The library's messages name an option as a C++ caller sets it, in backticks:
///
///   Give `FitOptions::skip_bad = 5` or more.
///
/// A program that has other names for the options, such as flags, translates them with a filter.
/// The filter applies to all that the process prints from then on.
using MessageFilter = std::string (*)(std::string_view message);
void set_message_filter(MessageFilter filter);
/// Whether `for_display` would leave the message as it is. It allocates nothing.
bool displays_unchanged(std::string_view message);
/// The message as it is printed: filtered, and harmless to a terminal.
std::string for_display(std::string_view message);

}  // namespace lockstep
