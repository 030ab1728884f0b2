#include "actors/runtime/gradient_reducer.hpp"

#include <troupe/op.hpp>
#include <troupe/session.hpp>

#include "actors/runtime/buckets.hpp"

namespace troupe::detail {
namespace {

// In nanoseconds. An op this cheap is run straight away by the thread that makes it ready.
constexpr std::int64_t cheap_op_cost = 1'000;

}  // namespace

/// The buckets of the current step, on their way from the `Send` ops to the `Receive` ops. It may
/// be used from any thread.
class GradientReducer::Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(const Channel& ranks, const std::vector<Value>& vectors,
           const GradientReducerOptions& options)
      : purpose_(options.purpose) {
    for (const Value& vector : vectors)
      buckets_.push_back({vector.type(), ranks.nested(std::to_string(buckets_.size()))});
    if (!options.adder_parent) return;
    adder_ = Session(*options.adder_parent, sums_,
                     {.max_waiting = std::ssize(vectors),
                      .max_waiting_bytes = std::numeric_limits<std::int64_t>::max(),
                      .max_plans = 2 * static_cast<int>(vectors.size()),
                      .name = "adder"});
  }

  std::int64_t number() const { return number_; }

  void begin(std::size_t parts, std::optional<std::int64_t> rows) {
    std::unique_lock lock(mutex_);
    const std::int64_t step = ++number_;
    rows_ = rows;
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      Bucket& bucket = buckets_[index];
      bucket.parts.assign(parts, {});
      bucket.missing = parts;
      // A run that failed or was cancelled may have left either of these behind.
      bucket.total.reset();
      bucket.receiver.reset();
      if (parts < 2 || bucket.sums.contains(parts)) continue;
      for (std::size_t i = bucket.inputs.size(); i < parts; ++i) {
        bucket.inputs.push_back(
            sums_.input(fmt::format("{}/{}", index, i), bucket.type.dtype, bucket.type.shape));
      }
      bucket.sums[parts] = sum_in_pairs(std::span(bucket.inputs).first(parts));
    }
    lock.unlock();
    for (std::size_t index = 0; parts == 0 && index < buckets_.size(); ++index)
      all_reduce(step, index, Tensor::full(buckets_[index].type, 0), rows);
  }

  void send(std::int64_t step, std::size_t part, std::size_t index, Tensor vector) {
    std::unique_lock lock(mutex_);
    Bucket& bucket = buckets_[index];
    if (step != number_ || bucket.missing == 0 || bucket.parts[part]) return;
    bucket.parts[part] = std::move(vector);
    if (--bucket.missing > 0) return;
    std::vector<Tensor> parts = std::exchange(bucket.parts, {});
    const std::optional<std::int64_t> rows = rows_;
    // The adder's inputs and sums change only in the next step, which needs this total first.
    lock.unlock();
    if (parts.size() == 1) return all_reduce(step, index, std::move(parts[0]), rows);
    Feeds feeds;
    for (std::size_t i = 0; i < parts.size(); ++i)
      feeds.push_back({bucket.inputs[i], std::move(parts[i])});
    adder_->async_run(
        std::move(feeds), bucket.sums.at(parts.size()),
        [self = shared_from_this(), step, index, rows](std::exception_ptr error, Tensor sum) {
          if (error) return self->finish(step, index, {std::move(error)});
          self->all_reduce(step, index, std::move(sum), rows);
        });
  }

  void receive(std::size_t index, const AsyncResult& receiver) {
    std::unique_lock lock(mutex_);
    buckets_[index].receiver = receiver;
    deliver(buckets_[index], lock);
  }

 private:
  struct Total {
    std::exception_ptr error;
    Tensor vector{};
  };

  struct Bucket {
    TensorType type;
    Channel channel;  // Each bucket has its own, since ranks may finish buckets in any order.
    std::vector<Tensor> parts{};
    std::size_t missing = 0;  // How many of `parts` have not come yet.
    std::optional<Total> total{};
    std::optional<AsyncResult> receiver{};
    // In the adder's graph: an input for each part and, for each N, the sum of the first N inputs.
    std::vector<Value> inputs{};
    std::map<std::size_t, Value> sums{};
  };

  void all_reduce(std::int64_t step, std::size_t index, Tensor vector,
                  std::optional<std::int64_t> rows) {
    Reply<Tensor> reply = make_reply<Tensor>(
        [weak = weak_from_this(), step, index](std::exception_ptr error, Tensor sum) {
          if (const auto self = weak.lock())
            self->finish(step, index, {std::move(error), std::move(sum)});
        });
    buckets_[index].channel.start({.kind = Collective::Kind::all_reduce,
                                   .payload = {.tensors = {std::move(vector)}},
                                   .purpose = purpose_,
                                   .rows = rows},
                                  awaiting_tensor(reply));
  }

  void finish(std::int64_t step, std::size_t index, Total total) {
    std::unique_lock lock(mutex_);
    if (step != number_) return;
    buckets_[index].total = std::move(total);
    deliver(buckets_[index], lock);
  }

  /// Answers the bucket's receiver, once both it and the total are there.
  static void deliver(Bucket& bucket, std::unique_lock<std::mutex>& lock) {
    if (!bucket.total || !bucket.receiver) return;
    Total total = *std::exchange(bucket.total, std::nullopt);
    const AsyncResult receiver = *std::exchange(bucket.receiver, std::nullopt);
    lock.unlock();
    total.error ? receiver.set_error(total.error) : receiver.set_value(std::move(total.vector));
  }

  std::string purpose_;
  Graph sums_;
  std::optional<Session> adder_;
  std::mutex mutex_;
  std::atomic<std::int64_t> number_ = 0;
  std::optional<std::int64_t> rows_;
  std::vector<Bucket> buckets_;
};

