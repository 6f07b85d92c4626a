#include "data/files/open_files.hpp"

#include "core/fail.hpp"

namespace lockstep::data {

void OpenFiles::read(std::size_t file, std::int64_t offset, std::span<std::byte> to) const {
  try {
    open(file)->read(offset, to);
  } catch (const InputError& error) {
    fail("{}: {}", files_[file].name, error.what());
  }
}

void OpenFiles::will_read(std::size_t file, Range bytes) const {
  try {
    open(file)->will_read(bytes.begin, bytes.size());
  } catch (const InputError&) {
    // The read itself will say what is wrong.
  }
}

std::shared_ptr<const io::RandomFile> OpenFiles::open(std::size_t file) const {
  Slot& slot = slots_[file % slots_.size()];
  const std::lock_guard lock(slot.mutex);
  if (!slot.open || slot.file != file) {
    if (files_[file].path.empty()) reject("it is on another host.");
    auto opened = std::make_shared<const io::RandomFile>(files_[file].path);
    if (opened->size() != files_[file].bytes) {
      reject("the file has changed since it was opened. Do not change it during a run.");
    }
    slot.open = std::move(opened);
    slot.file = file;
  }
  return slot.open;
}

}  // namespace lockstep::data
