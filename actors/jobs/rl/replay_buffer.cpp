#include <troupe/rl/replay_buffer.hpp>

#include "actors/core/supervision/service.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

// Messages take effect in order of arrival, and an Add that is refused changes nothing. Stopping
// drops the rows, and cancels every waiter and every later request.
struct Add {
  Record columns;
  Reply<void> reply;
};
struct Sample {  // Answered when there are enough rows.
  Index rows;
  Reply<Record> reply;
};

class ReplayActor final : public Service {
 public:
  ReplayActor(Place place, const ReplayBufferOptions& options)
      : Service(std::move(place), "replay buffer", Role::server), options_(options) {
    if (options.min_rows < 1 || options.min_rows > options.capacity)
      fail(Errc::invalid_argument, "a replay buffer's min_rows must be from 1 to its capacity");
  }

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  void on(Add& message) {
    if (stopped_) return;
    const Index rows = count_rows(message.columns);
    if (ring_.empty()) ring_ = allocate_like(message.columns);
    require_fit(message.columns);
    for (Index row = 0; row < rows;) {
      const Index at = added_ % options_.capacity;
      const Index count = std::min(rows - row, options_.capacity - at);
      for (std::size_t i = 0; i < ring_.size(); ++i) {
        const Index width = ring_[i].type().bytes() / options_.capacity;
        kernels::copy_bytes(message.columns[i].bytes().subspan(row * width, count * width),
                            static_cast<std::byte*>(mutable_data(ring_[i])) + (at * width));
      }
      row += count;
      added_ += count;
    }
    message.reply.succeed();
    if (added_ < options_.min_rows) return;
    for (Sample& sample : std::exchange(waiting_, {})) delivery(*this, std::move(sample))->run();
  }

  void on(Sample& message) {
    if (stopped_) return;
    if (message.rows < 1) fail(Errc::invalid_argument, "a sample needs at least 1 row");
    if (added_ < options_.min_rows) {
      waiting_.push_back(std::move(message));
      return;
    }
    std::vector<Index> rows(message.rows);
    for (Index& row : rows) {
      row = static_cast<Index>(
          kernels::random_below({options_.seed, 0}, draws_++, std::min(added_, options_.capacity)));
    }
    message.reply.succeed(gather_rows(ring_, rows, ledger_.get()));
  }

  void on(Withdraw& message) { withdraw_from(waiting_, message.id); }

  void on(Stop& message) {
    stopped_ = true;
    ring_.clear();
    waiting_.clear();
    message.reply.succeed();
  }

 private:
  void add_details(ActorSnapshot& snapshot) const override {
    snapshot.bytes = ledger_->live_bytes();
  }

  TensorType ring_type(const Tensor& column) const {
    return {column.dtype(), with_dim(column.shape(), 0, options_.capacity)};
  }

  Record allocate_like(const Record& columns) const {
    Record ring;
    for (const Tensor& column : columns)
      ring.push_back(allocate_tensor(ring_type(column), ledger_.get(), {"replay"}));
    return ring;
  }

  void require_fit(const Record& columns) const {
    if (columns.size() != ring_.size()) {
      fail(Errc::shape_mismatch, "the replay buffer \"{}\" has {} columns, not {}", path(),
           ring_.size(), columns.size());
    }
    for (std::size_t i = 0; i < ring_.size(); ++i) {
      if (ring_type(columns[i]) == ring_[i].type()) continue;
      fail(Errc::shape_mismatch,
           "column {} of the replay buffer \"{}\" is {}, so it cannot take {}", i, path(),
           ring_[i].type(), columns[i].type());
    }
  }

  ReplayBufferOptions options_;
  std::shared_ptr<Ledger> ledger_ = make_ledger();
  Record ring_;  // These tensors never leave the actor, so it may write to them in place.
  Index added_ = 0;
  Index draws_ = 0;
  std::vector<Sample> waiting_;
  bool stopped_ = false;
};

}  // namespace

ReplayBuffer::ReplayBuffer(const Parent& parent, const ReplayBufferOptions& options)
    : actor_(launch<ReplayActor>(parent, options.name, options)) {}

void ReplayBuffer::start_add(Record columns, Reply<void>& reply) const {
  send(static_cast<ReplayActor&>(*actor_), Add{std::move(columns), std::move(reply)});
}

void ReplayBuffer::start_sample(std::int64_t rows, Reply<Record>& reply) const {
  send(static_cast<ReplayActor&>(*actor_), Sample{rows, std::move(reply)});
}

void ReplayBuffer::add(Record columns) const {
  block<void>(*actor_, "add", [&](auto& reply) { start_add(std::move(columns), reply); });
}

Record ReplayBuffer::sample(std::int64_t rows) const {
  return block<Record>(*actor_, "sample", [&](auto& reply) { start_sample(rows, reply); });
}

}  // namespace troupe::rl
