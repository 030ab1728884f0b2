#pragma once

#include <nlohmann/json.hpp>

#include "io/safetensors/safetensors.hpp"
#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {

/// A fixture with `<name>.json` and `<name>.safetensors` of tests/data, and a runtime on the
/// instruction set that its parameter names.
class ReferenceTest : public testing::TestWithParam<std::string> {
 protected:
  explicit ReferenceTest(const std::string& name)
      : index(nlohmann::json::parse(read_file(data_file(name + ".json")))),
        tensors(detail::read_safetensors(detail::real_files(), data_file(name + ".safetensors"))
                    .tensors) {}

  void SetUp() override {
    if (kernels::parse_isa(GetParam()) > kernels::widest_isa()) GTEST_SKIP() << "this CPU lacks it";
    ASSERT_EQ(runtime.isa(), GetParam());
  }

  ScopedEnvironment isa{"TROUPE_ISA", GetParam()};
  Runtime runtime{{.threads = 2}};
  nlohmann::json index;
  NamedTensors tensors;
};

inline auto every_isa() { return testing::Values("baseline", "avx2", "avx512"); }
inline std::string isa_name(const testing::TestParamInfo<std::string>& test) { return test.param; }

}  // namespace troupe::test
