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
  /// A rank that sends nothing for this long counts as lost, which stops the job. A rank falls
  /// silent when it is dead, frozen or cut off, and also while your code occupies all of its
  /// runtime's threads.
  std::chrono::nanoseconds liveness = std::chrono::seconds(60);
  /// The communicator whose ranks form the job, as `MPI_Comm_c2f` gives it. It is for a program
  /// that has started MPI itself, with `MPI_THREAD_MULTIPLE`. By default, all launched ranks join.
  std::optional<int> communicator{};
};

/// Joins the processes of one launch (its ranks) into a job with one supervision tree. The job
/// lasts as long as the runtime, whose destructor waits until the other ranks are destroying their
/// runtimes too. Copies refer to the same job and may be used from any thread.
///
/// All ranks must call the collectives of a channel in the same order. The job stops if their calls
/// do not match, or if a rank ends while another waits for it. From then on, calls fail with the
/// error that stopped the job, whose subject is the rank at fault. Cancelling a collective only
/// ends the caller's wait: this rank still takes part, since the others depend on it.
class Cluster {
 public:
  /// Blocks until the other ranks join. Without a launcher there is one rank, and MPI is not
  /// loaded. If the runtime has already joined, this makes another handle to its job and ignores
  /// `options`.
  explicit Cluster(const Runtime& runtime, const ClusterOptions& options = {});

  /// This process's number, from 0 to below `size()`.
  int rank() const noexcept;
  /// How many ranks the job has.
  int size() const noexcept;

  /// A handle to the same job on another channel. Calls are matched in order within each channel,
  /// as within an MPI communicator, so give each worker that calls collectives a channel of its
  /// own.
  Cluster channel(std::string_view name) const;

  /// Makes a training loop of your own data-parallel. From its next start, `stage` gives only this
  /// rank's rows of each batch. A run of `session` that applies an optimizer then averages the
  /// gradients over all ranks' rows. Every rank must make each such run, one run at a time, and the
  /// job stops if one fails.
  ///
  /// The call blocks until all ranks have made it with the same graph and pipeline, so make it on a
  /// plain thread. It copies the variables of rank 0 to the other ranks.
  void share(const Session& session, const InputStage& stage) const;

  /// Combines the ranks' tensors element by element. The tensors must have the same dtype and
  /// shape. Every rank gets a bit-identical result, whatever the timing.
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

  /// Gives every rank the `value` of rank `root`. On the other ranks, `value` is ignored and may be
  /// null.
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

  /// Gives rank `root` the tensors of all ranks, in rank order. Their types may differ. The other
  /// ranks get an empty vector.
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

  /// Completes when rank `to` has buffered or received the tensor. For each sender and channel, a
  /// rank buffers up to 16 tensors, in order. A further send waits for room.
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

  /// Takes the oldest tensor that rank `from` has sent on this channel. Fails with `Errc::closed`
  /// once that rank has ended and all of its tensors have been received.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_receive(int from, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        receiver_, "receive",
        [self = *this, from](auto& reply) { self.start_receive(from, reply); },
        std::forward<Token>(token));
  }
  Tensor receive(int from) const;

  /// Stops the runtime of every rank, without waiting. Only the job's first cause is kept. Without
  /// a `cause`, calls fail with `Errc::cancelled`.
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
