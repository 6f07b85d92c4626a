// All that a process has for reading from stores. Only `Stores` makes one.
#pragma once

#include <memory>
#include <string>

#include "io/random_file.hpp"
#include "io/remote/block_cache.hpp"
#include "io/remote/catalog.hpp"
#include "io/remote/client.hpp"
#include "io/remote/fetcher.hpp"

namespace lockstep::io::remote {

struct Session {
  Session();

  /// Throws an InputError without the name if the object is missing or may not be read.
  SharedObject find(const std::string& name);

  Client client;
  BlockCache cache;
  Catalog catalog;
  Fetcher fetcher;
};

/// The backend of a RandomFile for the object.
std::unique_ptr<const RandomFile::Backend> open_object(const std::string& name, Stores stores);

}  // namespace lockstep::io::remote
