#include <troupe/idx.hpp>

#include "tests/fuzz/data_set.hpp"

namespace troupe::fuzz {
namespace {

void read_idx_file(std::string_view bytes) {
  const auto path = file_with(bytes);
  allowing_refusal([&] { read_idx(path); });
  check_data_set(path);
}

const Target idx_target("idx", read_idx_file, {"datasets/*.idx*"});

}  // namespace
}  // namespace troupe::fuzz
