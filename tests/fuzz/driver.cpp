#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include <troupe/error.hpp>

#include "tests/fuzz/target.hpp"

// libFuzzer's way in to the one target that a program is linked with.
// NOLINTBEGIN(readability-identifier-naming)

/// `--seeds` lists them, for tests/fuzz/run.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  if (*count != 2 || std::string_view((*arguments)[1]) != "--seeds") return 0;
  for (const auto& path : troupe::fuzz::Target::all().at(0)->seeds()) std::puts(path.c_str());
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    troupe::fuzz::Target::all().at(0)->run({reinterpret_cast<const char*>(data), size});
  } catch (const troupe::Error& error) {
    if (error.code() == troupe::Errc::failed) throw;
  }
  return 0;
}

/// A tensor that is too large is then an `Error`, as under a memory limit. Any other allocation of
/// that size is a finding.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=32:"
         "malloc_context_size=0";
}

// NOLINTEND(readability-identifier-naming)
