#include "engine/batching/row_analysis.hpp"
#include "engine/ops/control.hpp"

// How `RowAnalysis` follows the rows through branches and loops.
namespace troupe::detail {
namespace {

bool are_rows_alike(const RowFacts& a, const RowFacts& b) {
  return a.kind == RowFacts::Kind::rows && b.kind == a.kind && a.rows.axis == b.rows.axis &&
         a.rows.outer == b.rows.outer && a.rows.inner == b.rows.inner;
}

/// Whether what was assumed of a loop's state still holds after a step.
bool stays_true(const RowFacts& assumed, const RowFacts& next) {
  if (assumed.kind == RowFacts::Kind::rows) return are_rows_alike(assumed, next);
  return next.kind == RowFacts::Kind::shared || next.kind == assumed.kind;
}

}  // namespace

std::vector<RowFacts> RowAnalysis::through_subgraph(const ControlOp& op, std::size_t subgraph,
                                                    Facts in, Facts parameters) {
  const Subgraph& body = op.subgraphs()[subgraph];
  Known known;
  for (std::size_t i = 0; i < parameters.size(); ++i) known[body.parameters[i]] = {parameters[i]};
  for (std::size_t i = op.first_capture(subgraph); const Node* capture : body.captures)
    known[capture] = {in[i++]};
  return follow(body.nodes(), std::move(known), body.results);
}

std::vector<RowFacts> RowAnalysis::through_cond(const ControlOp& op, Facts in) {
  if (in[0].kind != Kind::shared) fail(Errc::unsupported, "its condition depends on the rows");
  if (const Tensor holds = in[0].symbolic.constant(); holds && holds.size() == 1)
    return through_subgraph(op, holds.item<bool>() ? 0 : 1, in, {});
  std::vector<RowFacts> results = through_subgraph(op, 0, in, {});
  const std::vector<RowFacts> others = through_subgraph(op, 1, in, {});
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = either_of(std::move(results[i]), others[i]);
  return results;
}

RowFacts RowAnalysis::either_of(RowFacts a, const RowFacts& b) {
  if ((a.kind == Kind::rows || b.kind == Kind::rows) && !are_rows_alike(a, b))
    return {.fault = "its branches do not give the rows along the same axis"};
  Symbolic& value = a.symbolic;
  if (value.shape != b.symbolic.shape || !b.symbolic.elements) value.elements.reset();
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (value.shape[axis] != b.symbolic.shape[axis]) value.shape[axis] = symbols_.fresh();
  }
  if (value.elements && b.symbolic.elements) {
    for (std::size_t i = 0; Dim & element : *value.elements) {
      if (element != (*b.symbolic.elements)[i++]) element = Dim::unknown();
    }
  }
  if (a.kind == Kind::rows) return a;
  return a.kind == Kind::shared && b.kind == Kind::shared ? shared(std::move(value))
                                                          : sizes_or_shared(std::move(value));
}

RowFacts RowAnalysis::state_of_any_step(RowFacts initial, const Shape& declared, bool keeps_shape) {
  Symbolic& value = initial.symbolic;
  value.elements.reset();
  for (int axis = 0; axis < value.rank(); ++axis) {
    const bool has_rows = initial.kind == Kind::rows && axis == initial.rows.axis;
    if (has_rows && declared[axis] != any_dim)
      fail(Errc::unsupported, "its state has a fixed number of rows");
    if (!has_rows && !keeps_shape)
      value.shape[axis] = declared[axis] == any_dim ? symbols_.fresh() : declared[axis];
  }
  return initial.kind == Kind::shared ? shared(std::move(value)) : initial;
}

// This is a proof by induction: it assumes facts of the state that hold before the first step, and
// checks that a step keeps them true.
std::vector<RowFacts> RowAnalysis::through_loop(const Loop& loop, Facts in) {
  constexpr std::string_view steps_vary = "its number of steps depends on the rows";
  const LoopLayout& layout = loop.layout();
  const std::size_t first = layout.first_state();
  if (!layout.is_scan() && in[0].kind != Kind::shared) fail(Errc::unsupported, "{}", steps_vary);

  std::vector<RowFacts> parameters;
  for (std::size_t i = 0; i < layout.state; ++i) {
    const Shape& declared = loop.subgraphs()[0].parameters[i]->type.shape;
    parameters.push_back(state_of_any_step(in[first + i], declared, layout.is_scan()));
  }
  for (RowFacts row : in.subspan(first + layout.state, layout.sequences)) {
    if (row.kind == Kind::rows && row.rows.axis-- == 0)
      fail(Errc::unsupported, "it takes a step for each row");
    row.symbolic.shape.erase(row.symbolic.shape.begin());
    row.symbolic.elements.reset();
    parameters.push_back(row.kind == Kind::shared ? shared(std::move(row.symbolic)) : row);
  }

  const std::vector<RowFacts> next = through_subgraph(loop, 0, in, parameters);
  if (!layout.is_scan() && next[0].kind != Kind::shared) fail(Errc::unsupported, "{}", steps_vary);
  std::vector<RowFacts> results;
  for (std::size_t i = 0; i < layout.state; ++i) {
    if (!stays_true(parameters[i], next[first + i]))
      fail(Errc::unsupported, "a step changes how value {} of its state depends on the rows", i);
    results.push_back(parameters[i]);
  }

  const Dim steps = layout.is_scan() ? in[layout.state].symbolic.shape[0] : symbols_.fresh();
  const auto add_stack = [&](RowFacts each) {
    each.symbolic.shape.insert(each.symbolic.shape.begin(), steps);
    each.symbolic.elements.reset();
    ++each.rows.axis;
    results.push_back(each.kind == Kind::shared ? shared(std::move(each.symbolic)) : each);
  };
  std::ranges::for_each(std::span(next).last(layout.outputs), add_stack);
  std::ranges::for_each(std::span(parameters).first(loop.results() - results.size()), add_stack);
  return results;
}

}  // namespace troupe::detail
