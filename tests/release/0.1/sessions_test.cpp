#include <boost/asio/io_context.hpp>
#include <boost/asio/use_future.hpp>

#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

using Release01Sessions = OnAStage;

TEST_F(Release01Sessions, Graphs) {
  const Graph inner = graph.scope("inner");
  const Value x = inner.input("x", f32, {any_dim});
  EXPECT_TRUE(x && !Value() && !Variable() && x.rank() == 1);
  EXPECT_EQ(x.type(), TensorType({x.dtype(), x.shape()}));
  EXPECT_EQ(x.name(), "inner/x");
  EXPECT_EQ(x.graph().name("twice", 2 * x).name(), "inner/twice");
  EXPECT_THAT(exp(graph.scope("other").enter(x)).name(), testing::StartsWith("other/"));
  const Arg noted(x);
  EXPECT_EQ(noted.where().line(), __LINE__ - 1);
  EXPECT_EQ((Operand(noted) + 1).type(), x.type());

  inner.variable("w", {f32, {2}}, init::constant(1));
  inner.variable("fixed", scalar(1.F), {.trainable = false});
  EXPECT_THAT(graph.variables(), SizeIs(2));
  EXPECT_EQ(graph.trainable_variables().at(0).name(), inner.find_variable("w").name());
}

TEST_F(Release01Sessions, RunAndShareVariables) {
  const Value x = graph.input("x", i32, {});
  const Variable n = graph.variable("n", scalar(1));
  const VariableStore store(runtime,
                            {.max_staleness = 4, .memory = runtime.memory(), .name = "store"});
  const Session session(runtime, graph,
                        {.max_in_flight = 2,
                         .max_waiting = 8,
                         .max_waiting_bytes = 1024,
                         .max_concurrent_ops = 1,
                         .threads_per_op = 1,
                         .max_plans = 1,
                         .optimize = false,
                         .device = Device::cpu(),
                         .replay = false,
                         .variables = store,
                         .memory = runtime.memory(),
                         .name = "session"});
  const Feeds feeds{{.value = x, .tensor = scalar(5)}};
  session.run(feeds, assign(n, x));
  session.async_run(feeds, assign_add(n, 1), later()).get();
  session.run(feeds, std::vector{assign({{.variable = n, .value = n * x}})});
  EXPECT_EQ(session.async_run(feeds, std::vector{n + x}, later()).get().at(0).item<int>(), 35);
  const PlacedOp placed = session.plans().at(0).ops.at(0);
  EXPECT_TRUE(placed.op.starts_with("add") && placed.device.is_cpu());

  const NamedTensors saved = session.variables().snapshot({n});
  store.assign(n, scalar(7));
  EXPECT_EQ(store.read(n).item<int>(), 7);
  store.initialize({n});
  EXPECT_EQ(store.async_read(n, later()).get().item<int>(), 1);
  store.restore({n}, saved);
  EXPECT_EQ(store.read(n).item<int>(), 30);
  store.async_assign(n, scalar(8), later()).get();
  EXPECT_EQ(store.read(n).item<int>(), 8);
  store.async_initialize({n}, later()).get();
  EXPECT_EQ(store.read(n).item<int>(), 1);
  store.async_restore({n}, saved, later()).get();
  EXPECT_THAT(store.async_snapshot({n}, later()).get(), tensors_eq(saved));
}

