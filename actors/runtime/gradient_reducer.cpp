#include "actors/runtime/gradient_reducer.hpp"

#include <troupe/op.hpp>
#include <troupe/ops.hpp>

#include "actors/net/channel.hpp"
#include "actors/runtime/buckets.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

/// The buckets of the current step, for any thread.
class GradientExchange::Tray : public std::enable_shared_from_this<Tray> {
 public:
  Tray(const Supervisor& home, const Cluster& ranks, const std::vector<Value>& vectors)
      : reduced(home, {.capacity = std::ssize(vectors), .name = "gradients"}),
        adder_(home, sums_,
               {.max_waiting = std::ssize(vectors),
                .max_waiting_bytes = std::numeric_limits<std::int64_t>::max(),
                .max_plans = 2 * static_cast<int>(vectors.size()),
                .name = "adder"}) {
    for (const Value& vector : vectors)
      slots_.push_back({vector.type(), ranks.channel(std::to_string(slots_.size()))});
  }

  void begin(std::int64_t step, std::size_t parts) {
    std::unique_lock lock(mutex_);
    step_ = step;
    for (std::size_t bucket = 0; bucket < slots_.size(); ++bucket) {
      Slot& slot = slots_[bucket];
      slot.parts.assign(parts, {});
      slot.missing = parts;
      if (parts < 2 || slot.sums.contains(parts)) continue;
      for (std::size_t i = slot.inputs.size(); i < parts; ++i) {
        slot.inputs.push_back(
            sums_.input(fmt::format("{}/{}", bucket, i), slot.type.dtype, slot.type.shape));
      }
      slot.sums[parts] = sum_in_pairs(std::span(slot.inputs).first(parts));
    }
    lock.unlock();
    for (std::size_t bucket = 0; parts == 0 && bucket < slots_.size(); ++bucket)
      reduce(bucket, Tensor::full(slots_[bucket].type, 0));
  }

  void put(std::int64_t step, std::size_t part, std::size_t bucket, Tensor vector) {
    std::unique_lock lock(mutex_);
    Slot& slot = slots_[bucket];
    if (step != step_ || slot.missing == 0 || slot.parts[part]) return;
    slot.parts[part] = std::move(vector);
    if (--slot.missing > 0) return;
    std::vector<Tensor> parts = std::exchange(slot.parts, {});
    lock.unlock();  // Nothing changes the slot before its sum has been collected.
    if (parts.size() == 1) return reduce(bucket, std::move(parts[0]));
    Feeds feeds;
    for (std::size_t i = 0; i < parts.size(); ++i)
      feeds.push_back({slot.inputs[i], std::move(parts[i])});
    adder_.async_run(std::move(feeds), slot.sums.at(parts.size()),
                     [self = shared_from_this(), bucket](std::exception_ptr error, Tensor sum) {
                       if (error) return self->reduced.close(std::move(error));
                       self->reduce(bucket, std::move(sum));
                     });
  }

  /// Each bucket's number and its sum over the ranks, as they come. An error closes it.
  const Queue reduced;

 private:
  struct Slot {
    TensorType type;
    Cluster channel;
    std::vector<Tensor> parts{};
    std::size_t missing = 0;
    std::vector<Value> inputs{};
    std::map<std::size_t, Value> sums{};  // Of that many of `inputs`.
  };

  void reduce(std::size_t bucket, Tensor vector) const {
    auto deliver = [queue = reduced, bucket](std::exception_ptr error, Tensor sum) {
      if (error) return queue.close(std::move(error));
      queue.async_push({scalar(static_cast<std::int64_t>(bucket)), std::move(sum)},
                       [](std::exception_ptr /*stopped*/) {});
    };
    ClusterAccess::start_sum(slots_[bucket].channel, std::move(vector), "gradients", std::nullopt,
                             make_reply<Tensor>(std::move(deliver)));
  }

  Graph sums_;
  Session adder_;
  std::mutex mutex_;
  std::int64_t step_ = -1;
  std::vector<Slot> slots_;
};

/// Its operands are a bucket, and the step and the part that it is of.
class GradientExchange::HandOver final : public Op {
 public:
  HandOver(std::weak_ptr<Tray> tray, std::size_t bucket)
      : tray_(std::move(tray)), bucket_(bucket) {}

  std::string_view name() const override { return "hand_over"; }
  TensorType infer(const Operands& in) const override { return in[1]; }

  Kernel prepare(const KernelSetup& /*setup*/) const override {
    const auto start = [this](std::vector<Tensor> operands, const AsyncResult& result) {
      const std::span<const std::int64_t> ticket = operands[1].values<std::int64_t>();
      if (const auto tray = tray_.lock())
        tray->put(ticket[0], ticket[1], bucket_, std::move(operands[0]));
      result.set_value(operands[1]);
    };
    return {.cost = 1'000, .start = start};  // So cheap that it runs as soon as it can.
  }

 private:
  std::weak_ptr<Tray> tray_;  // The graph may outlive the job.
  std::size_t bucket_;
};

GradientExchange::GradientExchange(const Supervisor& home, const Cluster& ranks, const Graph& scope,
                                   const std::vector<Value>& values, std::vector<TensorType> types)
    : ticket_(scope.input("ticket", i64, {2})) {
  const Buckets buckets(values, std::move(types));
  tray_ = std::make_shared<Tray>(home, ranks, buckets.vectors());
  for (const Value& vector : buckets.vectors()) {
    const std::size_t bucket = reduced_.size();
    reduced_.push_back(scope.input(std::to_string(bucket), vector.dtype(), vector.shape()));
    fetches_.push_back(vector);  // An asynchronous op gets what is fetched without a copy.
    fetches_.push_back(apply_op(std::make_shared<HandOver>(tray_, bucket), {vector, ticket_}));
  }
  totals_ = buckets.unpack(reduced_);
}

void GradientExchange::add_to_run(Feeds& feeds, std::vector<Value>& fetches, std::int64_t step,
                                  std::int64_t part) const {
  feeds.push_back({ticket_, tensor({step, part})});
  fetches.insert(fetches.end(), fetches_.begin(), fetches_.end());
}

void GradientExchange::begin(std::int64_t step, std::int64_t parts) const {
  tray_->begin(step, parts);
}

Task<Feeds> GradientExchange::collect() const {
  std::vector<Record> sums = co_await tray_->reduced.async_pop_many(std::ssize(reduced_));
  Feeds feeds(sums.size());
  for (Record& sum : sums) {
    const auto bucket = sum[0].item<std::int64_t>();
    feeds[bucket] = {reduced_[bucket], std::move(sum[1])};
  }
  co_return feeds;
}

}  // namespace troupe::detail
