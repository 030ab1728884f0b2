#include "actors/jobs/rl/transition_buffer.hpp"

#include <malloc.h>

#include <numeric>

#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::detail {
namespace {

// `ahead` is 0 in the row of a final observation, whose other columns are then 0 too.
enum ReplayColumn : std::uint8_t {
  observation_column,
  action_column,
  reward_column,
  terminated_column,
  ahead_column
};
constexpr std::array replay_columns{"observations", "actions", "rewards", "terminated", "ahead"};

std::string piece_name(std::size_t piece, std::size_t column) {
  return fmt::format("replay/{}/{}", piece, replay_columns.at(column));
}

}  // namespace

TransitionBuffer::TransitionBuffer(const rl::EnvironmentSpec& spec, Index capacity)
    : ring_({spec.observation, action_type(spec.actions), {f32, {}}, {boolean, {}}, {i64, {}}},
            capacity) {}

void TransitionBuffer::add(const rl::Trajectory& trajectory) {
  const std::span<const Index> next_rows = trajectory.next_rows.values<Index>();
  const Index steps = std::ssize(next_rows);
  Record rows{trajectory.observations, trajectory.actions, trajectory.rewards,
              trajectory.terminated};
  for (Tensor& column : rows)
    column = column.reshape(with_rows(steps, sub_shape(column.shape(), 2, column.shape().rank())));
  rows.push_back(Tensor::generate<Index>({steps}, [&](std::span<Index> ahead) {
    for (Index row = 0; row < steps; ++row) ahead[row] = next_rows[row] - row;
  }));
  ring_.add(rows);

  const Index finals = trajectory.final_observations.shape()[0];
  rows[observation_column] = trajectory.final_observations;
  for (Tensor& column : std::span(rows).subspan(action_column))
    column = Tensor::full({column.dtype(), with_dim(column.shape(), 0, finals)}, 0);
  ring_.add(rows);
}

TransitionBuffer::Minibatch TransitionBuffer::sample(Index count, int n_steps, double gamma,
                                                     kernels::RandomStream stream) const {
  const auto ahead = [&](Index row) { return ring_.at<Index>(ahead_column, row); };
  std::vector<Index> rows(count);
  std::vector<Index> next_rows(count);
  std::vector<float> rewards(count);
  std::vector<float> discounts(count);
  // The draws come before the reads, so that the cache misses of many rows overlap.
  std::vector<Index> missing(count);
  std::iota(missing.begin(), missing.end(), 0);
  for (Index draws = 0; !missing.empty();) {
    for (const Index i : missing) {
      rows[i] = static_cast<Index>(kernels::random_below(stream, draws++, ring_.size()));
      ring_.prefetch(rows[i]);
    }
    std::erase_if(missing, [&](Index i) { return ahead(rows[i]) != 0; });
  }
  for (Index i = 0; i < count; ++i) {
    Index row = rows[i];
    double total = 0;
    double discount = 1;
    for (int step = 0; step < n_steps && ahead(row) != 0; ++step) {
      total += discount * ring_.at<float>(reward_column, row);
      discount *= ring_.at<bool>(terminated_column, row) ? 0 : gamma;
      row += ahead(row);
    }
    next_rows[i] = row;
    rewards[i] = static_cast<float>(total);
    discounts[i] = static_cast<float>(discount);
  }
  return {.observations = ring_.gather(observation_column, rows),
          .actions = ring_.gather(action_column, rows),
          .rewards = tensor(rewards, {count}),
          .discounts = tensor(discounts, {count}),
          .next_observations = ring_.gather(observation_column, next_rows)};
}

NamedTensors TransitionBuffer::save() const {
  NamedTensors saved;
  const std::vector<Record> pieces = ring_.snapshot();
  for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
    for (std::size_t column = 0; column < replay_columns.size(); ++column)
      saved[piece_name(piece, column)] = pieces[piece][column];
  }
  return saved;
}

void TransitionBuffer::restore(NamedTensors& saved) {
  for (std::size_t piece = 0; saved.contains(piece_name(piece, 0)); ++piece) {
    Record rows;
    for (std::size_t column = 0; column < replay_columns.size(); ++column) {
      auto found = saved.extract(piece_name(piece, column));
      if (!found) fail(Errc::bad_format, "the checkpoint lacks \"{}\"", piece_name(piece, column));
      rows.push_back(std::move(found.mapped()));
    }
    ring_.add(std::exchange(rows, {}));
#ifdef __GLIBC__
    // The file thread allocated the piece, so malloc would not reuse its memory for the ring.
    ::malloc_trim(0);
#endif
  }
  for (Index row = 0; row < ring_.size(); ++row) {
    const auto ahead = ring_.at<Index>(ahead_column, row);
    if (ahead < 0 || ahead >= ring_.size() - row)
      fail(Errc::bad_format, "a step of the checkpoint's replay buffer leads to no observation");
  }
}

}  // namespace troupe::detail
