#include "engine/batching/row_analysis.hpp"

#include "engine/graph/atom.hpp"
#include "engine/ops/control.hpp"
#include "engine/ops/random.hpp"
#include "engine/ops/strided.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view mixes_rows = "it does not keep the rows apart";
constexpr std::string_view counts_rows = "its result depends on the number of rows";
constexpr std::string_view pairs_rows =
    "it pairs each row with a position in a value that has no rows";

/// The sizes that the op was given for its result's axes, if they depend on the number of rows.
const std::vector<Dim>* varying_sizes(const Builtin& op, std::span<const RowFacts> in) {
  for (std::size_t i = 0; i < in.size(); ++i) {
    const std::optional<std::vector<Dim>>& elements = in[i].symbolic.elements;
    if (op.is_size_operand(i, in.size()) && in[i].kind == RowFacts::Kind::sizes && elements)
      return &*elements;
  }
  return nullptr;
}

/// Whether the op reads the elements of an operand of that kind, other than as sizes.
bool reads(const Builtin& op, std::span<const RowFacts> in, RowFacts::Kind kind) {
  for (std::size_t i = 0; i < std::min(op.data_operands(), in.size()); ++i) {
    if (in[i].kind == kind && !op.is_size_operand(i, in.size())) return true;
  }
  return false;
}

void require_known_sizes(const Builtin& op, std::span<const RowFacts> in) {
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (!op.is_size_operand(i, in.size()) || in[i].kind == RowFacts::Kind::shared) continue;
    const std::optional<std::vector<Dim>>& elements = in[i].symbolic.elements;
    if (!elements || std::ranges::any_of(*elements, &Dim::is_unknown))
      fail(Errc::unsupported, "its sizes depend on the rows in a way that is not known");
  }
}

/// For an op that passes its first operand on, after checking a condition or a second operand's
/// shape. A batch must not pass a check that one of its requests would fail.
RowFacts through_check(const Builtin& op, std::span<const RowFacts> in) {
  if (in.size() == 1) return in[0];
  if (op.is_size_operand(1, in.size()))
    return in[1].kind == RowFacts::Kind::shared ? in[0] : RowFacts{.fault = counts_rows};
  const bool have_rows_alike = in[1].kind == in[0].kind && in[1].rows.axis == in[0].rows.axis;
  return in[0].kind != RowFacts::Kind::rows || have_rows_alike ? in[0]
                                                               : RowFacts{.fault = pairs_rows};
}

}  // namespace

// `Dim::input_symbols` would search all the atoms behind each length again, which takes quadratic
// time on a deep model.
bool RowAnalysis::depends_on_rows(const Dim& dim) {
  if (dim.is_number() || dim.is_unknown()) return dim.is_unknown();
  const auto depends = [this](const Dim& part) { return depends_on_rows(part); };
  for (const auto& [factors, coefficient] : Symbols::terms_of(dim)) {
    for (const int factor : factors) {
      while (std::ssize(atom_depends_on_rows_) <= factor) {
        const Atom& next = symbols_.atom(static_cast<int>(atom_depends_on_rows_.size()));
        atom_depends_on_rows_.push_back(std::ranges::any_of(next.arguments, depends));
      }
      if (atom_depends_on_rows_[factor]) return true;
    }
  }
  return false;
}

std::optional<Dim> RowAnalysis::length_per_row(const Dim& length) {
  if (length == rows_) return 1;
  if (length.is_number()) return std::nullopt;
  const std::optional<Dim> each = exact_quotient(length, rows_);
  return each && !depends_on_rows(*each) ? each : std::nullopt;
}

// An unknown element gets symbols of its own, so that it is still known not to depend on the rows
// after it is concatenated with their number. It takes two symbols, since it may be negative.
RowFacts RowAnalysis::shared(Symbolic value) {
  if (const TensorType type = value.type(); !value.elements && has_followed_elements(type))
    value.elements.emplace(type.shape.size(), Dim::unknown());
  if (value.elements) {
    for (Dim& element : *value.elements) {
      if (element.is_unknown()) element = symbols_.fresh() - symbols_.fresh();
    }
  }
  return {std::move(value)};
}

RowFacts RowAnalysis::sizes_or_shared(Symbolic value) {
  const auto depends = [this](const Dim& element) { return depends_on_rows(element); };
  const bool varies = !value.elements || std::ranges::any_of(*value.elements, depends);
  return {std::move(value), varies ? Kind::sizes : Kind::shared};
}

