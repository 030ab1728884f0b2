#include <cmath>
#include <limits>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using namespace testkit;
using testing::HasSubstr;
using testing::Not;

template <class T, class Matcher>
std::string mismatch(const T& value, const Matcher& matcher) {
  testing::StringMatchResultListener why;
  return testing::ExplainMatchResult(matcher, value, &why) ? "it matches" : why.str();
}

TEST(TensorMatchers, GiveTheFirstIndexThatDiffers) {
  const Tensor wanted = tensor({1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, {2, 3});
  const Tensor got = tensor({1.F, 2.F, 3.F, 4.5F, 5.F, 7.F}, {2, 3});
  EXPECT_EQ(mismatch(got, tensor_near(wanted)),
            "whose element [1, 0] is 4.5, not 4 (2 of 6 differ)");
  EXPECT_EQ(mismatch(got.reshape({6}), tensor_near(wanted)), "which is f32[6], not f32[2, 3]");
  EXPECT_EQ(mismatch(Tensor(), tensor_near(wanted)), "which is null");
  EXPECT_EQ(testing::PrintToString(got), "f32[2, 3] {1, 2, 3, 4.5, 5, 7}");
  EXPECT_THAT(mismatch(NamedTensors{{"w", got}}, tensors_eq({{"w", wanted}})),
              HasSubstr("with \"w\", whose element [1, 0]"));
  EXPECT_EQ(mismatch(NamedTensors{}, tensors_eq({{"w", wanted}})), "which lacks \"w\"");
  EXPECT_EQ(mismatch(NamedTensors{{"w", got}}, tensors_eq({})), "which also has \"w\"");
}

TEST(TensorMatchers, ApplyTolerancesOnlyToFiniteFloatingPoint) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  constexpr double infinity = std::numeric_limits<double>::infinity();
  EXPECT_THAT(tensor({101.0, 0.5}),
              tensor_near(tensor({100.0, 0.0}), {.relative = 0.005, .absolute = 0.5}));
  EXPECT_THAT(scalar(101.1), Not(tensor_near(scalar(100.0), {.relative = 0.005, .absolute = 0.5})));
  EXPECT_THAT(tensor({nan, infinity}), tensor_eq(tensor({nan, infinity})));
  EXPECT_THAT(scalar(nan), Not(tensor_near(scalar(nan), {.nan_matches_nan = false})));
  EXPECT_THAT(scalar(nan), Not(tensor_near(scalar(1.0), {1, 1})));
  EXPECT_THAT(scalar(-infinity), Not(tensor_near(scalar(infinity), {1, 1})));
  const NamedTensors named{{"a", scalar(1.25)}};
  EXPECT_THAT(named, tensors_near({{"a", scalar(1.0)}}, {.relative = 0, .absolute = 0.5}));
  EXPECT_THAT(named, Not(tensors_near({{"a", scalar(1.0)}})));
  constexpr std::int64_t large = std::int64_t{1} << 60U;
  EXPECT_THAT(scalar(large + 1), Not(tensor_near(scalar(large), {1, 1})));
}

TEST(Printers, ShowCodesAndLoggedRunsInWords) {
  EXPECT_EQ(testing::PrintToString(Errc::stale), "stale");
  EXPECT_EQ(testing::PrintToString(LoggedRun{.scalars = {{"loss", {{1, 0.5}}}}}),
            R"(scalars { ("loss", { (1, 0.5) }) })");
}

TEST(ErrorMatchers, TakeOutcomesExceptionsAndCalls) {
  Stage stage;
  const Queue queue(stage.runtime());
  const Outcome popped = queue.async_pop(stage.capture());
  EXPECT_EQ(mismatch(popped, fails_with(Errc::closed)),
            "which is not done, and which has no error");
  queue.close();
  EXPECT_THAT([&] { popped.get(); }, fails_with(Errc::closed, "\"queue\""));
  EXPECT_THAT(popped, fails_with(Errc::closed));
  EXPECT_THAT(popped.error(), Not(fails_with(Errc::closed, "other")));
  EXPECT_THAT(mismatch(popped.error(), fails_with(Errc::io)), HasSubstr("whose error is closed"));
  EXPECT_THAT(mismatch([] { throw std::range_error("x"); }, fails_with(Errc::failed)),
              HasSubstr("no troupe::Error"));
}

