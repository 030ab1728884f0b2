#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/reduce_op.hpp>
#include <troupe/runtime.hpp>
#include <troupe/tensor.hpp>

namespace troupe {

class InputStage;
class Session;

namespace detail {
class Channel;
}

struct ClusterOptions {
  /// A rank that is silent for this long is given up, which stops the job. It is silent if it is
  /// dead, frozen or cut off, and also while your code holds all of its runtime's threads.
  std::chrono::nanoseconds liveness = std::chrono::seconds(60);
  /// For a program that has started MPI itself, with `MPI_THREAD_MULTIPLE`: `MPI_Comm_c2f` of the
  /// communicator whose ranks join. By default, all that were launched do.
  std::optional<int> communicator;
};

/// The ranks of one launch, as a job with one supervision tree. It lasts as long as the runtime,
/// whose destructor waits for the other ranks' to begin. Copies refer to the same job and may be
/// used from any thread.
///
/// All ranks must call the collectives of a channel in the same order. Calls that do not match stop
/// the job, and so does a rank that ends while another waits for it. Once the job is stopping,
/// calls fail with the cause, whose subject is the rank. A cancelled collective still does its
/// part.
class Cluster {
 public:
  /// Blocks until the other ranks join. Without a launcher there is one rank, and MPI is not
  /// loaded. If the runtime has joined already, this is one more handle, and `options` are ignored.
  explicit Cluster(const Runtime& runtime, const ClusterOptions& options = {});

  /// This process's number, from 0 to below `size()`.
  int rank() const noexcept;
  /// How many ranks the job has.
  int size() const noexcept;

  /// The same job, with an order of calls of its own. Give one to each worker that makes any.
  Cluster channel(std::string_view name) const;

  /// Makes a loop of your own data-parallel. From its next start, `stage` gives this rank's rows of
  /// each batch. A run of `session` that applies an optimizer then averages the gradients over all
  /// ranks' rows, so every rank must make it, and one at a time. If it fails, the job stops.
  ///
  /// It blocks until all ranks have called it, with the same graph and pipeline, and gives them the
  /// variables of rank 0. So call it from a plain thread.
  void share(const Session& session, const InputStage& stage) const;

  /// The ranks' tensors must be of one type. All get the same bits, whatever the timing.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_all_reduce(Tensor value, ReduceOp reduction, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        actor_, "all_reduce",
        [self = *this, value = std::move(value), reduction](auto& reply) {
          self.start_all_reduce(value, reduction, reply);
        },
        std::forward<Token>(token));
  }
  Tensor all_reduce(const Tensor& value, ReduceOp reduction) const;

  /// Gives the `value` of `root`. That of the others is ignored, and may be null.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_broadcast(Tensor value, int root, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        actor_, "broadcast",
        [self = *this, value = std::move(value), root](auto& reply) {
          self.start_broadcast(value, root, reply);
        },
        std::forward<Token>(token));
  }
  Tensor broadcast(const Tensor& value, int root) const;

  /// Gives `root` the tensor of each rank, of whatever type, and the others nothing.
  template <CompletionFor<std::vector<Tensor>> Token = DefaultToken>
  auto async_gather(Tensor value, int root, Token&& token = {}) const {
    return detail::initiate<std::vector<Tensor>>(
        actor_, "gather",
        [self = *this, value = std::move(value), root](auto& reply) {
          self.start_gather(value, root, reply);
        },
        std::forward<Token>(token));
  }
  std::vector<Tensor> gather(const Tensor& value, int root) const;

  /// Completes once all ranks have called it.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_barrier(Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "barrier", [self = *this](auto& reply) { self.start_barrier(reply); },
        std::forward<Token>(token));
  }
  void barrier() const;

  /// Completes when rank `to` has it. A rank holds up to 16 unreceived tensors from each sender on
  /// each channel, in order. Past that, a send waits.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_send(Tensor value, int to, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "send",
        [self = *this, value = std::move(value), to](auto& reply) {
          self.start_send(value, to, reply);
        },
        std::forward<Token>(token));
  }
  void send(const Tensor& value, int to) const;

  /// Fails with `Errc::closed` once rank `from` has ended, and all that it sent has been received.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_receive(int from, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        receiver_, "receive",
        [self = *this, from](auto& reply) { self.start_receive(from, reply); },
        std::forward<Token>(token));
  }
  Tensor receive(int from) const;

  /// Stops the runtime of every rank, without waiting. The first cause counts. With none, it is an
  /// `Errc::cancelled`.
  void request_stop(std::exception_ptr cause = nullptr) const;

 private:
  detail::Channel own_channel() const;
  void start_all_reduce(const Tensor& value, ReduceOp reduction,
                        detail::Reply<Tensor>& reply) const;
  void start_broadcast(const Tensor& value, int root, detail::Reply<Tensor>& reply) const;
  void start_gather(const Tensor& value, int root, detail::Reply<std::vector<Tensor>>& reply) const;
  void start_barrier(detail::Reply<void>& reply) const;
  void start_send(const Tensor& value, int to, detail::Reply<void>& reply) const;
  void start_receive(int from, detail::Reply<Tensor>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
  std::shared_ptr<detail::Endpoint> receiver_;
  std::string channel_;
};

}  // namespace troupe
