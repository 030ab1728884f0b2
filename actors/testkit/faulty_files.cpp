#include "actors/testkit/faulty_files.hpp"

#include <fmt/core.h>

namespace troupe::detail {

void FaultyFiles::lose_unsynced(testkit::Loss loss) {
  disk_.lose_unsynced(
      [&](std::uint64_t count) { return loss == testkit::Loss::all ? 0 : chooser_.below(count); });
}

bool FaultyFiles::power_fails(const char* occasion) {
  if (is_off()) return true;
  power_cut_ = faults_.trigger(FaultRule::Kind::cut_power);
  if (power_cut_ == nullptr) return false;
  history_.annotate(fmt::format("fault: the power fails at {}", occasion));
  lose_unsynced(power_cut_->loss);
  return true;
}

std::int64_t FaultyFiles::write(int descriptor, Bytes bytes) {
  if (power_fails("a write")) return -EIO;
  if (is_active(filled_by_)) return -ENOSPC;
  std::size_t taken = bytes.size();
  filled_by_ = faults_.trigger(FaultRule::Kind::fill_disk);
  if (filled_by_ != nullptr) {
    taken = chooser_.below(taken);
    history_.annotate(
        fmt::format("fault: the disk is full after {} of {} bytes", taken, bytes.size()));
    if (taken == 0) return -ENOSPC;
  } else if (taken > 1 && faults_.trigger(FaultRule::Kind::short_write) != nullptr) {
    taken = 1 + chooser_.below(taken - 1);
    history_.annotate(fmt::format("fault: a write takes {} of {} bytes", taken, bytes.size()));
  }
  return disk_.write(descriptor, bytes.first(taken));
}

}  // namespace troupe::detail
