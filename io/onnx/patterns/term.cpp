#include "io/onnx/patterns/term.hpp"

#include <cmath>
#include <numeric>

#include "engine/ops/builtin.hpp"
#include "engine/ops/view.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::detail::onnx {
namespace {

// No search goes further back than this, so recognition takes constant time for each node.
constexpr int longest_chain = 12;

const Builtin* builtin_of(const Node& node) { return dynamic_cast<const Builtin*>(node.op.get()); }

std::string_view op_name(const Node& node) {
  return builtin_of(node) != nullptr ? node.op->name() : "";
}

std::vector<Dim> without_leading_ones(const Node& node) {
  std::vector<Dim> shape = symbolic_of(node).shape;
  shape.erase(shape.begin(), std::ranges::find_if(shape, [](const Dim& d) { return d != 1; }));
  return shape;
}

std::optional<double> as_number(const Dim& dim) {
  return dim.is_number() ? std::optional(static_cast<double>(dim.number())) : std::nullopt;
}

/// Exporters compute a scale such as `1 / sqrt(size)` in the graph, so this follows arithmetic.
std::optional<double> number_of(const Node& node, int depth) {
  if (node.type.shape.size() != 1 || depth == 0) return {};
  if (!is_floating(node.type.dtype)) {
    const Symbolic known = symbolic_of(node);
    return known.elements ? as_number(known.elements->front()) : std::nullopt;
  }
  if (node.kind == Node::Kind::constant && node.constant) return detail::as_number(node.constant);
  const std::string_view op = op_name(node);
  if (op.empty()) return {};
  if (op == "count") {
    const Attributes& attributes = builtin_of(node)->attributes();
    Dim count = 1;
    for (const Index axis : attributes.list("axes")) {
      const std::vector<Dim> shape = symbolic_of(*node.inputs[0]).shape;
      count = count * shape[resolve_axis(static_cast<int>(axis), static_cast<int>(shape.size()))];
    }
    return attributes.integer("minus") == 0 ? as_number(count) : std::nullopt;
  }
  const std::optional<double> a = number_of(*node.inputs[0], depth - 1);
  if (!a) return {};
  const auto rounded = [&](double x) {
    return visit_dtype(node.type.dtype,
                       [x]<class T>(T) { return static_cast<double>(kernels::convert<T>(x)); });
  };
  if (op == "cast" || op == "transpose" || is_reshape(*node.op)) return rounded(*a);
  if (op == "sqrt") return rounded(std::sqrt(*a));
  if (op == "reciprocal") return rounded(1 / *a);
  if (op != "mul" && op != "div" && op != "pow") return {};
  const std::optional<double> b = number_of(*node.inputs[1], depth / 2);
  if (!b) return {};
  return rounded(op == "mul" ? *a * *b : (op == "div" ? *a / *b : std::pow(*a, *b)));
}

/// The value that `node` equals once the last two axes are swapped, if `node` is a reshape of a
/// transposed reshape of it. That is how PyTorch transposes keys whose rank it does not know.
const Node* before_transposing_matrices(const Node& node) {
  const Node& middle = *reshape_sources(node).back();
  const int rank = middle.type.shape.rank();
  if (op_name(middle) != "transpose" || rank < 2 || node.type.shape.rank() < 2) return nullptr;
  const Dims& order = builtin_of(middle)->attributes().list("order");
  if (order[rank - 2] != rank - 1 || order[rank - 1] != rank - 2 ||
      !std::is_sorted(order.begin(), order.end() - 2))
    return nullptr;
  std::vector<Dim> wanted = symbolic_of(node).shape;
  const std::vector<Dim> matrices = symbolic_of(middle).shape;
  if (!std::equal(wanted.end() - 2, wanted.end(), matrices.end() - 2)) return nullptr;
  std::swap(wanted.end()[-2], wanted.end()[-1]);
  return reshape_source(*middle.inputs[0], wanted);
}

std::vector<int> identity_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Term::Term(const Value& value) : Term(node_of(value), identity_order(value.rank())) {}

Term::Term(const Node& node, std::vector<int> order) : node_(&node), order_(std::move(order)) {
  for (int step = 0; step < longest_chain; ++step) {
    const Node* const before = node_;
    if (is("transpose")) {
      const int added = rank() - node_->type.shape.rank();
      const Dims& inner = attributes().list("order");
      for (int& axis : order_) {
        if (axis >= added) axis = added + static_cast<int>(inner[axis - added]);
      }
      node_ = node_->inputs[0];
      continue;
    }
    if (const Node* source = before_transposing_matrices(*node_)) {
      for (int& axis : order_) {
        if (axis >= rank() - 2) axis = (2 * rank()) - 3 - axis;
      }
      node_ = source;
      continue;
    }
    for (const Node* source : reshape_sources(*before)) {
      if (source != before && source->type.shape.rank() <= rank() &&
          without_leading_ones(*source) == without_leading_ones(*before))
        node_ = source;
    }
    if (node_ == before) return;
  }
}

bool Term::is(std::string_view op) const { return op_name(*node_) == op; }
const Attributes& Term::attributes() const { return builtin_of(*node_)->attributes(); }
Term Term::operator[](std::size_t operand) const { return {*node_->inputs.at(operand), order_}; }

int Term::node_axis(int axis) const {
  return order_[resolve_axis(axis, rank())] - (rank() - node_->type.shape.rank());
}

bool Term::is_in_order() const { return std::ranges::is_sorted(order_); }

Dim Term::length(int axis) const {
  return axis < -rank() || node_axis(axis) < 0 ? 1 : symbolic_of(*node_).shape[node_axis(axis)];
}

Term Term::swapped(int a, int b) const {
  Term result = *this;
  std::swap(result.order_[resolve_axis(a, rank())], result.order_[resolve_axis(b, rank())]);
  return result;
}

Value Term::value() const {
  Value x = handle_of(*node_);
  while (x.rank() < rank()) x = unsqueeze(x, 0);
  return is_in_order() ? x : transpose(x, order_);
}

std::optional<double> Term::number() const { return number_of(*node_, longest_chain); }

bool Term::equals(const Term& other, int depth) const {
  if (node_ == other.node_) return order_ == other.order_;
  if (node_->type != other.node_->type) return false;
  if (const std::optional<double> own = number()) return own == other.number();
  const bool lines_up = is("sum") || dynamic_cast<const Elementwise*>(node_->op.get()) != nullptr;
  if (depth == 0 || !lines_up || order_ != other.order_ || !other.is(node_->op->name()))
    return false;
  const auto numbers = &Attributes::Entry::numbers;
  if (!std::ranges::equal(attributes().entries(), other.attributes().entries(), {}, numbers,
                          numbers))
    return false;
  for (std::size_t i = 0; i < node_->inputs.size(); ++i) {
    if (!(*this)[i].equals(other[i], depth - 1)) return false;
  }
  return true;
}

Scaled::Scaled(Term product) : term(std::move(product)) {
  // Moving a huge or tiny factor to another place in a formula could make that overflow.
  const auto take = [&](double number, const Term& rest) {
    const double size = std::abs(factor * number);
    if (std::isnan(size) || size < 0x1p-30 || size > 0x1p30) return false;
    factor *= number;
    term = rest;
    return true;
  };
  for (int step = 0; step < longest_chain; ++step) {
    const bool is_taken = (term.is("mul") && (take(term[1].number().value_or(0), term[0]) ||
                                              take(term[0].number().value_or(0), term[1]))) ||
                          (term.is("div") && take(1 / term[1].number().value_or(0), term[0])) ||
                          (term.is("neg") && take(-1, term[0]));
    if (!is_taken) return;
  }
}

std::vector<std::pair<Term, Term>> either_order(const Term& term, std::string_view op) {
  if (!term.is(op)) return {};
  return {{term[0], term[1]}, {term[1], term[0]}};
}

std::vector<const Node*> reshape_sources(const Node& node) {
  std::vector sources{&node};
  while (std::ssize(sources) < 4 * Index{longest_chain}) {
    const Node& last = *sources.back();
    if (last.op == nullptr || !is_reshape(*last.op)) break;
    // Checks and `stop_gradient` keep the elements too, but they have a purpose.
    if (changes_nothing(*last.op) && !is_identity(*last.op)) break;
    sources.push_back(last.inputs[0]);
  }
  return sources;
}

const Node* reshape_source(const Node& node, const std::vector<Dim>& shape) {
  for (const Node* source : reshape_sources(node)) {
    if (symbolic_of(*source).shape == shape) return source;
  }
  return nullptr;
}

bool is_about(double constant, double wanted, DType dtype) {
  const double of_half = dtype == f16 ? 0x1p-10 : 0x1p-7;
  const double tolerance = is_half(dtype) ? of_half : (dtype == f32 ? 5e-7 : 1e-15);
  return std::abs(constant - wanted) <= std::abs(wanted) * tolerance;
}

}  // namespace troupe::detail::onnx
