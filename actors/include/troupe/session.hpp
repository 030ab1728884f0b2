#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <troupe/graph.hpp>
#include <troupe/parent.hpp>
#include <troupe/variable_store.hpp>

namespace troupe {
namespace detail {
class SessionActor;
}

struct SessionOptions {
  /// The most runs in progress at one time. Each has its own memory. Further runs wait in a queue.
  int max_in_flight = 16;
  /// The most queued runs that were started with a callback or a future. One more such run fails at
  /// once with `Errc::overloaded`. A run whose caller blocks or awaits is not counted, and is never
  /// refused.
  std::int64_t max_waiting = 4096;
  /// A limit like `max_waiting`, on the bytes that were fed to those queued runs. The first such
  /// run is accepted whatever its size.
  std::int64_t max_waiting_bytes = 16 << 20;
  /// The most ops that compute at one time, over all runs. 0 means no limit.
  int max_concurrent_ops = 0;
  /// The most threads that one op may be split over. 0 means all of the runtime's threads.
  int threads_per_op = 0;
  /// The most compiled plans that the session caches. A plan serves one combination of feeds
  /// and fetches, in all shapes. The least recently used plan is evicted first.
  int max_plans = 32;
  /// Folds constants, packs weights, merges duplicates, fuses ops and reuses buffers, which changes
  /// no result. It also allows Winograd's method for 3x3 convolutions, which rounds differently.
  bool optimize = true;
  /// Where the session's ops run. An op that has no GPU kernel runs on the CPU instead, as
  /// `Session::plans` shows.
  Device device{};
  /// On a GPU, a plan that keeps running on the same memory is launched as one CUDA graph.
  bool replay = true;
  /// A variable store to share with other sessions. By default the session creates its own.
  std::optional<VariableStore> variables{};
  /// The scope that counts the session's tensors, and those of its store if it creates one. The
  /// scope must be of the CPU or of `device`, and counts only the tensors on its own device. Any
  /// other tensor is counted in its device's root scope.
  std::optional<MemoryScope> memory{};
  std::string name = "session";
};

/// Describes one plan in a session's cache.
struct PlanInfo {
  /// Where each op runs. Ops that were folded or merged away are not listed, and nor are those that
  /// only compute or change a shape.
  std::vector<PlacedOp> ops{};
};

/// Runs parts of a graph. Independent ops run in parallel, and several runs can be in progress at
/// once. Copies refer to the same session and may be used from any thread.
///
/// A run reads all of its variables at one instant. The first error ends the run. A run that fails
/// or is cancelled changes no variable.
class Session {
 public:
  Session(const Parent& parent, const Graph& graph, const SessionOptions& options = {});

  /// Computes `fetch`, using each fed tensor in place of the value that it feeds. If `fetch`
  /// updates variables, the run commits the update.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_run(Feeds feeds, const Value& fetch, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        actor_, "run",
        [session = actor_.get(), feeds = std::move(feeds), fetch](auto& reply) {
          start_run(*session, feeds, fetch, reply);
        },
        std::forward<Token>(token));
  }
  Tensor run(const Feeds& feeds, const Value& fetch) const;

  /// Gives one tensor for each fetch, in order.
  template <CompletionFor<std::vector<Tensor>> Token = DefaultToken>
  auto async_run(Feeds feeds, std::vector<Value> fetches, Token&& token = {}) const {
    return detail::initiate<std::vector<Tensor>>(
        actor_, "run",
        [session = actor_.get(), feeds = std::move(feeds),
         fetches = std::move(fetches)](auto& reply) { start_run(*session, feeds, fetches, reply); },
        std::forward<Token>(token));
  }
  /// The same, for `std::cref(feeds)` and `std::cref(fetches)`. It copies neither, which matters
  /// for a run of a few microseconds. Both must stay alive and unchanged until the call completes.
  template <CompletionFor<std::vector<Tensor>> Token = DefaultToken>
  auto async_run(std::reference_wrapper<const Feeds> feeds,
                 std::reference_wrapper<const std::vector<Value>> fetches,
                 Token&& token = {}) const {
    return detail::initiate<std::vector<Tensor>>(
        actor_, "run",
        [session = actor_.get(), feeds, fetches](auto& reply) {
          start_run(*session, feeds.get(), fetches.get(), reply);
        },
        std::forward<Token>(token));
  }
  std::vector<Tensor> run(const Feeds& feeds, const std::vector<Value>& fetches) const;

  /// The session's variable store: `SessionOptions::variables`, or else the one that it created.
  const VariableStore& variables() const noexcept { return variables_; }
  /// The plans in the session's cache. This sends no message, so it does not wait for any run.
  std::vector<PlanInfo> plans() const;

 private:
  friend detail::SessionActor;
  static void start_run(detail::Endpoint& actor, const Feeds& feeds, const Value& fetch,
                        detail::Reply<Tensor>& reply);
  static void start_run(detail::Endpoint& actor, const Feeds& feeds,
                        const std::vector<Value>& fetches,
                        detail::Reply<std::vector<Tensor>>& reply);

  VariableStore variables_;
  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
