#include "engine/plan/execution.hpp"

#include <unordered_set>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

std::deque<Workspace> workspaces_of(const Plan& plan) {
  std::deque<Workspace> workspaces;
  for (const Block& block : plan.blocks) workspaces.emplace_back(plan, block);
  return workspaces;
}

}  // namespace

Execution::Execution(const Plan& plan)
    : plan_(plan),
      registers_(plan.registers),
      workspaces_(workspaces_of(plan)),
      controls_(plan.bodies.size()),
      fetches_(plan.fetches.size()),
      variables_(
          plan, registers_,
          plan.updates.empty() ? nullptr : &workspaces_[plan.bodies[0].stages.back().block]) {
  for (const auto& [place, type, constant] : plan.fixed) {
    registers_[place].type = type;
    if (constant) registers_[place].hold(constant);
  }
  for (const Body& body : plan.bodies) {
    for (const Stage& stage : body.stages) {
      if (stage.control != nullptr) controls_[stage.first_body].emplace(plan, stage, registers_);
    }
  }
  positions_.reserve(plan.bodies.size());
  std::unordered_set<int> unfetched(plan.bodies[0].locals.begin(), plan.bodies[0].locals.end());
  for (std::size_t i = fetches_.size(); i-- > 0;) {
    const int place = plan.bodies[0].results[i];
    fetches_[i] = {place, unfetched.erase(place) > 0};
  }
}

void Execution::require_fit(std::size_t feed, const TensorType& type) const {
  const Node& node = *plan_.feeds[feed];
  if (type.dtype == node.type.dtype && type.shape.is_compatible(node.type.shape)) return;
  throw node.blame(std::make_exception_ptr(make_error(
      mismatch_of(type.dtype, node.type.dtype), "it is {}, but was fed {}", node.type, type)));
}

void Execution::start(std::span<Tensor> feeds, WorkingMemory& memory) {
  memory_ = &memory;
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    require_fit(i, feeds[i].type());
    registers_[i].hold(std::move(feeds[i]));
  }
  enter(0);
}

std::span<Register> Execution::registers(std::size_t count) {
  if (registers_.size() < count) registers_.resize(count);
  return std::span(registers_).first(count);
}

void Execution::enter(int body) { positions_.push_back({&plan_.bodies[body], 0}); }

void Execution::end_stage() {
  Position& position = positions_.back();
  for (const int place : position.body->stages[position.stage++].released)
    registers_[place].release();
}

template <class Call>
void Execution::with_control(const Stage& stage, Call call) {
  int body = -1;
  try {
    body = call(*controls_[stage.first_body]);
  } catch (...) {
    throw stage.origin->blame(std::current_exception());
  }
  body >= 0 ? enter(body) : end_stage();
}

Workspace* Execution::begin_stage(const Stage& stage) {
  if (stage.control != nullptr) {
    with_control(stage, [&](ControlRun& control) { return control.begin(*memory_); });
    return nullptr;
  }
  block_ = static_cast<std::size_t>(stage.block);
  workspace_ = &workspaces_[block_];
  workspace_->bind(registers_);
  memory_->with_room([&] { workspace_->begin(registers_, *memory_); },
                     [&] { workspace_->release(); });
  return workspace_;
}

Workspace* Execution::advance() {
  if (workspace_ != nullptr) {
    workspace_->end();
    workspace_ = nullptr;
    end_stage();
  }
  for (;;) {
    const auto [body, stage] = positions_.back();
    if (stage < body->stages.size()) {
      if (Workspace* workspace = begin_stage(body->stages[stage])) return workspace;
    } else if (positions_.size() > 1) {
      positions_.pop_back();
      with_control(positions_.back().body->stages[positions_.back().stage],
                   [&](ControlRun& control) { return control.advance(*memory_); });
    } else {
      has_run_ = true;
      variables_.finish_reading();
      return nullptr;
    }
  }
}

bool Execution::was_trivial() const {
  return has_run_ && plan_.blocks.size() == 1 && plan_.bodies.size() == 1 &&
         plan_.variables.empty() && plan_.updates.empty() && workspaces_[0].bound().is_trivial;
}

bool Execution::try_trivial_run(const Feeds& feeds, WorkingMemory& memory) {
  memory_ = &memory;
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    const TensorType& type = feeds[i].tensor.type();
    Register& target = registers_[i];
    if (type != target.type) {
      require_fit(i, type);
      target.type = type;
    }
    target.data = mutable_data(feeds[i].tensor);
  }
  Workspace& workspace = workspaces_.front();
  workspace_ = &workspace;  // If binding fails, `release` must find that the run did not end.
  workspace.bind(registers_);
  if (!workspace.bound().is_trivial) {
    workspace_ = nullptr;
    return false;
  }
  workspace.begin(registers_, memory);
  {
    const kernels::FlushDenormals flush;
    for (const Step& step : workspace.bound().steps) {
      for (Index piece = 0; piece < step.kernel.pieces; ++piece) workspace.compute(step, piece, 0);
    }
  }
  workspace.end();
  workspace_ = nullptr;
  return true;
}

Tensor Execution::fetch(std::size_t index) {
  const auto [place, is_last_use] = fetches_[index];
  if (place < 0) return variables_.version_result();
  Register& value = registers_[place];
  // Moving the tensor out saves two atomic operations, which are a tenth of the smallest run.
  if (is_last_use && value.owner && value.owner.type() == value.type) return std::move(value.owner);
  const auto as_tensor = [&] { return tensor_in(value, *memory_, *plan_.fetches[index]); };
  // The operands of updates stay in the arena until the commit.
  return plan_.updates.empty() ? memory_->with_room(as_tensor) : as_tensor();
}

void Execution::release() noexcept {
  if (workspace_ != nullptr) {
    std::exchange(workspace_, nullptr)->release();
    has_run_ = false;
  }
  if (!plan_.updates.empty()) workspaces_[plan_.bodies[0].stages.back().block].release();
  for (const auto [body, stage] : positions_) {
    if (stage < body->stages.size() && body->stages[stage].control != nullptr)
      controls_[body->stages[stage].first_body]->release();
  }
  positions_.clear();
  for (const int place : plan_.bodies[0].locals) registers_[place].release();
  variables_.release();
  if (memory_ != nullptr) std::exchange(memory_, nullptr)->end_run();
}

void Execution::unbind() noexcept {
  for (Workspace& workspace : workspaces_) workspace.unbind();
}

}  // namespace troupe::detail
