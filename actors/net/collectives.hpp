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
  Payload payload{};  ///< One tensor, but for a broadcast, which takes any, and a barrier.
  int root = 0;
  ReduceOp reduction = ReduceOp::sum;
  std::string purpose{};  ///< The ranks must agree on it too.
  /// Makes a sum of floats the mean over all ranks' rows, of which this rank has that many.
  std::optional<std::int64_t> rows{};

  /// As "all_reduce (sum) of f32[3]".
  std::string signature() const;
};

/// The collectives in progress. The Nth call on a channel meets the Nth of each other rank.
///
/// Each has two phases: a rank sends `up` to its parents, and gets `down` from each when that has
/// heard from all of its children. So no rank runs ahead of one that it sends to. In an all-reduce
/// the parents each own a slice, which they add up in a fixed order: every rank gets the same bits,
/// whatever the timing. Each rank also sends the next a `check`, so that calls which do not match
/// are found even if no other message would pass between them.
class Collectives {
 public:
  Collectives(Messenger& messenger, kernels::Isa isa, Ledger& ledger)
      : messenger_(messenger), isa_(isa), buffers_(ledger) {}

  // What these two throw must stop the job, since the other ranks would wait for ever.
  void start(Collective call, Reply<Payload>& reply);
  void take(int peer, Message& message);

  /// Where the tensor of a message belongs if that is of an all-reduce, and else null.
  Tensor make_room(int peer, const Message& message, const TensorType& type);
  /// To be called about once a second, if there are other ranks.
  void free_unused_room() { buffers_.sweep(); }
  /// Answers the caller. The operation goes on, since other ranks depend on it.
  void withdraw(RequestId id);
  /// The signature of one that waits for `peer`, if there is one.
  std::optional<std::string> waiting_for(int peer) const;
  void fail_those_waiting_for(int peer, const std::exception_ptr& error);
  /// Forgets how many calls it has had. Those in progress go on.
  void close_channel(const std::string& channel) { calls_.erase(channel); }
  void clear() {
    operations_.clear();
    buffers_.clear();
  }

 private:
  using Key = std::pair<std::string, std::int64_t>;

  struct Operation {
    std::optional<Collective> call;  // Nothing, until this rank has made it.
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
  std::map<std::string, std::int64_t> calls_;  // So far, by channel.
  std::map<Key, Operation> operations_;
};

}  // namespace troupe::detail
