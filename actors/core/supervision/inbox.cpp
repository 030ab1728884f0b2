#include "actors/core/supervision/inbox.hpp"

namespace troupe::detail {

InboxActor::InboxActor(std::shared_ptr<Host> host, std::string path, std::int64_t capacity)
    : Actor(std::move(host), "mailbox", true), path_(std::move(path)), capacity_(capacity) {
  if (capacity < 1) fail(Errc::invalid_argument, "a mailbox's capacity must be at least 1");
}

void InboxActor::on(Send& message) {
  entries_.push_back({message.reply.id(), std::move(message.message), std::move(message.reply)});
  serve();
}

void InboxActor::on(Ask& message) {
  entries_.push_back({message.reply.id(), std::move(message.message), {}});
  const Clock::Time deadline = message.deadline;
  asks_.add(std::move(message));
  asks_.expire_newest_at(*this, deadline);
  serve();
}

void InboxActor::on(Answered& message) {
  std::optional<Ask> ask = asks_.take(message.id);
  if (!ask) return;
  if (message.error || message.value) {
    ask->reply.answer(message.error, std::move(message.value));
  } else {
    ask->reply.fail(emergency::error_from([&] {
      return make_error(Errc::cancelled,
                        "worker \"{}\" dropped the request, or ended, without answering", path_);
    }));
  }
}

void InboxActor::on(Receive& message) {
  receives_.add(std::move(message));
  serve();
}

void InboxActor::on(Close& message) {
  closed_ = message.error;
  serve();
}

void InboxActor::on(Expire& message) {
  std::optional<Ask> ask = asks_.take(message.id);
  if (!ask) return;
  remove_entry(message.id, true);
  ask->reply.fail(emergency::error_from([&] {
    return make_error(Errc::deadline_exceeded, "worker \"{}\" did not answer in time", path_);
  }));
}

void InboxActor::on(Withdraw& message) {
  if (!receives_.take(message.id)) remove_entry(message.id, asks_.take(message.id).has_value());
}

void InboxActor::remove_entry(RequestId id, bool is_ask) {
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry != entries_.end() && (is_ask || entry->sent)) entries_.erase(entry);
  serve();
}

void InboxActor::serve() {
  if (closed_) {
    for (Entry& entry : std::exchange(entries_, {})) entry.sent.fail(closed_);
    while (!asks_.is_empty()) asks_.take_front().reply.fail(closed_);
    while (!receives_.is_empty()) receives_.take_front().reply.fail(closed_);
  }
  for (; !entries_.empty() && !receives_.is_empty(); entries_.pop_front()) {
    entries_.front().sent.succeed();
    receives_.take_front().reply.succeed(std::move(entries_.front().message));
  }
  // Each message to this actor adds or removes one entry. So of the entries that fit, only the last
  // can still have a sender that is waiting.
  const std::size_t inside = std::min(capacity_, entries_.size());
  depth_.store(static_cast<std::int64_t>(inside), std::memory_order_relaxed);
  if (inside > 0) entries_[inside - 1].sent.succeed();
}

PendingAsk::~PendingAsk() { settle(nullptr, nullptr); }

void PendingAsk::settle(std::exception_ptr error, AnyValue value) {
  if (settled_.exchange(true)) return;
  send(static_cast<InboxActor&>(*inbox_),
       InboxActor::Answered{id_, std::move(error), std::move(value)});
}

void start_send(Endpoint& inbox, AnyValue message, Reply<void>& reply) {
  send(static_cast<InboxActor&>(inbox), InboxActor::Send{std::move(message), std::move(reply)});
}

void start_ask(Endpoint& inbox, AnyValue message, std::chrono::nanoseconds timeout,
               Reply<AnyValue> reply) {
  auto& actor = static_cast<InboxActor&>(inbox);
  send(actor, InboxActor::Ask{std::move(message), actor.clock().after(timeout), std::move(reply)});
}

void start_receive(Endpoint& inbox, Reply<AnyValue> reply) {
  send(static_cast<InboxActor&>(inbox), InboxActor::Receive{std::move(reply)});
}

}  // namespace troupe::detail
