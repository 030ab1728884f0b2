#include "actors/testkit/stage_state.hpp"

#include "actors/core/supervision/worker.hpp"
#include "engine/graph/node.hpp"

namespace troupe::detail {

StageState::StageState(Schedule schedule, std::size_t kept_steps)
    : chooser(std::move(schedule)), history(kept_steps) {}

std::unique_lock<StageMutex> StageState::lock() {
  std::unique_lock held(mutex_);
  was_used_by_another_thread = was_used_by_another_thread || !is_on_own_thread();
  return held;
}

ActorName& StageState::name(std::string text, bool can_be_delayed) {
  if (const auto known = names_.find(text); known != names_.end()) return known->second;
  const ActorName added{text, static_cast<int>(names.size()), hash_of(text), can_be_delayed};
  ActorName& kept = names_.emplace(std::move(text), added).first->second;
  names.push_back(&kept);
  return kept;
}

MessageInfo StageState::with_sender(MessageInfo message, bool may_be_answer) {
  if (may_be_answer && answer) return *std::exchange(answer, std::nullopt);
  message.from = running;
  return message;
}

StageState::ActorWatcher::ActorWatcher(std::shared_ptr<StageState> state, Endpoint& actor,
                                       const char* kind)
    : state_(std::move(state)), actor_(actor), kind_(kind) {
  const auto lock = state_->lock();
  serial_ = ++state_->serials;
  state_->watchers.emplace_hint(state_->watchers.end(), serial_, this);
}

StageState::ActorWatcher::~ActorWatcher() {
  const auto lock = state_->lock();
  state_->watchers.erase(serial_);
}

ActorName& StageState::ActorWatcher::name() {
  if (name_ != nullptr) return *name_;
  const std::string& path = actor_.path();
  // A worker's mailbox enforces its deadlines even while the worker is busy. It gets its own name,
  // which no fault can delay, so that it also does so while the worker is delayed.
  name_ = kind_ == "mailbox" ? &state_->name(path + " (mailbox)")
                             : &state_->name(path.empty() ? "(runtime)" : path, true);
  return *name_;
}

void StageState::ActorWatcher::note_message(const std::type_info& message) {
  const auto lock = state_->lock();
  name();
  messages_.push_back(state_->with_sender(
      {.type = &message}, kind_ == "worker" && message == typeid(WorkerActor::Resume)));
}

MessageInfo StageState::ActorWatcher::take_message() {
  const MessageInfo message = messages_.at(taken_++);
  if (2 * taken_ >= messages_.size())
    messages_.erase(messages_.begin(),
                    messages_.begin() + static_cast<std::ptrdiff_t>(std::exchange(taken_, 0)));
  return message;
}

void StageState::ActorWatcher::maybe_crash(const MessageInfo& message) {
  if (kind_ != "worker" || has_crashed_) return;
  const bool runs_body = message.is_answer || *message.type == typeid(WorkerActor::Resume) ||
                         *message.type == typeid(WorkerActor::Begin);
  auto& worker = static_cast<WorkerActor&>(actor_);
  if (!runs_body || worker.has_ended()) return;
  const FaultRule* rule = state_->faults.trigger(FaultRule::Kind::crash, name().text);
  if (rule == nullptr) return;
  has_crashed_ = true;
  state_->history.annotate("fault: " + rule->text());
  worker.crash(std::make_exception_ptr(Error(Errc::failed, "an injected crash")));
}

Watcher::OnAnswer StageState::ActorWatcher::note_request(RequestId id, const char* operation,
                                                         const Endpoint* worker, Preempt preempt) {
  auto lock = state_->lock();
  // A worker without a watcher belongs to another runtime.
  if (worker != nullptr && worker->watcher() == nullptr) worker = nullptr;
  if (worker != nullptr && of(*worker).has_crashed_) {
    lock.unlock();
    preempt(cancelled_error());
    return {};
  }
  const bool blocks = std::exchange(state_->test_will_block, false);
  const ActorName* caller = worker != nullptr ? &of(*worker).name() : state_->running;
  const std::uint64_t serial = ++state_->serials;
  state_->requests.emplace_hint(
      state_->requests.end(), serial,
      Request{this, &name(), caller, id, operation, blocks || worker != nullptr,
              blocks ? std::move(preempt) : nullptr});
  state_->past_requests.insert({name().number, caller->number, operation});

  return [state = state_, serial](std::exception_ptr& error) {
    const auto inner = state->lock();
    const auto closed = state->requests.extract(serial);
    const Request& request = closed.mapped();
    if (error && request.error_override) error = request.error_override;
    MessageInfo message{request.target_name, nullptr, request.operation, true};
    if (error) message.error = Error::blame({}, error).code();
    (request.preempt ? state->answer_to_test : state->answer) = message;
  };
}

void StageState::ActorWatcher::before_op(const Node& op) {
  const auto lock = state_->lock();
  const std::string op_name = op.name();
  state_->history.name_op(op_name);
  if (state_->faults.is_empty()) return;
  if (const FaultRule* rule =
          state_->faults.trigger(FaultRule::Kind::fail_op, op_name, std::string(op.kind_name()))) {
    state_->history.annotate("fault: " + rule->text());
    throw Error(Errc::failed, "an injected fault");
  }
}

}  // namespace troupe::detail
