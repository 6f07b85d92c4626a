// From settings to the library's options, for all commands.
#pragma once

#include <lockstep/models/model_file.hpp>
#include <lockstep/train/trainer.hpp>

#include "app/catalog.hpp"
#include "app/resolve.hpp"

namespace lockstep::app {

inline constexpr auto update_modes =
    std::to_array<Named<UpdateMode>>({{"auto", UpdateMode::automatic},
                                      {"replicated", UpdateMode::replicated},
                                      {"sharded", UpdateMode::sharded}});

inline constexpr auto compressions =
    std::to_array<Named<Compression>>({{"none", Compression::none}, {"bf16", Compression::bf16}});

/// Throws InputError for a device that this build lacks.
StrategyOptions strategy_options(const Settings& settings);
TrainerOptions trainer_options(const Settings& settings);

/// What the options and the labels' scales tell the model. The data has the say on the rest.
models::Task task_of(const Resolved& resolved, const data::Encoding& encoding);

}  // namespace lockstep::app
