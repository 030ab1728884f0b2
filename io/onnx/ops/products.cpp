#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

/// A matrix product. An operand that is a transpose is read in place, with no copy.
Value product_of(Value a, Value b, MatmulOptions options = {}) {
  const auto look_behind = [](Value& x, bool& is_transposed) {
    if (x.rank() < 2) return;
    const Permuted permuted(x);
    if (permuted.order[x.rank() - 2] != x.rank() - 1) return;
    x = move_axis(x, -1, -2);
    is_transposed = !is_transposed;
  };
  look_behind(a, options.transpose_a);
  look_behind(b, options.transpose_b);
  return matmul(a, b, options);
}

Results general_product(const Call& call) {
  require(call[0].rank() == 2 && call[1].rank() == 2, "it takes matrices");
  const auto times = [&](const Value& x, const char* name) {
    return call.real(name, 1) == 1 ? x : x * call.real(name, 1);
  };
  const Value y =
      times(product_of(call[0], call[1],
                       {call.integer("transA", 0) != 0, call.integer("transB", 0) != 0}),
            "alpha");
  return {call.has(2) && call.real("beta", 1) != 0 ? y + times(call[2], "beta") : y};
}

/// An operand of Einsum, with a label for each axis. The axes of an ellipsis are labelled with
/// digits, of which the last is 7.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }

  Value arranged(const std::string& wanted) const {
    Order order;
    for (const char label : wanted) order.push_back(axis_of(label));
    return permute(value, order);
  }

  void take_diagonals() {
    for (int axis = 0; axis < value.rank(); ++axis) {
      const int first = axis_of(labels[axis]);
      if (first == axis) continue;
      const Index length = value.shape()[axis];
      require(length == value.shape()[first], "axes with one label must have one length");
      const Value last = move_axis(move_axis(value, axis, -1), first, -1);
      const Shape flat =
          with_dim(sub_shape(last.shape(), 0, last.rank() - 1), last.rank() - 2, length * length);
      value = move_axis(slice(reshape(last, flat), {{.axis = -1, .step = length + 1}}), -1, first);
      labels.erase(axis--, 1);
    }
  }

  void sum_all_but(const std::string& kept) {
    for (int axis = value.rank(); axis-- > 0;) {
      if (kept.find(labels[axis]) != std::string::npos) continue;
      value = sum(value, axis);
      labels.erase(axis, 1);
    }
  }
};

constexpr std::string_view ellipsis_labels = "01234567";

std::string without_ellipsis(std::string term, std::size_t axes) {
  const std::size_t at = term.find("...");
  if (at != std::string::npos)
    term.replace(at, 3, ellipsis_labels.substr(ellipsis_labels.size() - axes));
  return term;
}

/// One batched product, which sums over the shared labels that are not `kept`.
Labelled contracted(Labelled a, Labelled b, const std::string& kept) {
  a.sum_all_but(b.labels + kept);
  b.sum_all_but(a.labels + kept);
  std::map<char, Index> lengths;
  std::string batch;
  std::string inner;
  std::array<std::string, 2> outer;
  for (const char label : a.labels) {
    lengths[label] = a.value.shape()[a.axis_of(label)];
    (!b.has(label) ? outer[0] : (kept.find(label) != std::string::npos ? batch : inner)) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) outer[1] += label;
    if (!a.has(label) || lengths[label] == 1) lengths[label] = b.value.shape()[b.axis_of(label)];
  }
  const auto shape_for = [&](const std::string& labels) {
    Dims dims;
    for (const char label : labels) dims.push_back(lengths[label]);
    return Shape(dims);
  };
  const auto matrices = [&](const Labelled& x, const std::string& rows,
                            const std::string& columns) {
    const std::string order = batch + rows + columns;
    return reshape(broadcast_to(x.arranged(order), shape_for(order)),
                   {shape_for(batch).size(), shape_for(rows).size(), shape_for(columns).size()});
  };
  const std::string labels = batch + outer[0] + outer[1];
  return {reshape(matmul(matrices(a, outer[0], inner), matrices(b, inner, outer[1])),
                  shape_for(labels)),
          labels};
}

Results einstein_sum(const Call& call) {
  const Attribute* given = call.find("equation");
  require(given != nullptr && !given->texts.empty(), "it needs an equation");
  if (given->texts[0].size() > 1024)  // The work grows with the square of its length.
    fail(Errc::unsupported, "its equation is over the limit of 1,024 characters");
  std::string equation = given->texts[0];
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ',';
  std::vector<Labelled> operands;
  std::size_t ellipsis_axes = 0;
  std::map<char, int> uses;
  for (const Value& x : call.all()) {
    const std::string term = terms.substr(0, terms.find(','));
    const auto named = std::ssize(without_ellipsis(term, 0));
    require(!terms.empty() && named <= x.rank(), "its equation does not fit its operands");
    terms.erase(0, term.size() + 1);
    ellipsis_axes = std::max<std::size_t>(ellipsis_axes, x.rank() - named);
    Labelled& operand =
        operands.emplace_back(Labelled{x, without_ellipsis(term, x.rank() - named)});
    require(std::ssize(operand.labels) == x.rank(), "its equation does not fit its operands");
    for (const char label : without_ellipsis(term, 0)) ++uses[label];
    operand.take_diagonals();
  }
  std::string wanted = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (const auto& [label, count] : uses) {
    if (arrow == std::string::npos && count == 1) wanted += label;
  }
  wanted = without_ellipsis(wanted, ellipsis_axes);

  Labelled total = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::set<char> kept(wanted.begin(), wanted.end());
    for (const Labelled& later : std::span(operands).subspan(i + 1))
      kept.insert(later.labels.begin(), later.labels.end());
    total = contracted(total, operands[i], std::string(kept.begin(), kept.end()));
  }
  total.sum_all_but(wanted);
  require(terms.empty() && std::ranges::is_permutation(wanted, total.labels),
          "its equation does not fit its operands");
  return {total.arranged(wanted)};
}

}  // namespace

void add_products(Converters& all) {
  all["Einsum"] = {einstein_sum, "equation"};
  all["Gemm"] = {general_product, "alpha beta transA transB"};
  all["MatMul"] = {[](const Call& call) -> Results { return {product_of(call[0], call[1])}; }};
}

}  // namespace troupe::detail::onnx
