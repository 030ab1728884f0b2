#include "setup.hpp"

#include <fmt/core.h>
#include <zlib.h>

namespace troupe::cli {

namespace fs = std::filesystem;

std::string start_of_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return {};  // A pipe would wait.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  std::string start(16, '\0');
  start.resize(file ? std::max(0, gzread(file.get(), start.data(), start.size())) : 0);
  return start;
}

void require_same(std::string_view what, const std::string& saved, const std::string& given) {
  if (saved == given) return;
  throw UsageError(fmt::format(
      "the log directory has a run whose {} is {}, not {}. Use another --logdir to start afresh",
      what, saved, given));
}

}  // namespace troupe::cli
