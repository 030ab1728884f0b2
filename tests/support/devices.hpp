#pragma once

#include "actors/core/supervision/service.hpp"
#include "actors/runtime/runtime_state.hpp"
#include "actors/services/device/gpus.hpp"
#include "actors/testkit/simulated_gpu.hpp"
#include "tests/support/actors.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {

/// A fixture with a runtime on real threads. Its parameter is "cpu", an instruction set, "cuda" or
/// "simulated".
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "simulated") {
      const std::shared_ptr<detail::Host> host = detail::host_of(runtime);
      host->component<detail::Gpus>().driver_override = detail::simulate_gpus(host, {});
    }
    if (!device.is_cpu() && runtime.gpus().empty()) GTEST_SKIP() << "there is no GPU";
    if (!isa) return;
    if (kernels::parse_isa(GetParam()) > kernels::widest_isa()) GTEST_SKIP() << "this CPU lacks it";
    ASSERT_EQ(runtime.isa(), GetParam());
  }

  const Device device =
      GetParam() == "cuda" || GetParam() == "simulated" ? Device::cuda() : Device::cpu();
  const std::unique_ptr<ScopedEnvironment> isa =
      kernels::parse_isa(GetParam()) ? std::make_unique<ScopedEnvironment>("TROUPE_ISA", GetParam())
                                     : nullptr;
  Runtime runtime{{.threads = 2}};
};

inline auto every_isa() { return testing::Values("baseline", "avx2", "avx512"); }
inline std::string isa_name(const testing::TestParamInfo<std::string>& test) { return test.param; }

/// The names of the ops that `plans` do not have on `device`.
inline std::vector<std::string> ops_elsewhere(const std::vector<PlanInfo>& plans, Device device) {
  std::vector<std::string> names;
  for (const PlanInfo& plan : plans) {
    for (const PlacedOp& placed : plan.ops) {
      if (placed.device != device) names.push_back(placed.op.substr(0, placed.op.find(' ')));
    }
  }
  return names;
}

}  // namespace troupe::test

#define INSTANTIATE_ON_GPUS(Suite)                                                    \
  INSTANTIATE_TEST_SUITE_P(Simulated, Suite, testing::Values("simulated"), isa_name); \
  INSTANTIATE_TEST_SUITE_P(Cuda, Suite, testing::Values("cuda"), isa_name)
