#include <boost/asio/thread_pool.hpp>

#include "tests/support/actors.hpp"

namespace troupe::test {
namespace {

struct Cube final : Op {
  std::string_view name() const override { return "cube"; }
  TensorType infer(const Operands& in) const override {
    in.require_rank(0, 1);
    return in[0];
  }
  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.compute = [](const KernelCall& call) {
      std::ranges::transform(call.input<float>(0), call.output<float>().begin(),
                             [](float x) { return x * x * x; });
    }};
  }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return backward.gradient * 3 * square(backward.in[0]);
  }
};

Value cube(const Arg& x) { return apply_op(std::make_shared<Cube>(), {x}); }

struct CustomOps : OnStage {
  Value answered_by(std::function<void(AsyncResult)> answer) const {
    return probe(
        x, {.start = [answer](const std::vector<Tensor>&, AsyncResult result) { answer(result); }});
  }

  Graph graph = Graph();
  Value x = graph.scope("mine").constant(tensor({1.F, 2.F}));
  Session session{runtime, graph};
};

STAGE_TEST(CustomOps, HaveGradientsOfAnyOrder) {
  const Value first = gradients(sum(cube(x)), {x})[0];
  const std::vector<Tensor> results =
      session.run({}, {cube(x), first, gradients(sum(first), {x})[0]});
  EXPECT_TRUE(is_same(results[0], tensor({1.F, 8.F})));
  EXPECT_TRUE(is_same(results[1], tensor({3.F, 12.F})));
  EXPECT_TRUE(is_same(results[2], tensor({6.F, 12.F})));
}

/// Adds two f64 vectors, one element in each piece, by way of the piece's scratch memory.
struct Plus final : Op {
  std::string_view name() const override { return "plus"; }
  TensorType infer(const Operands& in) const override {
    for (std::size_t i = 0; i < in.size(); ++i) in.require_rank(i, 1);
    return {in.common_dtype(), in[0].shape};
  }
  Kernel prepare(const KernelSetup& setup) const override {
    const auto compute = [](const KernelCall& call) {
      double& total = *static_cast<double*>(call.scratch());
      total = 0;
      for (const std::size_t operand : {0, 1})
        total += static_cast<const double*>(call.input_data(operand))[call.piece()];
      static_cast<double*>(call.output_data())[call.piece()] = total;
    };
    return {.compute = compute, .pieces = setup.out.shape[0], .scratch_bytes = sizeof(double)};
  }
};

STAGE_TEST(CustomOps, MayWorkInPiecesOnRawAndScratchMemory) {
  const Value wide = cast(x, f64);
  EXPECT_TRUE(is_same(session.run({}, apply_op(std::make_shared<Plus>(), {wide, square(wide)})),
                      tensor({2., 6.})));
}

TEST(ShapeRuleOfACustomOp, CanBeTestedWithoutAGraph) {
  const auto infer = [](const TensorType& a, const TensorType& b) {
    const std::array types{a, b};
    return Plus().infer(Operands(types));
  };
  EXPECT_EQ(infer({f64, {2}}, {f64, {2}}), (TensorType{f64, {2}}));
  EXPECT_FAILS(Errc::type_mismatch, "f32", infer({f64, {2}}, {f32, {2}}));
  EXPECT_FAILS(Errc::shape_mismatch, "f64[]", infer({f64, {2}}, {f64, {}}));
}

STAGE_TEST(CustomOps, AreNamedInTheirErrors) {
  EXPECT_FAILS(Errc::shape_mismatch, "cube \"mine/cube\" (custom_op_test.cpp", cube(sum(x)));
  EXPECT_FAILS(Errc::type_mismatch, "cube \"mine/cube_", session.run({}, cube(cast(x, f64))));
  EXPECT_FAILS(Errc::invalid_argument, "compute or start", session.run({}, probe(x, {})));
}

STAGE_TEST(CustomOps, KeepWhatTheyThrewAsTheCause) {
  try {
    session.run({}, tap(x, [] { throw std::out_of_range("no such row"); }));
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Errc::failed);
    EXPECT_EQ(error.subject(), "probe \"mine/probe_2\"");
    EXPECT_EQ(error.message(), "no such row");
    EXPECT_THROW(std::rethrow_exception(error.cause()), std::out_of_range);
  }
}

STAGE_TEST(CustomOps, CanWaitWithoutAThread) {
  const Value slow = answered_by([&](AsyncResult result) {
    runtime.async_sleep(
        1h, [result](std::exception_ptr /*error*/) { result.set_value(tensor({5.F, 6.F})); });
  });
  EXPECT_TRUE(is_same(session.run({}, slow + x), tensor({6.F, 8.F})));
  EXPECT_EQ(stage.elapsed(), 1h);
}

STAGE_TEST(CustomOps, FailTheRunHoweverTheyFailToAnswer) {
  const auto run = [&](std::function<void(AsyncResult)> answer) {
    session.run({}, answered_by(answer));
  };
  const Error refusal(Errc::io, "the server is down");
  EXPECT_FAILS(Errc::io, "mine/probe",
               run([&](auto result) { result.set_error(std::make_exception_ptr(refusal)); }));
  EXPECT_FAILS(Errc::io, "server is down", run([&](auto) { throw Error(refusal); }));
  EXPECT_FAILS(Errc::failed, "without answering", run([](auto) {}));
  EXPECT_FAILS(Errc::shape_mismatch, "gave f32[]",
               run([](auto result) { result.set_value(scalar(1.F)); }));
}

STAGE_TEST(CustomOps, TheFirstErrorStopsTheRestOfTheRun) {
  std::optional<AsyncResult> pending;
  bool went_on = false;
  const Value waiting = tap(answered_by([&](AsyncResult result) {
                              EXPECT_FALSE(result.stop_token().stop_requested());
                              pending = result;
                            }),
                            [&] { went_on = true; });
  const Value failing = answered_by([&](AsyncResult result) {
    runtime.async_sleep(1s, [result](std::exception_ptr /*error*/) { result.set_value(Tensor()); });
  });
  EXPECT_FAILS(Errc::invalid_argument, failing.name(), session.run({}, waiting + failing));
  EXPECT_TRUE(pending->stop_token().stop_requested());
  pending->set_value(tensor({1.F, 2.F}));
  stage.run_until_idle();
  EXPECT_FALSE(went_on);
}

TEST(AsyncOps, MayBeAnsweredFromAnyThread) {
  asio::thread_pool helper(1);
  Runtime runtime({.threads = 2});
  const Value x = Graph().input("x", f32, {});
  const Value echo = probe(x + 1, {.start = [&](std::vector<Tensor> in, AsyncResult result) {
                             asio::post(helper, [=] { result.set_value(in[0]); });
                           }});
  const Session session(runtime, x.graph());
  for (int i = 0; i < 200; ++i) {
    ASSERT_EQ(session.run({{x, scalar(static_cast<float>(i))}}, echo * 2).item<float>(),
              2 * (i + 1));
  }
}

}  // namespace
}  // namespace troupe::test
