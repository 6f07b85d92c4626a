#include <optional>
#include <string>

#include <nlohmann/json.hpp>

#include <lockstep/train/checkpoints.hpp>

#include "checkpoint/folder_lock.hpp"
#include "checkpoint/writer.hpp"
#include "core/fail.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {

struct Checkpoints::Impl {
  Impl(Trainer& trainer, const std::filesystem::path& folder, std::int64_t keep)
      : store(folder, [this] { lock->confirm(); }),
        writer(
            trainer.strategy().communicator(), [&trainer] { return trainer.state(); },
            trainer.strategy().rank() == 0 ? &store : nullptr, keep) {}

  std::optional<FolderLock> lock;
  CheckpointStore store;
  CheckpointWriter writer;
  Mark resumed;
  std::int64_t latest = 1;
};

Checkpoints::Checkpoints(Trainer& trainer, const std::filesystem::path& folder, std::int64_t keep)
    : impl_(std::make_unique<Impl>(trainer, folder, keep)) {
  if (keep < 1) reject("cannot keep {} checkpoints", keep);
  const Strategy& strategy = trainer.strategy();
  CheckpointStore& store = impl_->store;
  Json manifest;
  TensorMap state;
  on_rank_0(strategy.communicator(), Wait::while_active, [&] {
    // The lock reports a folder that could not be made.
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    impl_->lock.emplace(folder);
    if (impl_->lock->was_taken_over()) remove_leftovers(folder, [&] { impl_->lock->confirm(); });
    manifest = store.find_newest();
    if (manifest.is_null()) return store.require_no_damage();
    if (!manifest.contains("numbers")) reject("{} belongs to a run of fit", folder.string());
    for (const std::string& line : store.damage()) strategy.print(line);
    state = store.read();
  });
  manifest = Json::parse(strategy.communicator().broadcast_text(manifest.dump()));
  if (!manifest.is_null()) {
    trainer.restore(state);
    impl_->resumed = {manifest.at("step"), manifest.at("numbers")};
    impl_->latest = impl_->resumed.step;
  }
  on_rank_0(strategy.communicator(), Wait::while_active, [&] { store.tidy(); });
}

Checkpoints::~Checkpoints() = default;

const Checkpoints::Mark& Checkpoints::resumed() const {
  return impl_->resumed;
}

void Checkpoints::save(const Mark& mark) {
  if (mark.step < impl_->latest) {
    fail("cannot save step {}: expected {} or a later one", mark.step, impl_->latest);
  }
  impl_->latest = mark.step;
  impl_->writer.save({.step = mark.step, .notes = [numbers = mark.numbers] {
                        return Json{{"numbers", numbers}};
                      }});
}

void Checkpoints::wait() {
  impl_->writer.wait();
}

}  // namespace lockstep
