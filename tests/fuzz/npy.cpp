#include <troupe/npy.hpp>

#include "tests/fuzz/data_set.hpp"

namespace troupe::fuzz {
namespace {

void read_npy_file(std::string_view bytes) {
  const auto path = file_with(bytes);
  allowing_refusal([&] { read_npy(path); });
  check_data_set(path);
}

const Target npy_target("npy", read_npy_file, {"formats/npy/*", "datasets/*.npy"});

}  // namespace
}  // namespace troupe::fuzz
