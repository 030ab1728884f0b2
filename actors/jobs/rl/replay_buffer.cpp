#include <troupe/rl/replay_buffer.hpp>

#include "actors/core/supervision/service.hpp"
#include "actors/jobs/rl/row_ring.hpp"
#include "engine/tensor/fail.hpp"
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
struct SampleRows {  // Answered when there are enough rows.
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
    if (!ring_) ring_.emplace(row_types(message.columns), options_.capacity, ledger_.get());
    ring_->add(message.columns);
    message.reply.succeed();
    if (ring_->size() < options_.min_rows) return;
    for (SampleRows& sample : std::exchange(waiting_, {}))
      delivery(*this, std::move(sample))->run();
  }

  void on(SampleRows& message) {
    if (stopped_) return;
    if (message.rows < 1) fail(Errc::invalid_argument, "a sample needs at least 1 row");
    if (!ring_ || ring_->size() < options_.min_rows) {
      waiting_.push_back(std::move(message));
      return;
    }
    std::vector<Index> rows(message.rows);
    for (Index& row : rows) {
      row = static_cast<Index>(kernels::random_below({options_.seed, 0}, draws_++, ring_->size()));
    }
    Record columns;
    for (std::size_t i = 0; i < ring_->columns(); ++i) columns.push_back(ring_->gather(i, rows));
    message.reply.succeed(std::move(columns));
  }

  void on(Withdraw& message) { withdraw_from(waiting_, message.id); }

  void on(Stop& message) {
    stopped_ = true;
    ring_.reset();
    waiting_.clear();
    message.reply.succeed();
  }

 private:
  void add_details(ActorSnapshot& snapshot) const override {
    snapshot.bytes = ledger_->live_bytes();
  }

  ReplayBufferOptions options_;
  std::shared_ptr<Ledger> ledger_ = make_ledger();
  std::optional<RowRing> ring_;  // The first rows give it its types.
  Index draws_ = 0;
  std::vector<SampleRows> waiting_;
  bool stopped_ = false;
};

}  // namespace

ReplayBuffer::ReplayBuffer(const Parent& parent, const ReplayBufferOptions& options)
    : actor_(launch<ReplayActor>(parent, options.name, options)) {}

void ReplayBuffer::start_add(Record columns, Reply<void>& reply) const {
  send(static_cast<ReplayActor&>(*actor_), Add{std::move(columns), std::move(reply)});
}

void ReplayBuffer::start_sample(std::int64_t rows, Reply<Record>& reply) const {
  send(static_cast<ReplayActor&>(*actor_), SampleRows{rows, std::move(reply)});
}

void ReplayBuffer::add(Record columns) const {
  block<void>(*actor_, "add", [&](auto& reply) { start_add(std::move(columns), reply); });
}

Record ReplayBuffer::sample(std::int64_t rows) const {
  return block<Record>(*actor_, "sample", [&](auto& reply) { start_sample(rows, reply); });
}

}  // namespace troupe::rl
