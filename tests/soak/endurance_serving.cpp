#include <fmt/core.h>

#include <deque>
#include <numeric>

#include <troupe/batcher.hpp>
#include <troupe/ops.hpp>

#include "tests/soak/endurance.hpp"
#include "tests/support/ops.hpp"

// One batcher and its clients last the whole run. Each round swaps in a new model under them.
namespace troupe::endurance {
namespace {

class Serving final : public Workload {
 public:
  explicit Serving(const SoakContext& context)
      : runtime_(context.runtime),
        file_(context.directory / "model.onnx"),
        ops_(context.seed + 7, 10),
        crashes_(context.seed + 8, 30),
        batcher_(runtime_, make_model(0), {.batch_axis = 0, .max_batch = 8}),
        // A crash thus also cancels the requests of the clients that were started later.
        clients_(runtime_, always_restarting("clients", Strategy::rest_for_one)) {
    for (int i = 0; i < 4; ++i) {
      RoundQuota& quota = quotas_.emplace_back(runtime_, 25);
      clients_.start(fmt::format("c{}", i),
                     [this, &quota](const Worker& self) { return keep_asking(self, quota); });
    }
  }

  void round(std::int64_t number) override {
    const Predictor next = make_model(number + 1);
    for (const RoundQuota& quota : quotas_) quota.begin();
    newest_ = number + 1;
    try {
      batcher_.swap(next);
      oldest_ = number + 1;
      ++swaps_;
    } catch (const Error& error) {
      if (!is_injected(error)) throw;
    }
    for (const RoundQuota& quota : quotas_) quota.await_end();
  }

  void finish(Report& report) override {
    clients_.stop();
    batcher_.stop();
    // The handlers of the last answers may still be on their way.
    for (std::int64_t seen = answered_; seen < sent_; seen = answered_) answered_.wait(seen);

    const BatcherStats stats = batcher_.stats();
    const std::int64_t ended = stats.succeeded + stats.failed + stats.cancelled;
    if (wrong_ > 0 || answered_ != sent_)
      report.fault("a request was answered wrongly, or more than once");
    // A client that is being stopped may not get its request out, or wait for the answer.
    if (stats.waiting + stats.running + stats.refused + stats.expired != 0 || ended > sent_ ||
        ended < sent_ - cancelled_ || stats.succeeded < right_ || stats.version != swaps_ + 1) {
      report.fault("the batcher's counts are not those of its clients");
    }
    report.counts.insert({{"requests", sent_},
                          {"requests_answered", answered_},
                          {"requests_right", right_},
                          {"requests_crashed", crashed_},
                          {"requests_cancelled", cancelled_},
                          {"requests_wrong", wrong_},
                          {"swaps", swaps_},
                          {"crashes_of_serving_ops", ops_.hits()},
                          {"crashes_of_clients", crashes_.hits()}});
  }

 private:
  static constexpr std::int64_t width = 4;

  struct Request {
    Tensor rows;
    std::int64_t oldest;  ///< No earlier version may answer it.
  };

  /// Gives `2 * x + version`. Odd versions come from an ONNX file, and even ones have an op that
  /// crashes.
  Predictor make_model(std::int64_t version) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, width});
    const Value twice = graph.constant(Tensor::generate<float>({width, width}, [](auto out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = i % (width + 1) == 0 ? 2 : 0;
    }));
    const Value in = version % 2 == 0 ? test::tap(x, [this] { ops_.pass(); }) : x;
    const Signature signature{{{"x", x}}, {{"y", matmul(in, twice) + version}}};
    if (version % 2 == 0) return {runtime_, Session(runtime_, graph), signature};
    write_onnx(file_, signature);
    return {runtime_, read_onnx(file_)};
  }

  /// The elements of a request differ from those of its neighbours, so that a mix-up shows. They
  /// are small enough to be exact in f32.
  Request next_request() {
    const std::int64_t number = sent_++;
    const auto fill = [&](auto out) { std::iota(out.begin(), out.end(), number % 100'000 * 16); };
    return {Tensor::generate<float>({1 + (number % 3), width}, fill), oldest_};
  }

  bool is_right(const Request& request, const Tensor& answer) const {
    if (answer.type() != request.rows.type()) return false;
    const std::span<const float> x = request.rows.values<float>();
    const std::span<const float> y = answer.values<float>();
    const float version = y[0] - (2 * x[0]);
    return version >= static_cast<float>(request.oldest) &&
           version <= static_cast<float>(newest_) &&
           std::ranges::equal(x, y, {}, [&](float element) { return (2 * element) + version; });
  }

  void note_answer(const Request& request, const std::exception_ptr& failure,
                   const NamedTensors& outputs, bool may_be_cancelled) {
    try {
      if (failure) std::rethrow_exception(failure);
      require(is_right(request, outputs.at("y")), "an answer has the wrong numbers");
      ++right_;
    } catch (const std::exception& error) {
      if (is_injected(error)) {
        ++crashed_;
      } else if (may_be_cancelled) {
        ++cancelled_;
      } else if (wrong_++ < 10) {
        fmt::print(stderr, "{}\n", error.what());
      }
    }
    ++answered_;
    answered_.notify_all();
  }

  Task<> keep_asking(Worker self, RoundQuota& quota) {
    while (true) {
      co_await quota.take();
      // This one is in flight when its client crashes, and must be answered all the same.
      const Request loose = next_request();
      batcher_.async_run({{"x", loose.rows}},
                         [this, loose](std::exception_ptr error, const NamedTensors& outputs) {
                           note_answer(loose, error, outputs, false);
                         });
      crashes_.pass();

      const Request awaited = next_request();
      const NamedTensors inputs{{"x", awaited.rows}};
      NamedTensors outputs;
      std::exception_ptr error;
      try {
        outputs = co_await batcher_.async_run(inputs);
      } catch (...) {
        error = std::current_exception();
      }
      note_answer(awaited, error, outputs, error && self.stop_requested());
    }
  }

  const Runtime& runtime_;
  fs::path file_;
  CrashPoint ops_;
  CrashPoint crashes_;
  // The versions that may answer a request that is made now.
  std::atomic<std::int64_t> oldest_ = 0;
  std::atomic<std::int64_t> newest_ = 0;
  std::int64_t swaps_ = 0;
  std::atomic<std::int64_t> sent_ = 0;
  std::atomic<std::int64_t> answered_ = 0;
  // Each answer is one of these.
  std::atomic<std::int64_t> right_ = 0;
  std::atomic<std::int64_t> crashed_ = 0;
  std::atomic<std::int64_t> cancelled_ = 0;
  std::atomic<std::int64_t> wrong_ = 0;
  std::deque<RoundQuota> quotas_;
  Batcher batcher_;
  Supervisor clients_;
};

}  // namespace

void add_serving(Workloads& workloads, const SoakContext& context) {
  workloads.push_back(std::make_unique<Serving>(context));
}

}  // namespace troupe::endurance
