#include "actors/jobs/rl/base_algorithm.hpp"

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {

std::unique_ptr<Method> Method::make(const Course& course) {
  return std::visit([&](const auto& options) { return make_method(course, options); },
                    course.options.algorithm);
}

Method::Method(const Course& course, Traits traits)
    : course_(course),
      parameters_(course.graph.trainable_variables()),
      optimizer_(course.graph.scope("optimizer"), parameters_, course.options.optimizer),
      traits_(traits) {
  if (traits.batch < 1) fail(Errc::invalid_argument, "an agent needs a batch of at least 1");
  const TensorType type = actions_type(course.environment.actions, any_dim);
  actions_ = inputs_[actions] = course.scope.input("actions", type.dtype, type.shape);
  const auto input = [&](Column column, const char* name, DType dtype) {
    return by_time(inputs_[column] = course.scope.input(name, dtype, {any_dim}));
  };
  outcomes_ = {input(rewards, "rewards", f32) * course.options.reward_scale,
               by_time(course.model.value), input(next_observations, "next_values", f32),
               input(terminated, "terminated", boolean), input(truncated, "truncated", boolean)};
}

Value Method::by_time(const Value& rows) const {
  return reshape(course_.scope.enter(rows), {course_.options.rollout_steps, any_dim});
}

Task<Record> Method::prepare(const rl::Trajectory& trajectory,
                             const rl::Weights& /*weights*/) const {
  Record columns{trajectory.observations,      trajectory.actions,    trajectory.rewards,
                 trajectory.next_observations, trajectory.terminated, trajectory.truncated};
  columns.insert(columns.end(), trajectory.extras.begin(), trajectory.extras.end());
  co_return columns;
}

Record Method::as_rows(std::span<const Record> batch) {
  Record rows;
  for (std::size_t column = 0; column < batch[0].size(); ++column) {
    const Tensor& first = batch[0][column];
    const Shape& shape = first.shape();
    const Shape joined =
        with_rows(shape[0] * shape[1] * std::ssize(batch), sub_shape(shape, 2, shape.rank()));
    if (batch.size() == 1) {
      rows.push_back(first.reshape(joined));
      continue;
    }
    auto* out = static_cast<std::byte*>(
        TensorAccess::data(rows.emplace_back(TensorAccess::allocate({first.dtype(), joined}))));
    const Index width = first.type().bytes() / shape[0];
    for (Index time = 0; time < shape[0]; ++time) {
      for (const Record& part : batch)
        out = kernels::copy_bytes(part[column].bytes().subspan(time * width, width), out);
    }
  }
  return rows;
}

Task<Feeds> Method::feed_rows(const Session& session, const Record& rows, Feeds feeds) const {
  const rl::Model& model = course_.model;
  feeds.push_back({model.observations, rows[next_observations]});
  const Tensor next_values = co_await session.async_run(feeds, model.value);
  feeds.back().tensor = rows[observations];
  for (const auto& [column, input] : inputs_)
    feeds.push_back({input, column == next_observations ? next_values : rows[column]});
  co_return feeds;
}

std::vector<Value> Method::gradients_of(const Value& loss, Report& report) const {
  const std::vector<Value> all = gradients(loss, parameters_);
  report.add("gradient_norm", optim::global_norm(all));
  const std::optional<double> most = course_.options.max_gradient_norm;
  return most ? optim::clip_by_global_norm(all, *most) : all;
}

Task<> Method::run_model_updates(Tensor observation_rows) const {
  if (course_.model.updates.empty()) co_return;
  const Feeds feeds{{course_.model.observations, std::move(observation_rows)}};
  co_await course_.session.async_run(feeds, course_.model.updates);
}

void Method::Report::add(std::string tag, Value value) {
  tags.push_back("loss/" + std::move(tag));
  fetches.push_back(std::move(value));
}

Losses Method::Report::read(const Record& fetched) const {
  Losses losses;
  for (std::size_t i = 0; i < tags.size(); ++i) losses[tags[i]] = as_number(fetched[i]);
  return losses;
}

}  // namespace troupe::detail
