#include <troupe/autodiff.hpp>
#include <troupe/init.hpp>
#include <troupe/optim.hpp>

#include <cmath>

#include "engine/ops/builtin.hpp"
#include "engine/ops/update.hpp"

namespace troupe::optim {
namespace {

using namespace detail;
using kernels::OptimizerStep;

struct Formula {
  OptimizerStep step;  // Without the fields that change from one update to the next.
  Schedule rate;
  double weight_decay = 0;

  bool has_first() const {
    return step.kind != OptimizerStep::Kind::plain && step.kind != OptimizerStep::Kind::rmsprop;
  }
  bool has_second() const {
    return step.kind == OptimizerStep::Kind::rmsprop || step.kind == OptimizerStep::Kind::adam;
  }
};

Formula formula_of(const Rule& rule) {
  using Kind = OptimizerStep::Kind;
  if (const auto* sgd = std::get_if<Sgd>(&rule)) {
    const Kind with_momentum = sgd->nesterov ? Kind::nesterov : Kind::momentum;
    return {
        {.kind = sgd->momentum == 0 ? Kind::plain : with_momentum, .first_decay = sgd->momentum},
        sgd->rate};
  }
  if (const auto* rms = std::get_if<RmsProp>(&rule)) {
    return {{.kind = Kind::rmsprop, .second_decay = rms->alpha, .epsilon = rms->epsilon},
            rms->rate};
  }
  const auto& adam = std::get<Adam>(rule);
  return {{.kind = Kind::adam,
           .first_decay = adam.beta1,
           .second_decay = adam.beta2,
           .epsilon = adam.epsilon},
          adam.rate,
          adam.weight_decay};
}

/// An optimizer's update, whose operands are the gradients. Its targets, in order, are the
/// parameters, their first moments and their second moments if the formula has those, and the step
/// count.
class OptimizerUpdate final : public Update {
 public:
  OptimizerUpdate(const std::vector<Variable>& targets, Formula formula)
      : Update(targets), formula_(std::move(formula)) {}

  std::string_view name() const override { return optimizer_update_name; }
  TensorType infer(const Operands& in) const override { return require_operands_fit(in); }

  UpdateKernel prepare_update(const KernelSetup& setup) const override {
    if (setup.context->is_on_device) {  // The count stays on the host, where schedules read it.
      return {.begin = [this](UpdateCall& call) { begin(call); },
              .write = [](const UpdateCall& call, Index /*piece*/) { count_step(call); },
              .device_targets = targets().size() - 1,
              .launch = std::bind_front(&OptimizerUpdate::launch, this)};
    }
    Index total = 0;
    for (std::size_t i = 0; i < setup.in.size(); ++i) total += setup.in[i].shape.size();
    const double cost = 0.6 * static_cast<double>(total);
    const Index pieces = piece_count(setup, cost, total);
    return {.begin = [this](UpdateCall& call) { begin(call); },
            .write =
                [=, this, isa = setup.context->isa](const UpdateCall& call, Index piece) {
                  write(call, isa, share(total, pieces, piece, element_grain));
                  if (piece == 0) count_step(call);
                },
            .pieces = pieces,
            .cost = cost};
  }

 private:
  static Index steps_before(const UpdateCall& call) {
    return *static_cast<const Index*>(call.targets.back().before);
  }

  static void count_step(const UpdateCall& call) {
    *static_cast<Index*>(call.targets.back().after) = steps_before(call) + 1;
  }

  void begin(UpdateCall& call) const {
    const Index count = steps_before(call);
    const double rate = formula_.rate(count);
    if (!std::isfinite(rate) || rate < 0) {
      fail(Errc::invalid_argument, "the learning rate at step {} is {}", count, rate);
    }
    const auto bias = [&](double decay) {
      return formula_.step.kind == OptimizerStep::Kind::adam
                 ? 1 - std::pow(decay, static_cast<double>(count) + 1)
                 : 1;
    };
    call.step = formula_.step;
    call.step.rate = rate / bias(formula_.step.first_decay);
    call.step.weight_scale = 1 - (rate * formula_.weight_decay);
    call.step.root_scale = 1 / std::sqrt(bias(formula_.step.second_decay));
  }

