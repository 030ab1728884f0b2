#pragma once

#include <cstdint>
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
  /// Runs in progress, each with its own memory. Later ones wait in line.
  int max_in_flight = 16;
  /// Runs in that line whose callers have gone on, with a callback or a future. One more fails at
  /// once with `Errc::overloaded`. A caller that blocks or awaits is never refused.
  std::int64_t max_waiting = 4096;
  /// The same for the bytes fed to those runs. The first of them always fits.
  std::int64_t max_waiting_bytes = 16 << 20;
  /// Ops computing at one time, over all runs. 0 is no limit.
  int max_concurrent_ops = 0;
  /// Threads that one op may be split over. 0 is all of the runtime's.
  int threads_per_op = 0;
  /// Plans kept, with their memory. A plan serves one set of feeds, feed shapes and fetches.
  int max_plans = 32;
  /// Folds constants, packs weights, merges duplicates, fuses ops and reuses buffers, which changes
  /// no result. It also allows Winograd's method for 3x3 convolutions, which rounds differently.
  bool optimize = true;
  /// Where its ops run. One that has no kernel for a GPU runs on the CPU: see `Session::plans`.
  Device device;
  /// On a GPU, a plan that keeps running on the same memory is launched as one CUDA graph.
  bool replay = true;
  /// A store to share. By default the session has its own.
  std::optional<VariableStore> variables;
  /// Where its tensors, and those of its own store, are counted: a scope of the CPU, or of
  /// `device`. By default, and on the other of those, the root.
  std::optional<MemoryScope> memory;
  std::string name = "session";
};

/// One plan that a session keeps.
struct PlanInfo {
  /// Where each op runs. Those that were folded, merged or fused away are not among them.
  std::vector<PlacedOp> ops;
};

/// Runs parts of a graph. Independent ops run in parallel, and runs overlap.
/// Copies refer to the same session and may be used from any thread.
///
/// A run reads its variables at one instant. The first error ends it. A run that fails or is
/// cancelled changes no variable.
class Session {
 public:
  Session(const Parent& parent, const Graph& graph, const SessionOptions& options = {});

  /// Computes `fetch`, with `feeds` in place of their values, and commits it if it is an update.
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
  std::vector<Tensor> run(const Feeds& feeds, const std::vector<Value>& fetches) const;

  /// Its store: its own, or `SessionOptions::variables`.
  const VariableStore& variables() const noexcept { return variables_; }
  /// The plans that it keeps. It sends no message.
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