RowFacts RowAnalysis::with_rows_at(Symbolic value, const RowAxis& place) {
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (axis != place.axis && depends_on_rows(value.shape[axis])) return {.fault = counts_rows};
  }
  value.shape[place.axis] = place.outer * rows_ * place.inner;
  if (value.shape[place.axis].is_unknown() || value.shape[place.axis].is_number())
    return {.fault = mixes_rows};
  value.elements.reset();
  return {std::move(value), Kind::rows, place};
}

std::vector<RowFacts> RowAnalysis::follow(std::span<const Node* const> nodes, Known known,
                                          std::span<const Node* const> results) {
  for (const Node* node : nodes) {
    if (known.contains(node)) continue;
    std::vector<RowFacts> facts;
    try {
      facts = through_node(*node, known);
      if (dynamic_cast<const TupleOp*>(node->op.get()) == nullptr && !facts[0].fault.empty())
        fail(Errc::unsupported, "{}", facts[0].fault);
    } catch (const Error&) {
      const Node& op = node->kind == Node::Kind::result ? *node->inputs[0] : *node;
      throw op.blame(std::current_exception());
    }
    known.emplace(node, std::move(facts));
  }
  std::vector<RowFacts> found;
  found.reserve(results.size());
  for (const Node* result : results) found.push_back(known.at(result)[0]);
  return found;
}

std::vector<RowFacts> RowAnalysis::through_node(const Node& node, const Known& known) {
  switch (node.kind) {
    case Node::Kind::input: fail(Errc::invalid_argument, "it is not an input of the model");
    case Node::Kind::update: fail(Errc::unsupported, "it changes a variable in each run");
    case Node::Kind::result: return {known.at(node.inputs[0]).at(node.result)};
    case Node::Kind::constant:
    case Node::Kind::variable:
      // A plan that is being compiled may be taking a larger constant out of its node.
      return {
          shared(has_followed_elements(node.type) ? symbolic_of(node) : symbolic_of(node.type))};
    case Node::Kind::op: break;
  }
  std::vector<RowFacts> in;
  in.reserve(node.inputs.size());
  for (const Node* input : node.inputs) in.push_back(known.at(input)[0]);
  if (const auto* loop = dynamic_cast<const Loop*>(node.op.get())) return through_loop(*loop, in);
  if (const auto* cond = dynamic_cast<const Cond*>(node.op.get())) return through_cond(*cond, in);
  return through_op(*node.op, in);
}

std::vector<RowFacts> RowAnalysis::through_op(const Op& op, Facts in) {
  if (is_next_draw(op)) fail(Errc::unsupported, "each request must draw its own random numbers");
  if (changes_nothing(op)) return {through_check(static_cast<const Builtin&>(op), in)};
  std::vector<Symbolic> operands;
  operands.reserve(in.size());
  for (const RowFacts& operand : in) operands.push_back(operand.symbolic);
  std::vector<Symbolic> out = infer_symbolic(op, operands, symbols_);
  std::vector<RowFacts> results;
  results.reserve(out.size());
  if (std::ranges::all_of(in, [](const RowFacts& each) { return each.kind == Kind::shared; })) {
    for (Symbolic& result : out) results.push_back(shared(std::move(result)));
    return results;
  }

  const auto* builtin = dynamic_cast<const Builtin*>(&op);
  if (builtin == nullptr)
    fail(Errc::unsupported, "it is not a built-in op, so it may not keep the rows apart");
  require_known_sizes(*builtin, in);
  if (is_reshape(op)) return {through_reshape(*builtin, in, std::move(out[0]))};
  const std::vector<Dim>* sizes = varying_sizes(*builtin, in);
  if (sizes != nullptr && !(is_broadcast(op) && are_all_in_shape(*sizes, out[0])))
    fail(Errc::unsupported, "{}", counts_rows);
  if (out.size() == 1 && !reads(*builtin, in, Kind::rows)) {
    if (out[0].elements) return {sizes_or_shared(std::move(out[0]))};
    // The count by which `mean` divides is floating point, so `infer_symbolic` drops its element.
    std::array counted{out[0]};
    builtin->infer_symbols(operands, counted);
    if (builtin->data_operands() == 0 && counted[0].rank() == 0 && counted[0].elements) {
      if (sizes_or_shared(counted[0]).kind == Kind::sizes) return {{.fault = counts_rows}};
      return {shared(std::move(out[0]))};
    }
  }
  if (reads(*builtin, in, Kind::sizes)) fail(Errc::unsupported, "{}", counts_rows);
  for (std::size_t i = 0; i < out.size(); ++i)
    results.push_back(through_kept_axes(*builtin, in, operands, i, std::move(out[i])));
  return results;
}