TEST(ReadingSummaries, GivesEveryKindBackFromEitherDisk) {
  const Scratch scratch;
  Stage stage;
  const SummaryWriter logs(stage.runtime(), "logs");
  const std::string text = "  two\n\n    lines\r\nand *more*\n";
  logs.scalar("損失", 0.5, 1);
  logs.histogram("h", tensor({1, 2, 4}), 2);
  logs.text("t", text, 3);
  logs.image("i", Tensor::full({u8, {2, 2}}, 9), 4);
  logs.graph(Graph());
  logs.flush();
  stage.disk().copy_out("logs", scratch.path());
  for (const LoggedRun& read :
       {read_logged_run(stage.disk(), "logs"), read_logged_run(scratch.path())}) {
    EXPECT_THAT(read, has_scalars("損失", LoggedRun::Series<float>{{1, 0.5}}));
    EXPECT_THAT(read, Not(has_scalars("h", testing::_)));
    EXPECT_THAT(read.histograms.at("h").at(0).second, testing::FieldsAre(1, 4, 3, 7, 21));
    EXPECT_EQ(read.texts.at("t"), (LoggedRun::Series<std::string>{{3, text}}));
    EXPECT_THAT(read.images.at("i").at(0).second, testing::StartsWith("\x89PNG"));
  }
}

TEST(ReadingSummaries, ForgetsWhatALaterStartReplaces) {
  Stage stage;
  const SummaryWriter logs(stage.runtime(), "logs");
  logs.scalar("n", 0, 5);
  logs.mark_start(1);
  for (const int step : {1, 6}) logs.scalar("n", 1, step);
  logs.mark_start(6);
  logs.scalar("n", 2, 6);
  logs.flush();
  EXPECT_THAT(read_logged_run(stage.disk(), "logs"),
              has_scalars("n", LoggedRun::Series<float>{{5, 0}, {1, 1}, {6, 2}}));
}

TEST(ReadingSummaries, StopsAtACutOrAFlippedBitWhereverItIs) {
  Stage stage;
  const SummaryWriter logs(stage.runtime(), "logs");
  for (const int step : {1, 2}) logs.scalar("n", step, step);
  logs.flush();
  const std::string name = stage.disk().list("logs").at(0);
  const std::string whole = stage.disk().read("logs/" + name);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 0x40);
    stage.disk().write("flipped/" + name, flipped);
    stage.disk().write("cut/" + name, whole.substr(0, at));
    LoggedRun read = read_logged_run(stage.disk(), "flipped");
    EXPECT_THAT(read.damage, testing::ElementsAre(HasSubstr(name + " at byte")));
    EXPECT_THAT(read.scalars["n"],
                testing::AnyOf(LoggedRun::Series<float>{}, LoggedRun::Series<float>{{1, 1}}));
    EXPECT_EQ(read_logged_run(stage.disk(), "cut").scalars["n"], read.scalars["n"]);
  }
}

/// `x * x`, with the gradient that it is given.
Value square_with(const Value& x, std::function<Value(const Backward&)> gradient) {
  struct Square final : Op {
    std::string_view name() const override { return "my_square"; }
    TensorType infer(const Operands& in) const override { return in[0]; }
    Kernel prepare(const KernelSetup& /*setup*/) const override {
      return {.compute = [](const KernelCall& call) {
        std::ranges::transform(call.input<float>(0), call.output<float>().begin(),
                               [](float one) { return one * one; });
      }};
    }
    Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
      return rule(backward);
    }
    std::function<Value(const Backward&)> rule;
  };
  const auto op = std::make_shared<Square>();
  op->rule = std::move(gradient);
  return apply_op(op, {x});
}

TEST(GradientChecks, PassTheRightGradientAndNameWhereAWrongOneDiffers) {
  const auto check = [](const std::function<Value(const Backward&)>& gradient) {
    return gradients_match([&](const auto& in) { return square_with(in[0], gradient); },
                           {tensor({1.F, 0.F, -3.F, 40.F}, {2, 2})});
  };
  EXPECT_TRUE(check([](const Backward& b) { return 2 * b.in[0] * b.gradient; }));
  EXPECT_THAT(check([](const Backward& b) { return 2 * abs(b.in[0]) * b.gradient; }).message(),
              HasSubstr("result at [1, 0] by input 0 at [1, 0] is 6 by its gradient, but -6"));
  EXPECT_FALSE(check([](const Backward& b) { return 2 * b.in[0] * abs(b.gradient); }));
  EXPECT_FALSE(
      check([](const Backward& b) { return 2 * b.in[0] * transpose(b.gradient, {1, 0}); }));
  EXPECT_FALSE(check([](const Backward& b) { return 2.02 * b.in[0] * b.gradient; }));
}

