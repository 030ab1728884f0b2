#include "engine/batching/axis_search.hpp"

#include <algorithm>

#include "engine/batching/row_analysis.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

// Each candidate may take a pass over the whole graph.
constexpr std::size_t most_candidates = 16;

/// An axis of each input.
using Candidate = std::vector<int>;

Index axis_tag(std::size_t input, int axis) {
  return (static_cast<Index>(input) * Shape::max_rank) + axis;
}

/// The nodes that a signature's outputs need.
class SignatureNodes {
 public:
  explicit SignatureNodes(const Signature& signature) {
    for (const NamedValue& input : signature.inputs) inputs_.push_back(&node_of(input.value));
    for (const NamedValue& output : signature.outputs) outputs_.push_back(&node_of(output.value));
    const std::set given(inputs_.begin(), inputs_.end());
    nodes_ = ancestry(outputs_, [&](const Node* node) { return given.contains(node); });
  }

  /// The facts of the outputs. `describe(i, facts)` completes those of input `i`, which start out
  /// as shared, with a symbol for each open axis.
  template <class Describe>
  std::vector<RowFacts> follow(RowAnalysis& analysis, Describe describe) const {
    RowAnalysis::Known known;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      RowFacts input{symbolic_of(inputs_[i]->type)};
      for (int axis = 0; Dim & length : input.symbolic.shape) {
        if (length.is_unknown()) length = analysis.input_length(axis_tag(i, axis));
        ++axis;
      }
      describe(i, input);
      known[inputs_[i]] = {std::move(input)};
    }
    return analysis.follow(nodes_, std::move(known), outputs_);
  }

 private:
  std::vector<const Node*> inputs_;
  std::vector<const Node*> outputs_;
  std::vector<const Node*> nodes_;
};

/// The axis of each output that holds the rows. Throws unless the model keeps them apart.
std::vector<int> output_axes(const Signature& signature, const SignatureNodes& nodes,
                             const Candidate& candidate) {
  RowAnalysis analysis;
  const auto give_rows = [&](std::size_t i, RowFacts& input) {
    input.symbolic.shape[candidate[i]] = analysis.rows();
    input.symbolic.elements.reset();
    input.kind = RowFacts::Kind::rows;
    input.rows.axis = candidate[i];
  };
  std::vector<int> axes;
  for (const RowFacts& output : nodes.follow(analysis, give_rows)) {
    const NamedValue& named = signature.outputs[axes.size()];
    if (output.kind != RowFacts::Kind::rows || output.rows.outer != 1 || output.rows.inner != 1) {
      fail(Errc::unsupported,
           "the output \"{}\", from {}, has no axis with one position for each row", named.name,
           node_of(named.value).kind_name());
    }
    axes.push_back(output.rows.axis);
  }
  return axes;
}

std::string_view name_of_axis(const Port& port, int axis) {
  return axis < std::ssize(port.axis_names) ? std::string_view(port.axis_names[axis]) : "";
}

/// The likeliest choices among the `open` axes of each input, best first.
std::vector<Candidate> candidates_among(const std::vector<std::vector<int>>& open,
                                        std::span<const Port> inputs) {
  std::vector<Candidate> all;
  const auto add = [&](const Candidate& candidate) {
    if (all.size() < most_candidates && std::ranges::count(all, candidate) == 0)
      all.push_back(candidate);
  };
  // Takes the first axis of each input that `is_preferred`, or else its first open axis.
  const auto prefer = [&](const auto& is_preferred) {
    Candidate candidate;
    for (std::size_t i = 0; i < open.size(); ++i) {
      const auto found = std::ranges::find_if(open[i], [&](int at) { return is_preferred(i, at); });
      candidate.push_back(found != open[i].end() ? *found : open[i][0]);
    }
    add(candidate);
  };
  prefer(
      [&](std::size_t i, int axis) { return name_of_axis(inputs[i], axis).starts_with("batch"); });
  for (const int first : open[0]) {
    if (const std::string_view name = name_of_axis(inputs[0], first); !name.empty())
      prefer([&](std::size_t i, int axis) { return name_of_axis(inputs[i], axis) == name; });
    prefer([&](std::size_t /*i*/, int axis) { return axis == first; });
  }
  // The rest are counted through, with the first input's choice as the lowest digit.
  for (std::size_t number = 0; number < most_candidates; ++number) {
    Candidate candidate;
    for (std::size_t digits = number; const std::vector<int>& axes : open) {
      candidate.push_back(axes[digits % axes.size()]);
      digits /= axes.size();
    }
    add(candidate);
  }
  return all;
}

}  // namespace

