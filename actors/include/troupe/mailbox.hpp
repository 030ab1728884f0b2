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

/// A message or an answer, whose type only the two ends know.
using Parcel = std::shared_ptr<void>;

template <class T>
Reply<Parcel> unwrapping(Reply<T>& reply) {
  return converting<Parcel>(reply, [](const Parcel& parcel) {
    return std::move(*static_cast<Stored<T>*>(parcel.get()));
  });
}

/// An ask, as the worker holds it.
class Question {
 public:
  Question(std::shared_ptr<Endpoint> inbox, RequestId id) : inbox_(std::move(inbox)), id_(id) {}
  Question(const Question&) = delete;
  Question& operator=(const Question&) = delete;
  ~Question();

  void settle(std::exception_ptr error, Parcel value);

 private:
  std::shared_ptr<Endpoint> inbox_;
  RequestId id_;
  std::atomic<bool> settled_ = false;
};

void start_send(Endpoint& inbox, Parcel message, Reply<void>& reply);
void start_ask(Endpoint& inbox, Parcel message, std::chrono::nanoseconds timeout,
               Reply<Parcel> reply);
void start_receive(Endpoint& inbox, Reply<Parcel> reply);

}  // namespace detail

/// The member named `answer` of a message that can be asked. It may be kept and used later, from
/// any thread, and the first use counts. Dropping every copy unused fails the ask with
/// `Errc::cancelled`. In a message that was only sent, it does nothing.
template <class T = void>
class Answer {
 public:
  using Type = T;

  void set_value(detail::Stored<T> value = {}) const {
    if (question_)
      question_->settle(nullptr, std::make_shared<detail::Stored<T>>(std::move(value)));
  }
  void set_error(std::exception_ptr error) const {
    if (question_) question_->settle(std::move(error), nullptr);
  }

 private:
  template <class>
  friend class Address;
  std::shared_ptr<detail::Question> question_;
};

/// Where a worker takes its messages from, in order of arrival. They outlast its restarts.
template <class Message>
class Inbox {
 public:
  /// Takes the oldest message, once there is one. Only its worker calls it.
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

/// Sends messages to a worker. Copies may be used from any thread, and do not keep it running.
/// When it has ended for good, calls fail with the failure that ended it or its supervisor, with
/// `Errc::cancelled` if it was stopped, or else with `Errc::closed`.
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

  /// Sends `request`, and completes with what the worker gives to its `answer`. After `timeout` it
  /// fails with `Errc::deadline_exceeded`, and takes the request back if the worker has not seen
  /// it.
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
      asked.answer.question_ = std::make_shared<detail::Question>(inbox, reply.id());
      detail::Parcel message = std::make_shared<Message>(std::move(asked));
      detail::start_ask(*inbox, std::move(message), timeout, detail::unwrapping(reply));
    };
  }

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