// A size that is broadcast against a fixed length vanishes from the shape. It then only decides
// whether the run fails, which would differ between a batch and its requests.
bool RowAnalysis::are_all_in_shape(std::span<const Dim> sizes, const Symbolic& result) {
  return std::ranges::equal(sizes, std::span(result.shape).last(sizes.size()),
                            [this](const Dim& size, const Dim& length) {
                              return size == length || !depends_on_rows(size);
                            });
}

// A reshape keeps the order of the elements. The rows stay apart if one axis of the result holds
// them all, with as many elements before each row's part, or in it, as the operand had.
RowFacts RowAnalysis::through_reshape(const Builtin& op, Facts in, Symbolic out) {
  const auto depends = [this](const Dim& dim) { return depends_on_rows(dim); };
  if (in[0].kind != Kind::rows) {
    if (std::ranges::any_of(out.shape, depends)) return {.fault = pairs_rows};
    return in[0].kind == Kind::shared ? shared(std::move(out)) : sizes_or_shared(std::move(out));
  }

  const auto holds_rows = [this](const Dim& dim) { return length_per_row(dim).has_value(); };
  const auto axis =
      static_cast<int>(std::ranges::find_if(out.shape, holds_rows) - out.shape.begin());
  if (axis == out.rank()) return {.fault = mixes_rows};
  // If the sizes name the rows just once, an axis that is inferred from the number of elements
  // cannot depend on them, even where its symbol was derived from all the sizes.
  if (const std::vector<Dim>* sizes = varying_sizes(op, in);
      sizes != nullptr && std::ranges::count_if(*sizes, depends) == 1 && depends(sizes->at(axis))) {
    for (int other = 0; other < out.rank(); ++other) {
      if (other != axis && depends(out.shape[other])) out.shape[other] = symbols_.fresh();
    }
  }

  const Symbolic& from = in[0].symbolic;
  const RowAxis& place = in[0].rows;
  const Dim each = length_per_row(out.shape[axis]).value_or(Dim::unknown());
  const auto divided = [](const Dim& a, const Dim& b) {
    return exact_quotient(a, b).value_or(Dim::unknown());
  };
  Dim outer = divided(from.size(0, place.axis) * place.outer, out.size(0, axis));
  Dim inner = divided(each, outer);
  if (inner.is_unknown()) {
    inner = divided(place.inner * from.size(place.axis + 1, from.rank()),
                    out.size(axis + 1, out.rank()));
    outer = divided(each, inner);
  }
  if (outer.is_unknown() || inner.is_unknown()) return {.fault = mixes_rows};
  return with_rows_at(std::move(out), {axis, outer, inner});
}

RowFacts RowAnalysis::through_kept_axes(const Builtin& op, Facts in, SymbolicOperands operands,
                                        std::size_t result, Symbolic out) {
  const auto kept = [&](std::size_t operand, int axis) {
    return op.kept_axis(operands, {operand, axis, result});
  };
  std::optional<RowAxis> place;
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (in[i].kind != Kind::rows) continue;
    RowAxis own = in[i].rows;
    own.axis = kept(i, own.axis);
    if (own.axis < 0) return {.fault = mixes_rows};
    if (!place) place = own;
    // A batch has at least two rows, so neither axis is broadcast, and they are equally long. One
    // equal factor therefore makes the other equal too.
    if (own.axis != place->axis || (own.outer != place->outer && own.inner != place->inner))
      return {.fault = mixes_rows};
  }
  if (!place) {
    if (!is_broadcast(op)) return {.fault = mixes_rows};
    return repeated_for_each_row(operands[0], std::move(out));
  }
  for (std::size_t i = 0; i < in.size(); ++i) {
    for (int axis = 0; axis < operands[i].rank(); ++axis) {
      const bool has_rows = in[i].kind == Kind::rows && axis == in[i].rows.axis;
      if (!has_rows && operands[i].shape[axis] != 1 && kept(i, axis) == place->axis)
        return {.fault = pairs_rows};
    }
  }
  const Dim& length = out.shape[place->axis];
  if (is_broadcast(op) ? !length_per_row(length) : !depends_on_rows(length))
    return {.fault = pairs_rows};
  return with_rows_at(std::move(out), *place);
}

// Every position along the new axis is the same, so any division of it into rows is right.
RowFacts RowAnalysis::repeated_for_each_row(const Symbolic& from, Symbolic out) {
  for (int axis = 0; axis < out.rank(); ++axis) {
    const std::optional<Dim> each = length_per_row(out.shape[axis]);
    if (!each) continue;
    const int source = axis - out.rank() + from.rank();
    if (source >= 0 && from.shape[source] != 1) return {.fault = pairs_rows};
    return with_rows_at(std::move(out), {.axis = axis, .inner = *each});
  }
  return {.fault = counts_rows};
}

}  // namespace troupe::detail