AxisSearch find_row_axes(const Signature& signature, std::span<const Port> inputs,
                         std::span<const int> padded) {
  if (inputs.empty()) return {.obstacle = "the model has no input"};
  std::vector<std::vector<int>> open(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = signature.inputs[i].value.shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == any_dim && axis != padded[i]) open[i].push_back(axis);
    }
    if (open[i].empty())
      return {.obstacle =
                  fmt::format("the input {} has no open axis for rows", to_string(inputs[i]))};
  }
  const SignatureNodes nodes(signature);
  std::string obstacle;
  for (const Candidate& candidate : candidates_among(open, inputs)) {
    try {
      return {{candidate, output_axes(signature, nodes, candidate)}};
    } catch (const Error& error) {
      if (!obstacle.empty()) continue;
      obstacle = fmt::format("with the rows along axis {} of \"{}\": {}", candidate[0],
                             inputs[0].name, error.description());
    }
  }
  return {.obstacle = obstacle};
}

// No input is marked as having rows, so the analysis refuses no op, and only infers lengths.
OutputShapes::OutputShapes(const Signature& signature, const RowAxes& rows,
                           std::span<const int> padded) {
  RowAnalysis analysis;
  std::optional<Dim> row_count;
  std::optional<Dim> padded_length;
  const auto share_lengths = [&](std::size_t i, RowFacts& input) {
    const auto share = [&](int axis, std::optional<Dim>& length) {
      if (axis < 0) return;
      length = length.value_or(input.symbolic.shape[axis]);
      input.symbolic.shape[axis] = *length;
    };
    share(rows.inputs[i], row_count);
    share(padded[i], padded_length);
  };
  for (RowFacts& output : SignatureNodes(signature).follow(analysis, share_lengths)) {
    const std::size_t number = lengths_.size();
    output.symbolic.shape.at(rows.outputs[number]) = row_count.value_or(Dim::unknown());
    std::vector<LengthFormula>& lengths = lengths_.emplace_back();
    for (const Dim& length : output.symbolic.shape) {
      std::optional<LengthFormula> formula = LengthFormula::of(length);
      if (!formula) {
        fail(Errc::invalid_argument,
             "the output \"{}\" cannot be trimmed after padding, because the graph does not show "
             "how the length of its axis {} follows from the inputs' shapes",
             signature.outputs[number].name, lengths.size());
      }
      lengths.push_back(std::move(*formula));
    }
  }
}

std::vector<Shape> OutputShapes::for_inputs(std::span<const Tensor> inputs) const {
  std::vector<Index> symbols(inputs.size() * Shape::max_rank);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // Each symbol is 1 less than its length: see `RowAnalysis::input_length`.
    for (int axis = 0; axis < inputs[i].shape().rank(); ++axis)
      symbols[axis_tag(i, axis)] = inputs[i].shape()[axis] - 1;
  }
  std::vector<Shape> shapes;
  shapes.reserve(lengths_.size());
  for (const std::vector<LengthFormula>& formulas : lengths_) {
    Lengths lengths;
    for (const LengthFormula& formula : formulas)
      lengths.push_back(std::max(formula.evaluate(symbols).value_or(any_dim), any_dim));
    shapes.emplace_back(lengths);
  }
  return shapes;
}

}  // namespace troupe::detail
