#include "data/files/open_files.hpp"

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

/// Refuses a file whose bytes have changed. If there is no hash of every byte to compare, a new
/// modification time counts as a change.
void require_same(const io::RandomFile& file, const Snapshot& was) {
  constexpr const char* remedy = "Do not change it during a run.";
  const FileDigest& digest = was.digest;
  if (file.size() < digest.bytes) reject("the file has shrunk since it was opened. {}", remedy);
  file.wait_for_next_tick();
  if (sample_hash(file) != digest.sampled ||
      (digest.whole != 0 && whole_hash(file) != digest.whole)) {
    reject("the file has changed since it was opened. {}", remedy);
  }
  if (digest.whole == 0 && file.stamp().modified != was.stamp.modified) {
    reject("the file has been written to or touched since it was opened. {}", remedy);
  }
}

}  // namespace

void OpenFiles::read(std::size_t file, std::int64_t offset, std::span<std::byte> to) const {
  // Some file systems never give the same stamp twice.
  constexpr int most_tries = 20;
  try {
    std::shared_ptr<const io::RandomFile> opened;
    for (int tries = 0; tries < most_tries; ++tries) {
      opened = open(file, opened.get());
      try {
        opened->read(offset, to);
        if (opened->is_unchanged()) return;
      } catch (const InputError&) {
        if (opened->is_unchanged()) throw;
      }
    }
    reject("the file keeps changing. Do not change it during a run.");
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

std::shared_ptr<const io::RandomFile> OpenFiles::open(std::size_t file,
                                                      const io::RandomFile* stale) const {
  Slot& slot = slots_[file % slots_.size()];
  const std::lock_guard lock(slot.mutex);
  if (!slot.open || slot.file != file || slot.open.get() == stale) {
    if (files_[file].path.empty()) reject("it is on another host.");
    auto opened = std::make_shared<const io::RandomFile>(files_[file].path);
    const Snapshot& was = files_[file].snapshot;
    if (opened->stamp() != was.stamp && opened->stamp() != stamps_[file]) {
      require_same(*opened, was);
      stamps_[file] = opened->stamp();
    }
    slot.open = std::move(opened);
    slot.file = file;
  }
  return slot.open;
}

}  // namespace lockstep::data
