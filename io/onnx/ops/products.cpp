#include "engine/ops/internal.hpp"
#include "engine/ops/matrices.hpp"
#include "engine/ops/sorting.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/quantized/quantized.hpp"

namespace troupe::detail::onnx {
namespace {

/// A matrix product. An operand that is a transpose is read in place, with no copy.
Value matrix_product(Value a, Value b, MatmulOptions options = {}) {
  const auto look_behind = [](Value& x, bool& is_transposed) {
    if (x.rank() < 2) return;
    const Permuted permuted(x);
    if (permuted.order[x.rank() - 2] != x.rank() - 1) return;
    x = move_axis(x, -1, -2);
    is_transposed = !is_transposed;
  };
  look_behind(a, options.transpose_a);
  look_behind(b, options.transpose_b);
  Value quantized = quantized_matmul(a, b, options);
  return quantized ? quantized : matmul(a, b, options);
}

Results general_product(const Call& call) {
  require((call[0].rank() == 2 || call.opset >= 29) && call[1].rank() == 2, "it takes matrices");
  const auto times = [&](const Value& x, const char* name) {
    return call.real(name, 1) == 1 ? x : x * call.real(name, 1);
  };
  const Value y = times(matrix_product(call[0], call[1],
                                       {call.integer("transA", 0) != 0 && call[0].rank() > 1,
                                        call.integer("transB", 0) != 0}),
                        "alpha");
  return {call.has(2) && call.real("beta", 1) != 0 ? y + times(call[2], "beta") : y};
}

// The selections are sorted by their group, so that each group's weights are read once.
Results grouped_product(const Call& call) {
  require(call[0].rank() == 2 && call[2].rank() == 2,
          "its input and its group_indices must be matrices");
  const Sizes selections = sizes_of(call[2]);
  const Value x = require_that(call[0], is_equal(size_along(call[0], 0), selections[0]),
                               "it needs groups for each row");
  const Value groups = cast(reshape_to(call[2], {product_of(selections)}), i64);
  const Value order = row_order(unsqueeze(groups, 1));
  const Value sorted =
      grouped_matmul(gather(x, order / greater_of(1, selections[1]).value(x)), call[1],
                     gather(groups, order), call.integer("transB", 0) != 0);
  const Value places = scatter(order, order, positions_below(size_along(order, 0), x), {});
  const Value y = gather(sorted, reshape_like(places, call[2]));
  if (!call.has(3)) return {y};
  return {y + require_same_shape("bias", gather(call[3], call[2]), y)};
}

/// An operand of Einsum, with a label for each axis. The axes of an ellipsis are labelled with
/// digits, of which the last is 7.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  Size length_of(char label) const { return size_along(value, axis_of(label)); }

  Value arranged(const std::string& wanted) const {
    Order order;
    for (const char label : wanted) order.push_back(axis_of(label));
    return permute(value, order);
  }

  void take_diagonals() {
    for (int axis = 0; axis < value.rank(); ++axis) {
      const int first = axis_of(labels[axis]);
      if (first == axis) continue;
      const Size length = size_along(value, axis);
      const Value last = require_that(move_axis(move_axis(value, axis, -1), first, -1),
                                      is_equal(length, size_along(value, first)),
                                      "axes with one label must have one length");
      Sizes flat = sizes_of(last);
      flat.pop_back();
      flat.back() = length * length;
      value = move_axis(slice_by(reshape_to(last, flat), {{.axis = -1, .step = length + 1}}), -1,
                        first);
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
  std::string batch;
  std::string inner;
  std::array<std::string, 2> outer;
  for (const char label : a.labels)
    (!b.has(label) ? outer[0] : (kept.find(label) != std::string::npos ? batch : inner)) += label;
  for (const char label : b.labels) {
    if (!a.has(label)) outer[1] += label;
  }
  // Axes with a shared label broadcast.
  const auto matched = [](const Labelled& x, const std::string& order, const Labelled& other) {
    Sizes wanted;
    for (const char label : order) wanted.push_back(other.has(label) ? other.length_of(label) : 1);
    return Labelled{expand_to(x.arranged(order), wanted), order};
  };
  a = matched(a, batch + outer[0] + inner, b);
  b = matched(b, batch + inner + outer[1], a);
  const auto sizes_for = [&](const std::string& labels) {
    Sizes sizes;
    for (const char label : labels) sizes.push_back((b.has(label) ? b : a).length_of(label));
    return sizes;
  };
  const auto matrices = [&](const Labelled& x, const std::string& rows,
                            const std::string& columns) {
    return reshape_to(x.value, {product_of(sizes_for(batch)), product_of(sizes_for(rows)),
                                product_of(sizes_for(columns))});
  };
  const std::string labels = batch + outer[0] + outer[1];
  return {reshape_to(matmul(matrices(a, outer[0], inner), matrices(b, inner, outer[1])),
                     sizes_for(labels)),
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
  all["Det"] = {[](const Call& call) -> Results { return {determinant(call[0])}; }};
  all["Einsum"] = {einstein_sum, "equation"};
  all["Gemm"] = {general_product, "alpha beta broadcast transA transB"};
  all["GroupedMatMul"] = {grouped_product, "transB"};
  all["MatMul"] = {[](const Call& call) -> Results { return {matrix_product(call[0], call[1])}; }};
}

}  // namespace troupe::detail::onnx
