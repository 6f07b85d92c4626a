// Reads and writes options as TOML: the file of --config, and the config.toml that a run keeps.
#pragma once

#include <filesystem>
#include <string>

#include "app/value.hpp"

namespace lockstep::app {

/// Reads a TOML file of options, whose relative paths start at the file's folder. Throws
/// InputError, naming the file and the line.
Layer read_config(const std::filesystem::path& path);

/// Returns a config file that gives these values from any working directory, without those of
/// Scope::launch. The paths in `beside` are relative to the file's folder, and replace those in
/// `values`. Throws InputError if `read_config` would refuse it for its size.
std::string format_config(const Layer& values, const Layer& beside = {});

/// Returns a value as TOML spells it, on one line.
std::string format_value(const Value& value);

}  // namespace lockstep::app
