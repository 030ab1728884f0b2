#include "setup.hpp"

#include <fmt/core.h>

namespace troupe::cli {

void require_same(std::string_view what, const std::string& saved, const std::string& given) {
  if (saved == given) return;
  throw UsageError(fmt::format(
      "the log directory has a run whose {} is {}, not {}. Use another --logdir to start afresh",
      what, saved, given));
}

}  // namespace troupe::cli
