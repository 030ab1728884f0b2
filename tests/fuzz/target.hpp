#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// A fuzz target is one source file that defines a `Target` of the file's name, and one line in this
// folder's CMakeLists.txt. tests/fuzz/run fuzzes it, and replay_test.cpp replays its seeds.
namespace troupe::fuzz {

/// One with static storage adds itself to `all`.
struct Target {
  /// It may throw an `Error`, but none of `Errc::failed`, which stands for any other exception.
  using Function = void (*)(std::string_view bytes);

  /// The patterns are a shell's, within tests/data, for seeds besides those in fuzz/<name>/.
  Target(std::string its_name, Function function, std::vector<std::string> its_patterns = {});

  static std::vector<const Target*>& all();
  /// Throws if a pattern matches nothing.
  std::vector<std::filesystem::path> seeds() const;
  /// The files of tests/data/fuzz/<name>/, which are among the seeds. Each is named for its
  /// outcome, as `accepted.<note>` or `<error code>.<words_of_the_message>[.<note>]`.
  std::vector<std::filesystem::path> cases() const;

  std::string name;
  Function run;
  std::vector<std::string> patterns;
};

/// Writes `bytes` to the file of that relative name, in a folder that lasts as long as the process.
std::filesystem::path file_with(std::string_view bytes, std::string_view name = "input");

/// For what no input may make untrue. It throws what no target may.
void check(bool holds, const char* promise);

}  // namespace troupe::fuzz
