#pragma once

#include <map>
#include <set>

#include <troupe/reduce_op.hpp>

#include "actors/net/buffer_pool.hpp"
#include "actors/net/messenger.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

/// One rank's call of an operation that all ranks take part in.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, broadcast, gather, barrier };

  Kind kind = Kind::barrier;
  std::string channel{};
  Payload payload{};  ///< One tensor. A broadcast takes any payload, and a barrier none.
  int root = 0;
  ReduceOp reduction = ReduceOp::sum;
  std::string purpose{};  ///< Part of the signature, so all ranks must give the same.
  /// This rank's number of rows. If it is set, a sum of floats becomes a mean in which each rank's
  /// tensor is weighted by its rows.
  std::optional<std::int64_t> rows{};

  /// What the ranks' calls must have in common, such as "all_reduce (sum) of f32[3]".
  std::string signature() const;
};

/// The collectives in progress on this rank, built from point-to-point messages. The Nth call on a
/// channel is matched with the Nth call of each other rank.
///
/// A collective has two phases. Each rank sends `up` to its parents. A parent sends `down` to its
/// children once it has every child's `up`, so no rank can run ahead and flood another.
///
///     barrier, gather  The root is the parent of every rank.
///     broadcast        The ranks form a binomial tree, and the data travels with `down`.
///     all_reduce       The first few ranks are parents of every rank, and each owns a slice of
///                      the tensor. It combines that slice in a fixed order, so every rank gets
///                      the same bits, whatever the timing.
///
/// Each rank also sends a `check` to the next rank. So a mismatch is found even between calls that
/// would exchange no other message, as when two ranks name different roots.
class Collectives {
 public:
  Collectives(Messenger& messenger, kernels::Isa isa, Ledger& ledger)
      : messenger_(messenger), isa_(isa), buffers_(ledger) {}

  // If either of these two throws, the caller must stop the job, or the other ranks would wait for
  // ever.
  void start(Collective call, Reply<Payload>& reply);
  void take(int peer, Message& message);

  /// The buffer in which to receive the tensor of an all-reduce's message, or null for any other
  /// message. A `down` goes straight into its slice of the result.
  Tensor receive_buffer(int peer, const Message& message, const TensorType& type);
  /// To be called about once a second, if there are other ranks.
  void free_unused_buffers() { buffers_.sweep(); }
  /// Fails the request `id` with `Errc::cancelled`. Its collective goes on, since the other ranks
  /// depend on it.
  void withdraw(RequestId id);
  /// The signature of a collective that waits for a message from `peer`, if there is one.
  std::optional<std::string> waiting_for(int peer) const;
  void fail_those_waiting_for(int peer, const std::exception_ptr& error);
  /// Forgets the channel's count of calls. Its collectives in progress go on.
  void close_channel(const std::string& channel) { calls_.erase(channel); }
  void clear() {
    operations_.clear();
    buffers_.clear();
  }

 private:
  using Key = std::pair<std::string, std::int64_t>;

  struct Operation {
    std::optional<Collective> call;  // Empty until this rank makes its call.
    // The messages that came before this rank's call, each with its sender.
    std::vector<std::pair<int, Message>> early;
    std::string signature;
    Reply<Payload> reply;
    std::vector<int> parents;
    std::vector<int> children;
    std::set<std::pair<Topic, int>> awaited;
    std::size_t missing_ups = 0;
    std::vector<Payload> parts;  // By rank.
    Payload result;
    bool has_answered_children = false;

    bool awaits(int peer) const;
  };

  void choose_neighbours(Operation& operation) const;
  /// The slice of `whole` that `owner` adds up.
  static Tensor slice_of(const Operation& operation, const Tensor& whole, int owner);
  void send(const Key& key, const Operation& operation, Topic topic, int peer, Payload payload);
  void apply(const Key& key, Operation& operation, int peer, Message& message);
  void answer_children(const Key& key, Operation& operation);

  Messenger& messenger_;
  kernels::Isa isa_;
  BufferPool buffers_;
  std::map<std::string, std::int64_t> calls_;  // How many calls each channel has had.
  std::map<Key, Operation> operations_;
};

}  // namespace troupe::detail
