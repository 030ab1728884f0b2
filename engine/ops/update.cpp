#include "engine/ops/update.hpp"

#include <cstring>

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"

namespace troupe {
namespace detail {

Update::Update(const std::vector<Variable>& targets) {
  for (const Variable& target : targets) targets_.push_back(&node_of(target));
}

TensorType Update::require_operands_fit(const Operands& in) const {
  for (std::size_t i = 0; i < in.size(); ++i) {
    const Node& target = *targets_[i];
    if (in[i].dtype != target.type.dtype || !in[i].shape.is_compatible(target.type.shape)) {
      fail(mismatch_of(in[i].dtype, target.type.dtype),
           "the variable \"{}\" is {}, but was given {}", target.label, target.type, in[i]);
    }
  }
  return {i64, {}};
}

Value add_update(std::shared_ptr<const Update> update, const std::vector<Arg>& operands) {
  Node node = describe(update, operands);
  GraphData* graph = node.graph;
  for (const Node* target : update->targets()) {
    if (target->graph != graph) {
      fail(Errc::invalid_argument, "the variable \"{}\" is of another graph", target->label);
    }
  }
  node.kind = Node::Kind::update;
  node.prefix = update->targets().back()->prefix;
  return graph->add(std::move(node));
}

namespace {

/// The GPU kernel of an elementwise update. For each target it launches `work(walk)`, whose inputs
/// are the matching operand and the target's old contents.
template <class MakeWork>
UpdateKernel elementwise_on_device(const std::vector<const Node*>& targets, MakeWork work) {
  const auto launch = [&targets, work](const UpdateCall& call, device::Backend& backend) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const TensorType& type = targets[i]->type;
      const std::array size{type.shape.size()};
      const auto span = [&](const void* data) {
        return device::Span{const_cast<void*>(data), type.bytes()};
      };
      if (size[0] == 0) continue;
      backend.launch(
          {type.dtype, size[0], work({size, {kernels::Strides{1}, kernels::Strides{1}}})},
          {{span(call.operands[i]), span(call.targets[i].before)}, span(call.targets[i].after)},
          nullptr, nullptr);
    }
  };
  return {.pieces = 0, .device_targets = targets.size(), .launch = launch};
}

struct Assign final : Update {
  using Update::Update;

  std::string_view name() const override { return "assign"; }
  TensorType infer(const Operands& in) const override { return require_operands_fit(in); }

  UpdateKernel prepare_update(const KernelSetup& setup) const override {
    if (setup.context->is_on_device)
      return elementwise_on_device(targets(),
                                   [](const kernels::Walk<2>& walk) { return device::Copy{walk}; });
    return {.write = [this](const UpdateCall& call, Index /*piece*/) {
      for (std::size_t i = 0; i < call.operands.size(); ++i) {
        std::memcpy(call.targets[i].after, call.operands[i], targets()[i]->type.bytes());
      }
    }};
  }
};

template <Half T>
void add_halves(kernels::Run a, kernels::Run b, void* y, Index count) {
  const T* first = static_cast<const T*>(a.data);
  std::transform(first, first + count, static_cast<const T*>(b.data), static_cast<T*>(y),
                 [](float x, float delta) { return T(x + delta); });
}

struct AssignAdd final : Update {
  using Update::Update;

  std::string_view name() const override { return "assign_add"; }

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype == boolean) refuse_dtype(in[0]);
    return require_operands_fit(in);
  }

  UpdateKernel prepare_update(const KernelSetup& setup) const override {
    if (setup.context->is_on_device) {
      return elementwise_on_device(targets(), [](const kernels::Walk<2>& walk) {
        return device::Zip{kernels::Binary::add, walk};
      });
    }
    const DType dtype = setup.in[0].dtype;
    const kernels::BinaryKernel add =
        is_half(dtype)
            ? (dtype == f16 ? add_halves<Float16> : add_halves<BFloat16>)
            : kernels::arithmetic(setup.context->isa, dtype).binary(kernels::Binary::add);
    return {
        .write = [add, size = setup.in[0].shape.size()](const UpdateCall& call, Index /*piece*/) {
          add({call.targets[0].before}, {call.operands[0]}, call.targets[0].after, size);
        }};
  }
};

}  // namespace
}  // namespace detail

using namespace detail;

Value assign(const Variable& variable, const Arg& value) { return assign({{variable, value}}); }

Value assign(const std::vector<Assignment>& assignments) {
  std::vector<Variable> targets;
  std::vector<Arg> values;
  for (const auto& [variable, value] : assignments) {
    targets.push_back(variable);
    values.push_back(value);
  }
  return add_update(std::make_shared<const Assign>(targets), values);
}

Value assign_add(const Variable& variable, const Operand& delta) {
  const Value spread = broadcast_to(as_value(delta, variable, variable.dtype()), variable.shape());
  return add_update(std::make_shared<const AssignAdd>(std::vector{variable}), {spread});
}

}  // namespace troupe
