#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <future>

#include "tests/support/devices.hpp"

// `cond`, `scan` and `while_loop` in a session. tests/engine/control_test.cpp checks their values.
namespace troupe::test {
namespace {

using ControlValues = std::vector<Value>;

/// Applies `step` to `start` that many times, in a `while_loop`.
Value repeated(const Value& times, const Value& start,
               const std::function<Value(const Value&)>& step) {
  return while_loop(
      [&](const ControlValues& state) { return less(state[0], times); },
      [&](const ControlValues& state) { return ControlValues{state[0] + 1, step(state[1])}; },
      {times * 0, start})[1];
}

/// A recurrent network whose steps hold a branch, which holds a loop.
struct LoopingModel {
  explicit LoopingModel(std::int64_t units) : width(units) {
    const nn::Dense dense(graph.scope("dense"), width, width);
    const auto refine = [&](const Value& x) { return tanh(dense(x)); };
    const auto step = [&](const ControlValues& state, const ControlValues& rows) {
      const Value mixed = refine(state[0]) + rows[0];
      const ControlValues next = cond(
          rows[1], [&] { return ControlValues{repeated(times, mixed, refine)}; },
          [&] { return ControlValues{softmax(mixed)}; });
      return Scanned{next, {mean(next[0], 1)}};
    };
    const Scanned y = scan(step, {mean(xs, 0)}, {xs, flags});
    fetches = gradients(sum(square(y.outputs[0])), graph.trainable_variables());
    fetches.insert(fetches.end(), {y.state[0], y.outputs[0]});
  }

  Feeds feeds(std::int64_t steps, std::int64_t batch) {
    return {{xs, random_tensor(random, {f32, {steps, batch, width}})},
            {flags, Tensor::generate<bool>({steps},
                                           [](std::span<bool> out) {
                                             for (std::size_t i = 0; i < out.size(); ++i)
                                               out[i] = i % 2 == 0;
                                           })},
            {times, scalar(steps % 3)}};
  }

  std::int64_t width;
  std::mt19937 random{2};
  Graph graph = Graph({.seed = 1});
  Value xs = graph.input("xs", f32, {any_dim, any_dim, width});
  Value flags = graph.input("flags", boolean, {any_dim});
  Value times = graph.input("times", i64, {});
  ControlValues fetches;
};

using ControlOnDevice = OnDevice;

TEST_P(ControlOnDevice, OverlappingRunsOfManyShapesMatchTheInterpreter) {
  LoopingModel model(8);
  const Session session(runtime, model.graph, {.max_in_flight = 3, .device = device});
  const auto feeds = several(12, [&](int i) { return model.feeds(1 + (i % 5), 1 + (i % 3)); });
  auto runs = several(
      12, [&](int i) { return session.async_run(feeds[i], model.fetches, asio::use_future); });
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const std::vector<Tensor> got = runs[run].get();
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_near(got[i], evaluate(model.fetches[i], feeds[run]), {1e-4, 1e-5})) << run;
  }
  EXPECT_EQ(session.plans().size(), 1);
  EXPECT_THAT(ops_elsewhere(session.plans(), device), testing::Not(testing::Contains("matmul")));
}

TEST_P(ControlOnDevice, AScanCanBeTrained) {
  // The model learns to sum a sequence, whose length varies.
  const Graph graph;
  const Value xs = graph.input("xs", f32, {any_dim, 8});
  const Variable kept = graph.variable("kept", scalar(0.3F));
  const Variable added = graph.variable("added", scalar(0.F));
  const auto step = [&](const ControlValues& state, const ControlValues& rows) {
    return Scanned{{state[0] * kept + rows[0] * added}};
  };
  const Value total = sum(xs, 0);
  const Value loss = mse_loss(scan(step, {full_like(total, 0)}, {xs}).state[0], total);
  const Value update =
      optim::Optimizer(graph.scope("adam"), graph.trainable_variables(), optim::Adam{.rate = 0.05})
          .minimize(loss);
  const Session session(runtime, graph, {.device = device});
  std::mt19937 random(1);
  for (int i = 0; i < 150; ++i)
    session.run({{xs, random_tensor(random, {f32, {2 + (i % 3), 8}})}}, update);
  EXPECT_NEAR(session.run({}, kept).item<float>(), 1, 0.02);
  EXPECT_NEAR(session.run({}, added).item<float>(), 1, 0.02);
}

