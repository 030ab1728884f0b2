#include "actors/testkit/stage_state.hpp"

#include "actors/core/supervision/worker.hpp"
#include "engine/graph/node.hpp"

namespace troupe::detail {

Cast::Cast(Schedule schedule, std::size_t kept_steps)
    : chooser(std::move(schedule)), history(kept_steps) {}

std::unique_lock<StageMutex> Cast::lock() {
  std::unique_lock held(mutex_);
  was_used_by_another_thread = was_used_by_another_thread || !is_on_own_thread();
  return held;
}

Name& Cast::name(std::string text, bool can_be_held) {
  if (const auto known = names_.find(text); known != names_.end()) return known->second;
  const Name added{text, static_cast<int>(names.size()), hash_of(text), can_be_held};
  Name& kept = names_.emplace(std::move(text), added).first->second;
  names.push_back(&kept);
  return kept;
}

Letter Cast::post(Letter letter, bool may_be_answer) {
  if (may_be_answer && answer) return *std::exchange(answer, std::nullopt);
  letter.from = running;
  return letter;
}

Cast::Part::Part(std::shared_ptr<Cast> cast, Endpoint& actor, const char* kind)
    : cast_(std::move(cast)), actor_(actor), kind_(kind) {
  const auto lock = cast_->lock();
  serial_ = ++cast_->serials;
  cast_->parts.emplace_hint(cast_->parts.end(), serial_, this);
}

Cast::Part::~Part() {
  const auto lock = cast_->lock();
  cast_->parts.erase(serial_);
}

Name& Cast::Part::name() {
  if (name_ != nullptr) return *name_;
  const std::string& path = actor_.path();
  // A mailbox keeps its deadlines while its worker is held up, as it does while that is busy.
  name_ = kind_ == "mailbox" ? &cast_->name(path + " (mailbox)")
                             : &cast_->name(path.empty() ? "(runtime)" : path, true);
  return *name_;
}

void Cast::Part::note_message(const std::type_info& message) {
  const auto lock = cast_->lock();
  name();
  mail_.push_back(
      cast_->post({.type = &message}, kind_ == "worker" && message == typeid(WorkerActor::Resume)));
}

Letter Cast::Part::take_letter() {
  const Letter letter = mail_.at(taken_++);
  if (2 * taken_ >= mail_.size())
    mail_.erase(mail_.begin(),
                mail_.begin() + static_cast<std::ptrdiff_t>(std::exchange(taken_, 0)));
  return letter;
}

void Cast::Part::offer_crash(const Letter& letter) {
  if (kind_ != "worker" || has_crashed_) return;
  const bool runs_body = letter.is_answer || *letter.type == typeid(WorkerActor::Resume) ||
                         *letter.type == typeid(WorkerActor::Begin);
  auto& worker = static_cast<WorkerActor&>(actor_);
  if (!runs_body || worker.has_ended()) return;
  const FaultRule* rule = cast_->faults.strike(FaultRule::Kind::crash, name().text);
  if (rule == nullptr) return;
  has_crashed_ = true;
  cast_->history.remark("fault: " + rule->text());
  worker.crash(std::make_exception_ptr(Error(Errc::failed, "an injected crash")));
}

Watcher::OnAnswer Cast::Part::note_request(RequestId id, const char* operation,
                                           const Endpoint* worker, Preempt preempt) {
  auto lock = cast_->lock();
  if (worker != nullptr && worker->watcher() == nullptr) worker = nullptr;  // Of another runtime.
  if (worker != nullptr && of(*worker).has_crashed_) {
    lock.unlock();
    preempt(cancelled_error());
    return {};
  }
  const bool blocks = std::exchange(cast_->test_will_block, false);
  const Name* caller = worker != nullptr ? &of(*worker).name() : cast_->running;
  const std::uint64_t serial = ++cast_->serials;
  cast_->requests.emplace_hint(
      cast_->requests.end(), serial,
      Request{this, &name(), caller, id, operation, blocks || worker != nullptr,
              blocks ? std::move(preempt) : nullptr});
  cast_->acquaintances.insert({name().number, caller->number, operation});

  return [cast = cast_, serial](std::exception_ptr& error) {
    const auto inner = cast->lock();
    const auto closed = cast->requests.extract(serial);
    const Request& request = closed.mapped();
    if (error && request.excuse) error = request.excuse;
    Letter letter{request.target_name, nullptr, request.operation, true};
    if (error) letter.error = Error::blame({}, error).code();
    (request.preempt ? cast->answer_to_test : cast->answer) = letter;
  };
}

void Cast::Part::before_op(const Node& op) {
  const auto lock = cast_->lock();
  const std::string op_name = op.name();
  cast_->history.name_op(op_name);
  if (cast_->faults.is_empty()) return;
  if (const FaultRule* rule =
          cast_->faults.strike(FaultRule::Kind::fail_op, op_name, std::string(op.kind_name()))) {
    cast_->history.remark("fault: " + rule->text());
    throw Error(Errc::failed, "an injected fault");
  }
}

}  // namespace troupe::detail
