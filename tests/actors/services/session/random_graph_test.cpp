#include "tests/support/random_graph.hpp"
#include "engine/plan/interpreter.hpp"
#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

TEST(RandomGraphs, GiveExactlyTheSerialInterpretersResultsOnActors) {
  for (const int threads : {1, 2, 5}) {
    Runtime runtime({.threads = threads});
    const detail::PlanOptions plain{.isa = *kernels::parse_isa(runtime.isa()), .optimize = false};
    for (unsigned seed = 0; seed < 60; ++seed) {
      const RandomGraph sample(seed + (100 * threads));
      const Session session(runtime, sample.graph,
                            {.max_concurrent_ops = static_cast<int>(seed % 3)});
      detail::VariableTable variables;
      for (int step = 0; step < 3; ++step) {
        const std::vector<Tensor> got = session.run(sample.feeds, sample.fetches);
        const std::vector<Tensor> wanted =
            interpret(sample.feeds, sample.fetches, variables, plain);
        for (std::size_t i = 0; i < got.size(); ++i) {
          ASSERT_TRUE(is_near(got[i], wanted[i], {0, 0}))
              << threads << " threads, seed " << seed << ", step " << step << ", "
              << sample.fetches[i].name();
        }
      }
    }
  }
}

}  // namespace
}  // namespace troupe::test