  kernels::OptimizerState state_of(const UpdateCall& call, std::size_t i) const {
    const std::size_t count = call.operands.size();
    kernels::OptimizerState state{.weights = call.targets[i]};
    if (formula_.has_first()) state.first = call.targets[count + i];
    if (formula_.has_second())
      state.second = call.targets[((formula_.has_first() ? 2 : 1) * count) + i];
    return state;
  }

  /// `range` numbers the elements of all the parameters, laid end to end.
  void write(const UpdateCall& call, kernels::Isa isa, Range range) const {
    for (std::size_t i = 0; i < call.operands.size() && range.end > 0; ++i) {
      const TensorType& type = targets()[i]->type;
      const Index size = type.shape.size();
      if (range.begin < size) {
        kernels::arithmetic(isa, type.dtype)
            .apply_optimizer(call.step, state_of(call, i), call.operands[i],
                             {std::max<Index>(range.begin, 0), std::min(range.end, size)});
      }
      range = {range.begin - size, range.end - size};
    }
  }

  /// Consecutive parameters of the same element type are updated by one launch.
  void launch(const UpdateCall& call, device::Backend& backend) const {
    for (std::size_t i = 0; i < call.operands.size();) {
      const DType dtype = targets()[i]->type.dtype;
      device::ApplyOptimizer work{call.step};
      Index elements = 0;
      for (device::ApplyOptimizer::Parameter& parameter : work.parameters) {
        if (i == call.operands.size() || targets()[i]->type.dtype != dtype) break;
        elements += targets()[i]->type.shape.size();
        parameter = {state_of(call, i), call.operands[i], elements};
        ++i;
      }
      if (elements > 0) backend.launch({dtype, elements, work}, {}, nullptr, nullptr);
    }
  }

  Formula formula_;
};

void validate(const Formula& formula, const std::vector<Variable>& parameters) {
  if (parameters.empty()) fail(Errc::invalid_argument, "an optimizer needs at least one parameter");
  for (const Variable& parameter : parameters) {
    if (is_half(parameter.dtype())) {
      fail(Errc::type_mismatch,
           "the parameter \"{}\" is {}, in which small steps would be lost. Make it f32, and cast "
           "it where it is used",
           parameter.name(), parameter.type());
    }
    if (is_floating(parameter.dtype())) continue;
    fail(Errc::type_mismatch, "the parameter \"{}\" is {}, not floating point", parameter.name(),
         parameter.type());
  }
  for (const double decay : {formula.step.first_decay, formula.step.second_decay}) {
    const bool valid = decay >= 0 && decay < 1;
    if (!valid)
      fail(Errc::invalid_argument, "a momentum, alpha or beta of {} is not in [0, 1)", decay);
  }
  const bool valid = formula.step.epsilon >= 0 && formula.weight_decay >= 0;
  if (!valid) fail(Errc::invalid_argument, "epsilon and weight decay cannot be negative");
}

}  // namespace

Optimizer::Optimizer(const Graph& scope, std::vector<Variable> parameters, Rule rule)
    : rule_(std::move(rule)), parameters_(std::move(parameters)) {
  const Formula formula = formula_of(rule_);
  validate(formula, parameters_);
  const auto add_moments = [&](std::string_view name) {
    for (const Variable& parameter : parameters_) {
      moments_.push_back(scope.scope(name).variable(parameter.name(), parameter.type(),
                                                    init::constant(0), {.trainable = false}));
    }
  };
  steps_ = scope.variable("steps", scalar(Index{0}));
  if (formula.has_first()) add_moments("first_moment");
  if (formula.has_second()) add_moments("second_moment");
}

Value Optimizer::apply(const std::vector<Value>& gradients, std::source_location where) const {
  if (gradients.size() != parameters_.size()) {
    fail(Errc::invalid_argument, "there are {} gradients for {} parameters", gradients.size(),
         parameters_.size());
  }
  std::vector<Variable> targets = parameters_;
  targets.insert(targets.end(), moments_.begin(), moments_.end());
  targets.push_back(steps_);
  std::vector<Arg> operands;
  operands.reserve(gradients.size());
  for (const Value& gradient : gradients) operands.emplace_back(gradient, where);
  return add_update(std::make_shared<const OptimizerUpdate>(targets, formula_of(rule_)), operands);
}

Value Optimizer::minimize(const Arg& loss) const {
  return apply(troupe::gradients(loss, parameters_), loss.where());
}

}  // namespace troupe::optim
