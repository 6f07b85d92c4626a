// From the settings to the library's options for reading files.
#pragma once

#include <lockstep/data/datasets.hpp>

#include "app/catalog.hpp"

namespace lockstep::app {

inline constexpr auto layouts = std::to_array<Named<data::ChannelLayout>>(
    {{"channels-first", data::ChannelLayout::channels_first},
     {"channels-last", data::ChannelLayout::channels_last}});

inline constexpr auto input_types = std::to_array<Named<DType>>({{"u8", DType::u8},
                                                                 {"i8", DType::i8},
                                                                 {"u16", DType::u16},
                                                                 {"i16", DType::i16},
                                                                 {"u32", DType::u32},
                                                                 {"i32", DType::i32},
                                                                 {"u64", DType::u64},
                                                                 {"i64", DType::i64},
                                                                 {"f16", DType::f16},
                                                                 {"bf16", DType::bf16},
                                                                 {"f32", DType::f32},
                                                                 {"f64", DType::f64}});

/// By --format, or else by the names as far as they tell the kind of data.
FileFormat format_of(const Settings& settings, const data::Paths& paths);

/// By --format or by the names. Format::by_extension for text, or if neither tells.
data::Format file_format(const Settings& settings, const data::Paths& paths);

/// Whether these are CSV or TSV files.
bool are_tables(const Settings& settings, const data::Paths& paths);

/// The same, but also where nothing tells, as on a host that has none of the files.
bool may_be_tables(const Settings& settings, const data::Paths& paths);

/// Those of validation and prediction. Throws InputError for a bad list.
data::Transforms evaluation_transforms(const Settings& settings);
data::Transforms training_transforms(const Settings& settings);

/// That of --input-type, if it is given.
std::optional<DType> input_type(const Settings& settings);

/// All but the format, the transforms, the ranks and what differs for validation data.
data::OpenOptions open_options(const Settings& settings);

}  // namespace lockstep::app
