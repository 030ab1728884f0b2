#include "tests/fuzz/target.hpp"

#include <glob.h>

#include <stdexcept>

#include "tests/support/files.hpp"

namespace troupe::fuzz {
namespace {

std::vector<std::filesystem::path> data_matching(const std::string& pattern) {
  glob_t found{};
  ::glob(test::data_file(pattern).c_str(), 0, nullptr, &found);
  std::vector<std::filesystem::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  return paths;
}

}  // namespace

Target::Target(std::string its_name, Function function, std::vector<std::string> its_patterns)
    : name(std::move(its_name)), run(function), patterns(std::move(its_patterns)) {
  all().push_back(this);
}

std::vector<const Target*>& Target::all() {
  static std::vector<const Target*> targets;
  return targets;
}

std::vector<std::filesystem::path> Target::seeds() const {
  std::vector<std::filesystem::path> paths = cases();
  for (const std::string& pattern : patterns) {
    const std::vector<std::filesystem::path> more = data_matching(pattern);
    if (more.empty()) throw std::runtime_error("no seed matches " + pattern);
    paths.insert(paths.end(), more.begin(), more.end());
  }
  return paths;
}

std::vector<std::filesystem::path> Target::cases() const {
  return data_matching("fuzz/" + name + "/*");
}

std::filesystem::path file_with(std::string_view bytes, std::string_view name) {
  static const test::Scratch scratch;
  return scratch.write(name, bytes);
}

void check(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("it is not true that ") + promise);
}

}  // namespace troupe::fuzz