TEST_F(Release01Sessions, Serve) {
  const Value x = graph.input("x", f32, {any_dim});
  const Session session(runtime, graph);
  const Signature signature = scaling(x, 2);
  EXPECT_EQ(signature.input("x").type(), signature.output("y").type());
  const Predictor doubles(runtime, session, signature);
  const NamedTensors request{{"x", tensor({1.F})}};
  const auto answer = [](const NamedTensors& reply) { return reply.at("y").item<float>(); };
  EXPECT_TRUE(doubles && !Predictor());
  EXPECT_EQ(to_string(doubles.inputs().at(0)), "x: f32[?]");
  const Port port = doubles.outputs().at(0);
  EXPECT_TRUE(port.name == "y" && port.dtype == f32 && port.shape == x.shape());
  EXPECT_EQ(answer(doubles.run(request)) + answer(doubles.async_run(request, later()).get()), 4);
  EXPECT_THAT(doubles.plans(), SizeIs(1));

  const Batcher batcher(runtime, doubles,
                        {.max_batch = 8,
                         .max_delay = 1ms,
                         .max_in_flight = 1,
                         .max_waiting = 8,
                         .max_waiting_bytes = 1024,
                         .name = "batcher"});
  batcher.swap(Predictor(runtime, session, scaling(x, 3)));
  EXPECT_EQ(answer(batcher.within(1s).run(request)), 3);
  batcher.async_swap(doubles, later()).get();
  EXPECT_EQ(answer(batcher.async_run(request, later()).get()), 2);
  EXPECT_EQ(answer(batcher.predictor().run(request)), 2);
  batcher.async_stop(later()).get();
  batcher.stop();
  EXPECT_THAT([&] { batcher.run(request); }, fails_with(Errc::closed));

  const BatcherStats stats = batcher.stats();
  EXPECT_THAT(
      (std::array{stats.version, stats.refused, stats.waiting, stats.running, stats.succeeded,
                  stats.failed, stats.expired, stats.cancelled, stats.batches, stats.batched_rows}),
      ElementsAre(3, 1, 0, 0, 2, 0, 0, 0, 2, 2));
  for (const LatencyHistogram& times : {stats.wait_time, stats.run_time, stats.latency}) {
    EXPECT_TRUE(times.count == 2 && times.total == 0s && times.buckets.at(0).count == 2);
    EXPECT_EQ(times.quantile(0.5), times.buckets.at(0).limit);
  }
}

TEST(Release01, Runtimes) {
  const Runtime runtime({.pool = ThreadPool(1),
                         .max_array_ops = 8,
                         .allow_tf32 = false,
                         .independent = true,
                         .on_event = [](const TreeEvent&) { ADD_FAILURE(); }});
  EXPECT_EQ(runtime.threads(), 1);
  EXPECT_EQ(runtime.threads_source(), "option");
  EXPECT_FALSE(runtime.isa().empty());
  for (const GpuInfo& gpu : runtime.gpus())
    EXPECT_TRUE(!gpu.device.is_cpu() && !gpu.name.empty() && gpu.bytes > 0);

  const BlockingPool pool(runtime, {.threads = 1, .name = "blocking"});
  EXPECT_EQ(pool.run([] { return 1; }), 1);
  EXPECT_EQ(pool.async_run([] { return 2; }, boost::asio::use_future).get(), 2);
  runtime.stop();
  EXPECT_THAT([&] { pool.run([] {}); }, fails_with(Errc::cancelled));

  boost::asio::io_context loop;
  const Runtime guest({.threads = 1, .executor = loop.get_executor(), .file_thread = true});
  EXPECT_TRUE(guest.io_executor() == boost::asio::any_io_executor(loop.get_executor()));
  bool has_stopped = false;
  guest.async_stop([&](std::exception_ptr error) { has_stopped = !error; });
  loop.run();
  EXPECT_TRUE(has_stopped);
}

TEST(Release01, AClusterOfOneRank) {
  using boost::asio::use_future;
  const Runtime runtime({.threads = 1});
  const Cluster whole(runtime, {.liveness = 60s, .communicator = std::nullopt});
  const Cluster cluster = whole.channel("side");
  EXPECT_TRUE(cluster.rank() == 0 && cluster.size() == 1);
  const Tensor x = scalar(3.F);
  for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::min, ReduceOp::max})
    EXPECT_THAT(cluster.all_reduce(x, op), tensor_eq(x));
  EXPECT_THAT(cluster.async_all_reduce(x, ReduceOp::sum, use_future).get(), tensor_eq(x));
  EXPECT_THAT(cluster.broadcast(x, 0), tensor_eq(cluster.async_broadcast(x, 0, use_future).get()));
  EXPECT_THAT(cluster.gather(x, 0), ElementsAre(tensor_eq(x)));
  EXPECT_THAT(cluster.async_gather(x, 0, use_future).get(), SizeIs(1));
  cluster.barrier();
  cluster.async_barrier(use_future).get();
  cluster.send(x, 0);
  cluster.async_send(scalar(4), 0, use_future).get();
  EXPECT_THAT(cluster.receive(0), tensor_eq(x));
  EXPECT_THAT(cluster.async_receive(0, use_future).get(), tensor_eq(scalar(4)));

  const InputStage input(runtime, "input", Pipeline::rows({tensor({1, 2})}).batch(2));
  whole.share(Session(runtime, Graph()), input);
  input.start();
  EXPECT_EQ(input.pop().at(0).size(), 2);
  cluster.request_stop(failure());
  EXPECT_THAT([&] { cluster.receive(0); }, fails_with(Errc::io));
}

}  // namespace
}  // namespace user
