#include "actors/net/calls.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

void OutgoingCalls::start(Call& call,
                          const std::function<Clock::Timer(Clock::Time, RequestId)>& set_timer) {
  const std::int64_t id = call.reply ? ++last_id_ : 0;
  messenger_.send(
      call.peer,
      {.topic = Topic::call, .id = id, .name = call.name, .payload = std::move(call.payload)});
  if (id == 0) return;
  Pending& pending = pending_.emplace(id, Pending{std::move(call)}).first->second;
  by_caller_.emplace(pending.call.caller.get(), pending.call.reply.id(), id);
  if (pending.call.deadline != Clock::Time::max())
    pending.timer = set_timer(pending.call.deadline, id);
}

OutgoingCalls::Pending OutgoingCalls::take(std::map<std::int64_t, Pending>::iterator entry) {
  if (entry->second.timer) clock_.cancel_timer(*entry->second.timer);
  const Call& call = entry->second.call;
  by_caller_.erase({call.caller.get(), call.reply.id(), entry->first});
  return std::move(pending_.extract(entry).mapped());
}

void OutgoingCalls::take_answer(Message& message, const std::exception_ptr& cause) {
  const auto found = pending_.find(message.id);
  if (found == pending_.end()) return;
  Pending pending = take(found);
  Call& call = pending.call;
  if (message.topic == Topic::answer) {
    call.reply.succeed(std::move(message.payload));
    return;
  }
  const std::exception_ptr& error = message.payload.errors.at(0);
  if (!is_cancellation(error)) {
    call.reply.fail(error);
  } else if (pending.has_expired) {
    call.reply.fail(make_error(Errc::deadline_exceeded,
                               "the {} on rank {} could not serve the call by its deadline",
                               call.name, call.peer));
  } else {
    call.reply.fail(cause ? cause : error);
  }
}

void OutgoingCalls::expire(RequestId id) {
  const auto found = pending_.find(static_cast<std::int64_t>(id));
  if (found == pending_.end()) return;
  found->second.has_expired = true;
  messenger_.send(found->second.call.peer, {Topic::withdraw, found->first});
}

void OutgoingCalls::withdraw(const Caller& caller, std::optional<RequestId> id) {
  for (auto next = by_caller_.lower_bound({&caller, id.value_or(0), 0}); next != by_caller_.end();
       ++next) {
    const auto& [source, request, number] = *next;
    if (source != &caller || (id && request != id)) break;
    messenger_.send(pending_.at(number).call.peer, {Topic::withdraw, number});
  }
}

void OutgoingCalls::fail_those_to(int peer, const std::exception_ptr& error) {
  for (auto next = pending_.begin(); next != pending_.end();) {
    const auto entry = next++;
    if (entry->second.call.peer == peer) take(entry).call.reply.fail(error);
  }
}

void IncomingCalls::offer(const std::string& name, CallHandler handler, const Return& back) {
  retire_handlers();
  handlers_[name] = std::move(handler);
  retired_.erase(name);
  const auto waiting = early_.extract(name);
  if (!waiting) return;
  for (const auto& [peer, message] : waiting.mapped()) early_by_id_.erase({peer, message.id});
  for (auto& [peer, message] : waiting.mapped()) take(peer, message, back);
}

void IncomingCalls::retire_handlers() {
  if (handlers_.size() <= 2 * handlers_after_retiring_) return;
  std::erase_if(handlers_, [&](const auto& entry) {
    const auto& [name, handler] = entry;
    if (!handler.holder || !handler.holder->expired()) return false;
    retired_.insert(name);
    return true;
  });
  handlers_after_retiring_ = handlers_.size();
}

void IncomingCalls::hold(int peer, Message& message) {
  EarlyCalls& calls = early_[message.name];
  const auto call = calls.emplace(calls.end(), peer, std::move(message));
  if (call->second.id != 0) early_by_id_[{peer, call->second.id}] = call;
}

void IncomingCalls::take(int peer, Message& message, const Return& back) {
  const auto found = handlers_.find(message.name);
  if (found == handlers_.end() && is_stopped_) {
    refuse(peer, message);
    return;
  }
  if (found == handlers_.end() && retired_.contains(message.name)) {
    send_answer({peer, message.id, cancelled_error()});
    return;
  }
  if (found == handlers_.end()) {
    hold(peer, message);
    return;
  }
  const auto& [serve, target, holder] = found->second;
  Reply<Payload> reply;
  if (message.id != 0) {
    const RequestId id = target ? target->open_request() : 0;
    if (target) serving_[{peer, message.id}] = {target, id};
    reply = make_reply<Payload>(
        [back, peer, call = message.id, served = target](std::exception_ptr error,
                                                         Payload payload) {
          if (served) served->close_request();
          back({peer, call, std::move(error), std::move(payload)});
        },
        id);
  }
  try {
    serve(peer, message.payload, reply);
  } catch (...) {
    reply.fail(std::current_exception());
  }
}

void IncomingCalls::send_answer(Answer answer) {
  serving_.erase({answer.peer, answer.id});
  if (answer.id == 0) return;
  if (answer.error) answer.payload = {.errors = {answer.error}};
  messenger_.send(answer.peer, {.topic = answer.error ? Topic::failure : Topic::answer,
                                .id = answer.id,
                                .payload = std::move(answer.payload)});
}

void IncomingCalls::withdraw(int peer, std::optional<std::int64_t> id) {
  const auto first = serving_.lower_bound({peer, id.value_or(0)});
  const auto last = id ? serving_.upper_bound({peer, *id}) : serving_.lower_bound({peer + 1, 0});
  for (const auto& [key, request] : std::ranges::subrange(first, last))
    request.first->withdraw(request.second);
  auto next = early_by_id_.lower_bound({peer, id.value_or(0)});
  while (next != early_by_id_.end() && next->first.first == peer &&
         (!id || next->first.second == id)) {
    const std::int64_t number = next->first.second;
    const auto waiting = early_.find(next->second->second.name);
    waiting->second.erase(next->second);
    if (waiting->second.empty()) early_.erase(waiting);
    next = early_by_id_.erase(next);
    send_answer({peer, number, cancelled_error()});
  }
}

void IncomingCalls::stop_waiting() {
  is_stopped_ = true;
  early_by_id_.clear();
  for (const auto& [name, calls] : std::exchange(early_, {})) {
    for (const auto& [peer, message] : calls) refuse(peer, message);
  }
}

void IncomingCalls::refuse(int peer, const Message& call) {
  const Error error =
      make_error(Errc::cancelled, "rank {} has ended, and has no {}", messenger_.rank(), call.name);
  send_answer({peer, call.id, std::make_exception_ptr(error)});
}

}  // namespace troupe::detail
