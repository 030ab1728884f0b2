#include "actors/serving/query.hpp"

#include "actors/serving/predictor_actor.hpp"
#include "engine/graph/ports.hpp"
#include "engine/tensor/access.hpp"

namespace troupe::detail {
namespace {

bool has_open_rows(const Port& port) {
  return port.shape && port.shape->rank() > 0 && (*port.shape)[0] == any_dim;
}

Shape shape_of_row(const Tensor& tensor) {
  return sub_shape(tensor.shape(), 1, tensor.shape().rank());
}

}  // namespace

Version::Version(Predictor served)
    : predictor(std::move(served)),
      has_rows(!predictor.inputs().empty() &&
               std::ranges::all_of(predictor.inputs(), has_open_rows) &&
               std::ranges::all_of(predictor.outputs(), [](const Port& port) {
                 return !port.shape || has_open_rows(port);
               })) {}

Query::Query(std::shared_ptr<Version> taker, const NamedTensors& given)
    : version(std::move(taker)),
      inputs(in_port_order(version->predictor.inputs(), given)),
      runs_alone(!version->has_rows) {
  const std::vector<Port>& ports = version->predictor.inputs();
  is_example =
      version->has_rows && inputs[0].shape().rank() + 1 == ports[0].shape.value_or(Shape()).rank();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_example) inputs[i] = inputs[i].reshape(with_rows(1, inputs[i].shape()));
    require_fit(ports[i], inputs[i].type());
  }
  if (runs_alone) return;
  rows = inputs[0].shape()[0];
  runs_alone = rows == 0 || !have_rows(inputs, rows);
}

bool Query::can_join(const Query& other) const {
  return !runs_alone && !other.runs_alone && version == other.version &&
         std::ranges::equal(inputs, other.inputs, {}, shape_of_row, shape_of_row);
}

NamedTensors Query::answer_from(const std::vector<Tensor>& outputs, std::int64_t first_row) const {
  std::vector<Tensor> own = outputs;
  for (Tensor& output : own) {
    if (first_row >= 0) output = output.rows(first_row, first_row + rows);
    if (is_example && have_rows({output}, 1)) output = output.reshape(shape_of_row(output));
  }
  return by_name(version->predictor.outputs(), std::move(own));
}

std::vector<Tensor> joined_inputs(std::span<const Query* const> queries) {
  std::vector<Tensor> joined(queries[0]->inputs.size());
  for (std::size_t i = 0; i < joined.size(); ++i) {
    std::vector<Tensor> parts;
    for (const Query* query : queries) parts.push_back(query->inputs[i]);
    joined[i] = join_rows(parts);
  }
  return joined;
}

bool have_rows(const std::vector<Tensor>& outputs, std::int64_t rows) {
  return std::ranges::all_of(outputs, [rows](const Tensor& output) {
    return output.shape().rank() > 0 && output.shape()[0] == rows;
  });
}

}  // namespace troupe::detail
