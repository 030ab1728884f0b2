#include "io/safetensors/checkpoint_series.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

namespace troupe::detail {
namespace {

constexpr std::string_view prefix = "step-";

std::string file_name(std::int64_t step, std::string_view suffix = "") {
  return fmt::format("{}{}.safetensors{}", prefix, step, suffix);
}

/// The steps of the checkpoints in a directory, newest first.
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

enum class Author : std::uint8_t { troupe, other, unknown };

/// Tells who wrote a file from its header alone, even if that is cut short.
Author author_of(FileSystem& files, const Path& path) {
  constexpr std::uint64_t largest_header = 100'000'000;
  File file = File::open_to_read(files, path);
  std::uint64_t length = 0;
  file.read(std::as_writable_bytes(std::span(&length, 1)));
  if (length > largest_header) return Author::unknown;
  std::string header(std::min<std::uint64_t>(length, file.size()), '\0');
  header.resize(file.read(std::as_writable_bytes(std::span(header))));
  if (header.find("\"troupe.crc32c") != std::string::npos) return Author::troupe;
  return nlohmann::json::accept(header) ? Author::other : Author::unknown;
}

/// Throws if a later step has a sound checkpoint, since `load_from_series` would go on giving that.
void refuse_if_sound(FileSystem& files, const Path& later, std::int64_t step) {
  try {
    read_checkpoint(files, later);
  } catch (const Error& error) {
    if (error.code() != Errc::bad_format) throw;
    return;
  }
  fail(Errc::already_exists,
       "cannot save step {}: {} is of a later step, and would be loaded in its place. Resume from "
       "that, move the later checkpoints away, or use another directory",
       step, later.string());
}

/// Frees the name of a file that troupe may not have written. One that is not even safetensors may
/// be a checkpoint that a crash has ruined, which must not keep its job from resuming.
void make_way(FileSystem& files, const Path& path) {
  const Author author = author_of(files, path);
  if (author == Author::troupe) return;
  if (author == Author::other) {
    fail(Errc::already_exists,
         "{} is not a checkpoint that troupe wrote, and is kept. Move it, or use another directory",
         path.string());
  }
  for (int number = 1;; ++number) {
    const Path aside = fmt::format("{}.damaged-{}", path.string(), number);
    if (File::create_new(files, aside)) return rename_file(files, path, aside);
  }
}

}  // namespace

void save_to_series(FileSystem& files, const Path& directory, const Checkpoint& checkpoint,
                    int keep) {
  make_directories(files, directory);
  const std::vector<std::int64_t> steps = steps_in(files, directory);
  // If the directory has a checkpoint, an earlier save has already synced its parents.
  if (steps.empty()) sync_directories_above(files, directory);
  std::vector<Path> earlier;
  for (const std::int64_t step : steps) {
    const Path path = directory / file_name(step);
    if (step > checkpoint.step) {
      refuse_if_sound(files, path, checkpoint.step);
    } else if (step == checkpoint.step) {
      make_way(files, path);
    } else {
      earlier.push_back(path);
    }
  }
  for (const std::int64_t step : steps_in(files, directory, partial_suffix)) {  // Left by a crash.
    remove_file(files, directory / file_name(step, partial_suffix));
  }
  write_checkpoint(files, directory / file_name(checkpoint.step), checkpoint);
  for (const Path& path : earlier) {
    if (author_of(files, path) == Author::troupe && --keep <= 0) remove_file(files, path);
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
  fail(Errc::bad_format, "no checkpoint can be used. The newest is {}", skipped.front().message());
}

}  // namespace troupe::detail
