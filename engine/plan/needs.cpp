#include "engine/plan/draft.hpp"

namespace troupe::detail {
namespace {

class Marker {
 public:
  explicit Marker(Draft& draft) : draft_(draft) {}

  void run() {
    for (const int fetch : draft_.bodies[0].results) need_elements(fetch);
    while (!changed_.empty()) {
      const int value = changed_.back();
      changed_.pop_back();
      const Draft::Item& item = draft_.values[value];
      if (item.kind == Node::Kind::result) {
        follow_result(value);
      } else if (item.op != nullptr && item.kind != Node::Kind::constant) {
        follow_op(item);
      }
    }
  }

 private:
  void infer(int value) {
    if (!std::exchange(draft_.values[value].is_inferred, true)) changed_.push_back(value);
  }

  void need_type(int value) {
    if (!draft_.values[value].type.shape.is_known()) infer(value);
  }

  void need_elements(int value) {
    draft_.values[value].is_inferred = true;
    if (!std::exchange(draft_.values[value].is_computed, true)) changed_.push_back(value);
  }

  void follow_op(const Draft::Item& item) {
    for (std::size_t i = 0; i < item.operands.size(); ++i) {
      const bool holds_sizes =
          item.builtin != nullptr && item.builtin->is_size_operand(i, item.operands.size());
      holds_sizes ? need_elements(item.operands[i]) : need_type(item.operands[i]);
    }
    if (!item.is_computed) return;
    for (const int read : item.reads) need_elements(read);
    if (const auto* loop = dynamic_cast<const Loop*>(item.control)) {
      const std::size_t carried = loop->layout().first_state() + loop->layout().state;
      for (const int result : std::span(draft_.bodies[item.first_body].results).first(carried))
        need_elements(result);
    }
  }

  /// The shape of what a branch or a loop gives is found only by running it.
  void follow_result(int value) {
    Draft::Item& result = draft_.values[value];
    const int op = result.operands[0];
    const Draft::Item& item = draft_.values[op];
    if (item.control == nullptr) return result.is_computed ? need_elements(op) : infer(op);
    result.is_computed = true;
    need_elements(op);
    const auto number = static_cast<std::size_t>(value - op - 1);
    const auto* loop = dynamic_cast<const Loop*>(item.control);
    if (loop == nullptr) {
      for (const int body : {item.first_body, item.first_body + 1})
        need_elements(draft_.bodies[body].results[number]);
    } else if (number < loop->layout().first_history()) {
      need_elements(draft_.bodies[item.first_body].results[loop->layout().first_state() + number]);
    }
  }

  Draft& draft_;
  std::vector<int> changed_;
};

}  // namespace

void mark_needs(Draft& draft) { Marker(draft).run(); }

}  // namespace troupe::detail
