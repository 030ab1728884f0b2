#include "io/safetensors/checkpoint_series.hpp"

#include <algorithm>
#include <charconv>

namespace troupe::detail {
namespace {

constexpr std::string_view prefix = "step-";

std::string file_name(std::int64_t step, std::string_view suffix = "") {
  return fmt::format("{}{}.safetensors{}", prefix, step, suffix);
}

/// Newest first.
std::vector<std::int64_t> steps_in(FileSystem& files, const Path& directory,
                                   std::string_view suffix = "") {
  std::vector<std::int64_t> steps;
  for (const std::string& name : list_directory(files, directory)) {
    if (!name.starts_with(prefix)) continue;
    std::int64_t step = -1;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == file_name(step, suffix)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

}  // namespace

void save_to_series(FileSystem& files, const Path& directory, const Checkpoint& checkpoint,
                    int keep) {
  make_directories(files, directory);
  // With a checkpoint in it, an earlier save has done this.
  if (steps_in(files, directory).empty()) sync_directories_above(files, directory);
  write_checkpoint(files, directory / file_name(checkpoint.step), checkpoint);
  for (const std::int64_t step : steps_in(files, directory)) {
    if (step <= checkpoint.step && keep-- <= 0) remove_file(files, directory / file_name(step));
  }
  for (const std::int64_t step : steps_in(files, directory, partial_suffix)) {  // Left by a crash.
    remove_file(files, directory / file_name(step, partial_suffix));
  }
}

std::optional<Checkpoint> load_from_series(FileSystem& files, const Path& directory,
                                           std::vector<Error>& skipped) {
  for (const std::int64_t step : steps_in(files, directory)) {
    try {
      return read_checkpoint(files, directory / file_name(step));
    } catch (const Error& error) {
      if (error.code() != Errc::bad_format) throw;
      skipped.push_back(error);
    }
  }
  if (skipped.empty()) return std::nullopt;
  fail(Errc::bad_format, "every checkpoint is damaged. The newest is {}",
       skipped.front().message());
}

}  // namespace troupe::detail