TEST(GradientChecks, CoverSeveralInputsAndSkipIntegers) {
  const auto loss = [](const std::vector<Value>& in) {
    return cross_entropy(matmul(in[0], in[1]), in[2]);
  };
  const Tensor matrix = tensor({0.5, -1.0, 2.0, 0.25}, {2, 2});
  EXPECT_TRUE(gradients_match(loss, {matrix, matrix, tensor({1, 0})}));
  const auto half_stopped = [](const auto& in) { return in[0] * stop_gradient(in[1]); };
  EXPECT_THAT(gradients_match(half_stopped, {matrix, matrix}).message(), HasSubstr("by input 1"));
}

TEST(GradientChecks, FailWhenThereIsNothingToCheck) {
  const auto same = [](const auto& in) { return -in[0]; };
  EXPECT_THAT(gradients_match(same, {scalar(1)}).message(), HasSubstr("floating-point"));
  EXPECT_THAT(gradients_match(same, {scalar(Float16(1))}).message(), HasSubstr("Check it in f32"));
  EXPECT_THAT(gradients_match(same, {Tensor::full({f32, {3000}}, 1)}).message(),
              HasSubstr("over 4194304 pairs"));
  EXPECT_THAT(
      gradients_match([](const auto& in) { return tap(in[0], [] {}); }, {scalar(1.F)}).message(),
      HasSubstr("no_gradient"));
}

struct Lookup {
  int key = 0;
  Answer<int> answer;
};
using StoreMessage = std::variant<int, Lookup>;

/// Looks 4 up, and a second later sends what it got, doubled.
void start_client(const Supervisor& team, const Address<StoreMessage>& store) {
  team.start("client", [store](Worker self) -> Task<> {
    const Lookup lookup{4};
    const int value = co_await store.async_ask(lookup, 1min);
    co_await self.async_sleep(1s);
    co_await store.async_send(2 * value);
  });
}

TEST(Probes, ExpectMessagesAndAnswerThem) {
  for_each_schedule(20, [](Stage& stage) {
    Probe<StoreMessage> store(stage);
    const Supervisor team(stage.runtime());
    start_client(team, store.address());
    store.expect<Lookup>(testing::Field(&Lookup::key, 4)).answer.set_value(21);
    store.expect_none(1s - 1ns);
    EXPECT_EQ(store.expect<int>(), 42);
  });
}

TEST(Probes, GiveAMessageOfAnyTypeAsItWasSent) {
  Stage stage;
  Probe<StoreMessage> store(stage);
  store.address().send(7);
  EXPECT_EQ(std::get<int>(store.expect()), 7);
}

TEST(Probes, FailTheTestForAWrongAMissingOrAnUnexpectedMessage) {
  const auto with_client =
      [](const std::function<void(Stage&, Probe<StoreMessage>&)>& expectations) {
        return failure_of([&](Stage& stage) {
          Probe<StoreMessage> store(stage, "store");
          const Supervisor team(stage.runtime());
          start_client(team, store.address());
          expectations(stage, store);
        });
      };
  using Store = Probe<StoreMessage>;
  EXPECT_THAT(with_client([](Stage&, Store& store) { store.expect<int>(); }),
              HasSubstr("It expected one that is a variant"));
  EXPECT_THAT(with_client([](Stage&, Store& store) { store.expect_none(1s); }),
              HasSubstr("\"store\" got the unexpected"));
  EXPECT_THAT(with_client([](Stage& stage, Store&) { stage.run_until_idle(); }),
              HasSubstr("\"store\" got the unexpected"));
  EXPECT_THAT(with_client([](Stage&, Store& store) {
                const auto unanswered = store.expect<Lookup>();
                store.expect<int>(testing::_, 5s);
              }),
              testing::AllOf(HasSubstr("got no message in time"),
                             HasSubstr("\"team/client\" waits for ask on \"store/probe")));
}

}  // namespace
}  // namespace troupe::test
