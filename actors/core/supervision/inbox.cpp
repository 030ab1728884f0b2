#include "actors/core/supervision/inbox.hpp"

namespace troupe::detail {

InboxActor::InboxActor(std::shared_ptr<Host> host, std::string path, std::int64_t capacity)
    : Actor(std::move(host), "mailbox", true), path_(std::move(path)), capacity_(capacity) {
  if (capacity < 1) fail(Errc::invalid_argument, "a mailbox's capacity must be at least 1");
}

void InboxActor::on(Send& message) {
  letters_.push_back({message.reply.id(), std::move(message.message), std::move(message.reply)});
  serve();
}

void InboxActor::on(Ask& message) {
  letters_.push_back({message.reply.id(), std::move(message.message), {}});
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
  take_back(message.id, true);
  ask->reply.fail(emergency::error_from([&] {
    return make_error(Errc::deadline_exceeded, "worker \"{}\" did not answer in time", path_);
  }));
}

void InboxActor::on(Withdraw& message) {
  if (!receives_.take(message.id)) take_back(message.id, asks_.take(message.id).has_value());
}

void InboxActor::take_back(RequestId id, bool is_ask) {
  const auto letter = std::ranges::find(letters_, id, &Letter::id);
  if (letter != letters_.end() && (is_ask || letter->sent)) letters_.erase(letter);
  serve();
}

void InboxActor::serve() {
  if (closed_) {
    for (Letter& letter : std::exchange(letters_, {})) letter.sent.fail(closed_);
    while (!asks_.is_empty()) asks_.take_front().reply.fail(closed_);
    while (!receives_.is_empty()) receives_.take_front().reply.fail(closed_);
  }
  // Each message adds or removes one letter, so only the last that fits can be new to the mailbox.
  for (; !letters_.empty() && !receives_.is_empty(); letters_.pop_front()) {
    letters_.front().sent.succeed();
    receives_.take_front().reply.succeed(std::move(letters_.front().message));
  }
  const std::size_t inside = std::min(capacity_, letters_.size());
  depth_.store(static_cast<std::int64_t>(inside), std::memory_order_relaxed);
  if (inside > 0) letters_[inside - 1].sent.succeed();
}

Question::~Question() { settle(nullptr, nullptr); }

void Question::settle(std::exception_ptr error, Parcel value) {
  if (settled_.exchange(true)) return;
  send(static_cast<InboxActor&>(*inbox_),
       InboxActor::Answered{id_, std::move(error), std::move(value)});
}

void start_send(Endpoint& inbox, Parcel message, Reply<void>& reply) {
  send(static_cast<InboxActor&>(inbox), InboxActor::Send{std::move(message), std::move(reply)});
}

void start_ask(Endpoint& inbox, Parcel message, std::chrono::nanoseconds timeout,
               Reply<Parcel> reply) {
  auto& actor = static_cast<InboxActor&>(inbox);
  send(actor, InboxActor::Ask{std::move(message), actor.clock().after(timeout), std::move(reply)});
}

void start_receive(Endpoint& inbox, Reply<Parcel> reply) {
  send(static_cast<InboxActor&>(inbox), InboxActor::Receive{std::move(reply)});
}

}  // namespace troupe::detail