INSTANTIATE_TEST_SUITE_P(Cpu, ControlOnDevice, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(ControlOnDevice);

TEST(ControlOnThreads, ResultsDoNotDependOnTheNumberOfThreads) {
  LoopingModel model(96);  // Its products are large enough to be divided.
  const Feeds feeds = model.feeds(2, 128);
  const auto run_on = [&](int threads) {
    const Runtime runtime({.threads = threads});
    return Session(runtime, model.graph).run(feeds, model.fetches);
  };
  const std::vector<Tensor> alone = run_on(1);
  const std::vector<Tensor> shared = run_on(3);
  for (std::size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(is_same(shared[i], alone[i]));
}

TEST(ControlOnThreads, AnEndlessLoopLeavesTheOnlyThreadToOthersAndCanBeCancelled) {
  const Graph graph;
  const Value x = graph.input("x", f32, {});
  Value goes_on = graph.input("goes_on", boolean, {});
  const auto forever = [&](const ControlValues& /*state*/) { return goes_on; };
  const auto counts = [](const ControlValues& state) { return ControlValues{state[0] + 1}; };
  const Runtime runtime({.threads = 1});
  const Session session(runtime, graph);
  const auto waits = [&](const ControlValues& state) {
    Value never = graph.constant(scalar(false));
    return while_loop([&](const ControlValues& /*inner*/) { return never; }, counts, state);
  };
  // The second loop has no op at all in its body, and the third only a loop that takes no step.
  for (const Value& endless :
       {while_loop(forever, counts, {x})[0], while_loop(forever, std::identity(), {x})[0],
        while_loop(forever, waits, {x})[0]}) {
    asio::cancellation_signal cancel;
    std::future<Tensor> run =
        session.async_run({{x, scalar(1.F)}, {goes_on, scalar(true)}}, endless,
                          asio::bind_cancellation_slot(cancel.slot(), asio::use_future));
    for (int i = 0; i < 20; ++i) {
      const Feeds ending{{x, scalar(2.F)}, {goes_on, scalar(false)}};
      EXPECT_EQ(session.async_run(ending, endless, asio::use_future).get().item<float>(), 2);
    }
    cancel.emit(asio::cancellation_type::terminal);
    EXPECT_FAILS(Errc::cancelled, "", run.get());
  }
}

TEST(ControlOnThreads, TheHolderOfAFutureMayCancelJustAsTheRunEnds) {
  const Value x = Graph().input("x", f32, {});
  const Value y = repeated(x, x, [](const Value& value) { return value + 1; });
  const Runtime runtime({.threads = 1});
  const Session session(runtime, x.graph());
  for (int i = 0; i < 200; ++i) {
    asio::cancellation_signal cancel;
    std::future<Tensor> run = session.async_run(
        {{x, scalar(2.F)}}, y, asio::bind_cancellation_slot(cancel.slot(), asio::use_future));
    cancel.emit(asio::cancellation_type::terminal);
    try {
      EXPECT_EQ(run.get().item<float>(), 4);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::cancelled);
    }
  }
}

TEST(ControlOnThreads, StoppingTheRuntimeEndsAnEndlessLoop) {
  const Value x = Graph().input("x", f32, {});
  const Value endless =
      while_loop([](const ControlValues& state) { return greater(state[0], 0); },
                 [](const ControlValues& state) { return ControlValues{abs(state[0])}; }, {x})[0];
  std::future<Tensor> run;
  {
    const Runtime runtime({.threads = 1});
    const Session session(runtime, x.graph());
    run = session.async_run({{x, scalar(1.F)}}, endless, asio::use_future);
    session.async_run({{x, scalar(0.F)}}, endless, asio::use_future).get();
  }
  EXPECT_FAILS(Errc::cancelled, "", run.get());
}

TEST(ControlOnThreads, ALongScanAndItsGradientTakeMemoryLinearInTheirData) {
#ifdef TROUPE_SANITIZED
  constexpr std::int64_t steps = 5'000;
#else
  constexpr std::int64_t steps = 100'000;
#endif
  const Value xs = Graph().input("xs", f64, {any_dim, 2});
  const auto step = [](const ControlValues& state, const ControlValues& rows) {
    const Value next = state[0] + rows[0];
    return Scanned{{next}, {next}};
  };
  const Scanned y = scan(step, {xs.graph().constant(tensor({0., 0.}))}, {xs});
  const Runtime runtime({.threads = 1});
  const MemoryScope memory = runtime.memory().nest();
  const Session session(runtime, xs.graph(), {.memory = memory});
  const Tensor ones = Tensor::full({f64, {steps, 2}}, 1);
  const std::vector<Tensor> got =
      session.run({{xs, ones}}, {y.state[0], gradients(sum(y.outputs[0]), {xs})[0]});
  EXPECT_TRUE(is_same(got[0], Tensor::full({f64, {2}}, steps)));
  EXPECT_EQ(got[1].values<double>().front(), steps);
  EXPECT_EQ(got[1].values<double>().back(), 1);
  // The outputs, the history, and the gradients of the outputs and of the sequence.
  EXPECT_GE(memory.peak_bytes(), ones.type().bytes());
  EXPECT_LT(memory.peak_bytes(), 6 * ones.type().bytes());
}

/// A loop whose every step waits for the test to answer.
struct WaitingLoop : OnStage {
  Outcome<Tensor> start(const Value& fetch) {
    const Outcome call = session.async_run({{x, scalar(1.F)}}, fetch, stage.capture());
    stage.run_until_idle();
    return call;
  }

  /// Answers that request with twice what it asked about.
  void answer(std::size_t request) {
    asked.at(request).second.set_value(scalar(2 * asked[request].first.item<float>()));
    stage.run_until_idle();
  }

  Graph graph = Graph();
  Value x = graph.input("x", f32, {});
  Variable weight = graph.variable("weight", scalar(1.F));
  std::vector<std::pair<Tensor, AsyncResult>> asked;
  Value looped = repeated(graph.constant(scalar(3)), x, [this](const Value& state) {
    const auto ask = [this](std::vector<Tensor> in, AsyncResult result) {
      asked.emplace_back(in[0], result);
    };
    return probe(state, {.start = ask}) + weight;
  });
  Session session{runtime, graph};
};

STAGE_TEST(WaitingLoop, EachStepWaitsForItsOpWhileOtherRunsGoOn) {
  const Outcome first = start(looped);
  const Outcome second = start(looped);
  EXPECT_EQ(start(x + 1).get().item<float>(), 2);
  for (const std::size_t request : {1, 2, 3}) answer(request);
  EXPECT_EQ(second.get().item<float>(), 15);
  EXPECT_FALSE(first.is_done());
  for (const std::size_t request : {0, 4, 5}) answer(request);
  EXPECT_EQ(first.get().item<float>(), 15);
  // An op may keep its operands, which later steps must not overwrite.
  EXPECT_EQ(asked[2].first.item<float>(), 3);
}

STAGE_TEST(WaitingLoop, EveryStepSeesTheVariablesAsTheRunFoundThem) {
  const Outcome run = start(looped);
  answer(0);
  start(assign(weight, x * 100)).get();
  answer(1);
  answer(2);
  EXPECT_EQ(run.get().item<float>(), 15);
}

STAGE_TEST(WaitingLoop, ARunThatEndsInAStepChangesNoVariableAndTheNextStartsAfresh) {
  const Value update = assign(weight, looped);
  Outcome cancelled = start(update);
  answer(0);
  cancelled.cancel();
  stage.run_until_idle();
  EXPECT_TRUE(is_error(cancelled.error(), Errc::cancelled));
  EXPECT_TRUE(asked.at(1).second.stop_token().stop_requested());

  const Outcome failed = start(update);
  answer(2);
  asked.at(3).second.set_error(std::make_exception_ptr(Error(Errc::io, "the server is down")));
  stage.run_until_idle();
  EXPECT_TRUE(is_error(failed.error(), Errc::io, "probe"));

  const Outcome whole = start(update);
  for (const std::size_t request : {1, 4, 5, 6}) answer(request);  // The first comes too late.
  whole.get();
  EXPECT_EQ(session.run({}, weight).item<float>(), 15);
}

TEST(ControlOnArrays, IsRefusedWithAdvice) {
  const Runtime runtime({.threads = 1});
  const Value flag = runtime.memory().array(scalar(true));
  const auto branch = [&] { return ControlValues{flag}; };
  EXPECT_FAILS(Errc::invalid_argument, "use C++'s own if and for", cond(flag, branch, branch));
}

}  // namespace
}  // namespace troupe::test