/// Gives a bucket to the `Exchange`. Its operands are the bucket, and the numbers of the step and
/// the part. Its result is those numbers, so that there is something to fetch.
class GradientReducer::Send final : public Op {
 public:
  Send(std::weak_ptr<Exchange> exchange, std::size_t bucket)
      : exchange_(std::move(exchange)), bucket_(bucket) {}

  std::string_view name() const override { return "send_gradients"; }
  TensorType infer(const Operands& in) const override { return in[1]; }

  Kernel prepare(const KernelSetup& /*setup*/) const override {
    const auto start = [this](std::vector<Tensor> operands, const AsyncResult& result) {
      const std::span<const std::int64_t> numbers = operands[1].values<std::int64_t>();
      if (const auto exchange = exchange_.lock())
        exchange->send(numbers[0], numbers[1], bucket_, std::move(operands[0]));
      result.set_value(operands[1]);
    };
    return {.cost = cheap_op_cost, .start = start};
  }

 private:
  std::weak_ptr<Exchange> exchange_;  // The graph may outlive the job.
  std::size_t bucket_;
};

/// Waits for a bucket's total, which is its result. Its operand only decides when it may start.
class GradientReducer::Receive final : public Op {
 public:
  Receive(std::weak_ptr<Exchange> exchange, std::size_t bucket, const TensorType& type)
      : exchange_(std::move(exchange)), bucket_(bucket), type_(type) {}

  std::string_view name() const override { return "all_reduce"; }
  TensorType infer(const Operands& /*in*/) const override { return type_; }

  Kernel prepare(const KernelSetup& /*setup*/) const override {
    const auto start = [this](const std::vector<Tensor>& /*operands*/, const AsyncResult& result) {
      const auto exchange = exchange_.lock();
      exchange ? exchange->receive(bucket_, result) : result.set_error(cancelled_error());
    };
    return {.cost = cheap_op_cost, .start = start};
  }

 private:
  std::weak_ptr<Exchange> exchange_;
  std::size_t bucket_;
  TensorType type_;
};

GradientReducer::GradientReducer(const Channel& ranks, const Graph& graph,
                                 const std::vector<Value>& gradients, std::vector<TensorType> types,
                                 const GradientReducerOptions& options)
    : step_and_part_(graph.constant(Tensor::full({i64, {2}}, 0))) {
  const Buckets buckets(gradients, std::move(types));
  exchange_ = std::make_shared<Exchange>(ranks, buckets.vectors(), options);
  std::vector<Value> received;
  for (const Value& vector : buckets.vectors()) {
    const std::size_t bucket = received.size();
    const Value sent =
        apply_op(std::make_shared<Send>(exchange_, bucket), {vector, step_and_part_});
    fetches_.push_back(vector);  // An asynchronous op gets a fetched operand without a copy.
    fetches_.push_back(sent);
    // Within one run, the planner must know that a total comes after the sending of its bucket.
    received.push_back(apply_op(std::make_shared<Receive>(exchange_, bucket, vector.type()),
                                {options.adder_parent ? step_and_part_ : sent}));
  }
  totals_ = buckets.unpack(received);
}

void GradientReducer::begin_step(std::int64_t parts, std::optional<std::int64_t> rows) const {
  exchange_->begin(parts, rows);
}

void GradientReducer::add_to_run(Feeds& feeds, std::vector<Value>& fetches,
                                 std::int64_t part) const {
  feeds.push_back({step_and_part_, tensor({exchange_->number(), part})});
  fetches.insert(fetches.end(), fetches_.begin(), fetches_.end());
}

}  // namespace troupe::detail
