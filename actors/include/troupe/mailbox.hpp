#pragma once

#include <chrono>
#include <concepts>
#include <memory>
#include <utility>

#include <troupe/async.hpp>

/// The typed mailbox of a worker: see `Supervisor::start<Message>`.
namespace troupe {

class Supervisor;
template <class Message>
class Address;

namespace detail {

/// A message or an answer with its type erased. Only the sender and the receiver know the type.
using AnyValue = std::shared_ptr<void>;

/// Takes over `reply`, and returns a reply that casts its value back to `T` and passes it on.
template <class T>
Reply<AnyValue> unwrapping(Reply<T>& reply) {
  return converting<AnyValue>(reply, [](const AnyValue& erased) {
    return std::move(*static_cast<Stored<T>*>(erased.get()));
  });
}

/// The state that the copies of an `Answer` share. Destroying it unanswered cancels the ask.
class PendingAsk {
 public:
  PendingAsk(std::shared_ptr<Endpoint> inbox, RequestId id) : inbox_(std::move(inbox)), id_(id) {}
  PendingAsk(const PendingAsk&) = delete;
  PendingAsk& operator=(const PendingAsk&) = delete;
  ~PendingAsk();

  void settle(std::exception_ptr error, AnyValue value);

 private:
  std::shared_ptr<Endpoint> inbox_;
  RequestId id_;
  std::atomic<bool> settled_ = false;
};

void start_send(Endpoint& inbox, AnyValue message, Reply<void>& reply);
void start_ask(Endpoint& inbox, AnyValue message, std::chrono::nanoseconds timeout,
               Reply<AnyValue> reply);
void start_receive(Endpoint& inbox, Reply<AnyValue> reply);

}  // namespace detail

/// How a worker answers `Address::ask`. A message that can be asked has one, as a member named
/// `answer`:
///
///     struct GetCount {
///       Answer<int> answer;
///     };
///
/// The worker may keep the answer and set it later, from any thread. Only the first value or error
/// counts. If every copy is dropped unset, the ask fails with `Errc::cancelled`. In a message that
/// came by `send`, setting the answer does nothing.
template <class T = void>
class Answer {
 public:
  using Type = T;

  void set_value(detail::Stored<T> value = {}) const {
    if (ask_) ask_->settle(nullptr, std::make_shared<detail::Stored<T>>(std::move(value)));
  }
  void set_error(std::exception_ptr error) const {
    if (ask_) ask_->settle(std::move(error), nullptr);
  }

 private:
  template <class>
  friend class Address;
  std::shared_ptr<detail::PendingAsk> ask_;
};

/// The receiving end of a worker's mailbox. Messages come in order of arrival, and those that the
/// worker has not taken are still there after it restarts.
template <class Message>
class Inbox {
 public:
  /// Takes the oldest message, and waits if there is none. Only the inbox's own worker may call it.
  template <CompletionFor<Message> Token = DefaultToken>
  auto async_receive(Token&& token = {}) const {
    return detail::initiate<Message>(
        actor_, "receive",
        [inbox = actor_.get()](auto& reply) {
          detail::start_receive(*inbox, detail::unwrapping(reply));
        },
        std::forward<Token>(token));
  }

 private:
  friend Supervisor;
  explicit Inbox(std::shared_ptr<detail::Endpoint> actor) : actor_(std::move(actor)) {}

  std::shared_ptr<detail::Endpoint> actor_;
};

/// The sending end of a worker's mailbox. Copies may be used from any thread, and do not keep the
/// worker running.
///
/// Once the worker has ended for good, every call fails. The error is the failure that ended the
/// worker or its supervisor, `Errc::cancelled` if the worker was stopped, or `Errc::closed` if its
/// body returned.
template <class Message>
class Address {
  template <class Request>
  using AnswerTo = typename decltype(Request::answer)::Type;

 public:
  /// Completes once the mailbox has room for the message.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_send(Message message, Token&& token = {}) const {
    return detail::initiate<void>(actor_, "send", sending(std::move(message)),
                                  std::forward<Token>(token));
  }
  void send(Message message) const {
    detail::block<void>(*actor_, "send", sending(std::move(message)));
  }

  /// Sends `request`, and completes with the value that the worker sets on `request.answer`. After
  /// `timeout` the call fails with `Errc::deadline_exceeded`, and the request is removed from the
  /// mailbox if the worker has not taken it yet.
  template <std::convertible_to<Message> Request,
            CompletionFor<AnswerTo<Request>> Token = DefaultToken>
  auto async_ask(Request request, std::chrono::nanoseconds timeout, Token&& token = {}) const {
    return detail::initiate<AnswerTo<Request>>(actor_, "ask", asking(std::move(request), timeout),
                                               std::forward<Token>(token));
  }
  template <std::convertible_to<Message> Request>
  AnswerTo<Request> ask(Request request, std::chrono::nanoseconds timeout) const {
    return detail::block<AnswerTo<Request>>(*actor_, "ask", asking(std::move(request), timeout));
  }

 private:
  friend Supervisor;
  explicit Address(std::shared_ptr<detail::Endpoint> actor) : actor_(std::move(actor)) {}

  auto sending(Message message) const {
    return [inbox = actor_.get(), message = std::move(message)](auto& reply) mutable {
      detail::start_send(*inbox, std::make_shared<Message>(std::move(message)), reply);
    };
  }

  template <class Request>
  auto asking(Request request, std::chrono::nanoseconds timeout) const {
    return [inbox = actor_, request = std::move(request), timeout](auto& reply) mutable {
      Request asked = std::move(request);
      asked.answer.ask_ = std::make_shared<detail::PendingAsk>(inbox, reply.id());
      detail::AnyValue message = std::make_shared<Message>(std::move(asked));
      detail::start_ask(*inbox, std::move(message), timeout, detail::unwrapping(reply));
    };
  }

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
