#include <troupe/rl/rollout_batch.hpp>

#include <numeric>

#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::rl {

using namespace detail;

template <class Visit>
void RolloutBatch::for_each_run(std::int64_t end, Visit visit) const {
  const Index times = trajectories_[0].rewards.shape()[0];
  const Index width = trajectories_[0].rewards.shape()[1];
  Index row = 0;
  for (Index time = 0; time < times; ++time) {
    for (const Trajectory& one : trajectories_)
      visit(one, time * width, std::exchange(row, row + width), width);
  }
  if (end == steps_) return;
  for (const Trajectory& one : trajectories_) {
    const Index finals = one.final_observations.shape()[0];
    visit(one, times * width, std::exchange(row, row + finals), finals);
  }
}

template <class Select>
Tensor RolloutBatch::join(std::int64_t end, int axes, Select select) const {
  const Tensor& first = select(trajectories_[0]);
  for (const Trajectory& one : trajectories_) {
    const TensorType& own = select(one).type();
    if (axes == 1 || (own == first.type() && own.shape.rank() >= 2 &&
                      sub_shape(own.shape, 0, 2) == one.rewards.shape()))
      continue;
    fail(Errc::shape_mismatch, "{} is not a column of a rollout of {}", own, one.rewards.shape());
  }
  const TensorType type{first.dtype(),
                        with_rows(end, sub_shape(first.shape(), axes, first.shape().rank()))};
  if (trajectories_.size() == 1) return first.reshape(type.shape);
  Tensor all = allocate_tensor(type);
  auto* out = static_cast<std::byte*>(mutable_data(all));
  const Index width = type.bytes() / end;
  for_each_run(end, [&](const Trajectory& one, Index own, Index row, Index count) {
    kernels::copy_bytes(select(one).bytes().subspan(own * width, count * width),
                        out + (row * width));
  });
  return all;
}

RolloutBatch::RolloutBatch(std::vector<Trajectory> trajectories)
    : trajectories_(std::move(trajectories)) {
  if (trajectories_.empty()) fail(Errc::invalid_argument, "a batch needs a trajectory");
  const TensorType& type = trajectories_[0].observations.type();
  observation_ = {type.dtype, sub_shape(type.shape, 2, type.shape.rank())};
  Index finals = 0;
  for (const Trajectory& one : trajectories_) {
    if (one.observations.type() != type) {
      fail(Errc::shape_mismatch, "a batch cannot hold observations of both {} and {}", type,
           one.observations.type());
    }
    steps_ += one.rewards.size();
    finals += one.final_observations.shape()[0];
  }
  observations_.resize(steps_ + finals);
  const Index width = observation_.bytes();
  for_each_run(rows(), [&](const Trajectory& one, Index own, Index row, Index count) {
    const std::byte* first = row < steps_ ? one.observations.bytes().data() + (own * width)
                                          : one.final_observations.bytes().data();
    for (Index i = 0; i < count; ++i) observations_[row + i] = first + (i * width);
  });
}

std::int64_t RolloutBatch::chunk_rows() const noexcept {
  return std::max<Index>(1, (Index{1} << 21U) / observation_.bytes());
}

Tensor RolloutBatch::column(Tensor Trajectory::* member) const {
  return join(steps_, 2, [&](const Trajectory& one) -> const Tensor& { return one.*member; });
}

Tensor RolloutBatch::extra(std::size_t index) const {
  return join(steps_, 2,
              [&](const Trajectory& one) -> const Tensor& { return one.extras.at(index); });
}

Tensor RolloutBatch::states() const {
  if (!trajectories_[0].states) return {};
  return join(rows(), 1, [](const Trajectory& one) -> const Tensor& { return one.states; });
}

Tensor RolloutBatch::next_rows() const {
  const Index each = trajectories_[0].rewards.size();
  const Index environments = trajectories_[0].rewards.shape()[1] * std::ssize(trajectories_);
  std::vector<Index> first_finals{steps_};
  for (const Trajectory& one : trajectories_)
    first_finals.push_back(first_finals.back() + one.final_observations.shape()[0]);
  return Tensor::generate<Index>({steps_}, [&](std::span<Index> out) {
    for_each_run(steps_, [&](const Trajectory& one, Index own, Index row, Index count) {
      const Index first_final = first_finals[&one - trajectories_.data()];
      for (const Index next : one.next_rows.values<Index>().subspan(own, count)) {
        out[row] = next < each ? row + environments : first_final + next - each;
        ++row;
      }
    });
  });
}

Tensor RolloutBatch::observations(std::span<const std::int64_t> rows) const {
  Tensor all = allocate_tensor(rows_of(std::ssize(rows), observation_));
  auto* out = static_cast<std::byte*>(mutable_data(all));
  const auto width = static_cast<std::size_t>(observation_.bytes());
  for (const Index row : rows) {
    if (row < 0 || row >= this->rows())
      fail(Errc::invalid_argument, "a batch of {} rows has no row {}", this->rows(), row);
    out = kernels::copy_bytes({observations_[row], width}, out);
  }
  return all;
}

Tensor RolloutBatch::observations(std::int64_t begin, std::int64_t end) const {
  std::vector<Index> rows(std::max<Index>(end - begin, 0));
  std::iota(rows.begin(), rows.end(), begin);
  return observations(rows);
}

}  // namespace troupe::rl
