#include "engine/ops/size.hpp"
#include "io/onnx/importer.hpp"
#include "io/onnx/layout.hpp"

// A Scan's body takes the state, and then one row of each scan input. It gives the next state, and
// then one row of each scan output.
namespace troupe::detail::onnx {
namespace {

Value reversed_rows(const Value& x) {
  return slice(x, {{0, -1, std::numeric_limits<Index>::min(), -1}});
}

class ScanImporter {
 public:
  explicit ScanImporter(const LoopSite& site) : site_(site), call_(site.call) {
    const Index sequences = call_.integer("num_scan_inputs", 0);
    const Index state = std::ssize(site.body().inputs) - sequences;
    require(sequences > 0 && state >= 0 && state <= std::ssize(site.body().outputs),
            "num_scan_inputs does not fit its body");
    state_ = static_cast<std::size_t>(state);
    const Index outputs = std::ssize(site.body().outputs) - state;
    input_axes_ = one_for_each("scan_input_axes", sequences);
    input_directions_ =
        one_for_each(has_batch_axis() ? "directions" : "scan_input_directions", sequences);
    output_axes_ = one_for_each("scan_output_axes", outputs);
    output_directions_ = one_for_each("scan_output_directions", outputs);
  }

  void run(Scope& scope) const {
    const std::size_t first = has_batch_axis() ? 1 : 0;
    if (has_batch_axis() && call_.has(0))
      fail(Errc::unsupported, "troupe lacks the sequence_lens of opset 8");
    require(call_.operands.size() == first + site_.body().inputs.size(),
            "its body must take one value for each operand");
    Values operands;
    for (std::size_t i = first; i < call_.operands.size(); ++i) operands.push_back(call_[i]);
    const std::size_t last_id = call_.graph.impl()->last_id();
    const auto define = [&](Scope& target, const Values& results) {
      note_new_nodes(results, last_id, title_of(call_.node));
      define_outputs(target, site_.node, {results.begin(), results.end()});
    };
    if (has_batch_axis()) {
      const auto example = [&](const Values& /*state*/, const Values& rows) {
        return Scanned{.outputs = scan_all(scope, rows)};
      };
      return define(scope, scan(example, {}, operands).outputs);
    }
    try {
      define(scope, scan_all(scope, operands));
    } catch (const Error& error) {
      if (!can_defer(error, call_.budget)) throw;
      const std::exception_ptr failure = std::current_exception();
      const Value& x = operands[state_];
      const Size steps = size_along(x, checked_axis(input_axes_[0], x.rank()));
      site_.importer.branch(scope, greater(steps.value(x), 0), call_.node,
                            [&](Scope& side, bool has_steps) {
                              if (has_steps) std::rethrow_exception(failure);
                              define(side, after_no_step(operands));
                            });
    }
  }

 private:
  /// In opset 8, every operand and every result has a batch axis in front.
  bool has_batch_axis() const { return call_.opset < 9; }

  Dims one_for_each(std::string_view name, Index count) const {
    Dims list = call_.integers(name, Dims(count));
    if (std::ssize(list) != count)
      fail(Errc::shape_mismatch, "its {} has {} entries, and needs {}", name, list.size(), count);
    return list;
  }

  Value placed(const Value& rows, std::size_t output) const {
    return move_axis(rows, 0, checked_axis(output_axes_[output], rows.rank()));
  }

  Values after_no_step(Values results) const {
    results.resize(state_);
    for (std::size_t i = 0; i < output_axes_.size(); ++i)
      results.push_back(placed(site_.no_rows(state_ + i), i));
    return results;
  }

  // The graph's scan goes the way of the first input, and keeps each output at the position of its
  // row. So only the inputs and the outputs that go the other way must be reversed.
  Values scan_all(const Scope& scope, const Values& operands) const {
    const bool is_reverse = input_directions_[0] != 0;
    const auto oriented = [&](const Value& rows, Index direction) {
      return (direction != 0) == is_reverse ? rows : reversed_rows(rows);
    };
    Values sequences;
    for (std::size_t i = 0; i < input_axes_.size(); ++i) {
      const Value& x = operands[state_ + i];
      const Value rows = move_axis(x, checked_axis(input_axes_[i], x.rank()), 0);
      sequences.push_back(oriented(rows, input_directions_[i]));
    }
    const auto step = [&](const Values& state, const Values& rows) {
      Results inputs(state.begin(), state.end());
      inputs.insert(inputs.end(), rows.begin(), rows.end());
      std::vector<int> ranks;
      for (const Value& value : state) ranks.push_back(value.rank());
      Scanned given;
      for (const Item& item :
           site_.importer.import_body(scope, site_.body(), inputs, site_.context, ranks)) {
        (given.state.size() < state_ ? given.state : given.outputs)
            .push_back(tensor_of(item, "an output of its body"));
      }
      return given;
    };
    const Values initial(operands.begin(), operands.end() - std::ssize(sequences));
    auto [results, outputs] = scan(step, initial, sequences, {is_reverse});
    for (std::size_t i = 0; i < outputs.size(); ++i)
      results.push_back(placed(oriented(outputs[i], output_directions_[i]), i));
    return results;
  }

  const LoopSite& site_;
  const Call& call_;
  std::size_t state_ = 0;  // How many values it has.
  Dims input_axes_;
  Dims input_directions_;
  Dims output_axes_;
  Dims output_directions_;
};

}  // namespace

void import_scan(Scope& scope, const LoopSite& site) { ScanImporter(site).run(scope); }

}  // namespace troupe::detail::onnx
