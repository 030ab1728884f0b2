#pragma once

#include "actors/core/actor/actor.hpp"

namespace troupe::detail {

/// Makes a request from one actor to another. `start(Reply<T>&)` sends the request to `target`, and
/// the answer reaches `asker` as the message `to_message(error, value)`. Returns the id with which
/// the request can be withdrawn.
template <class T, class Asker, class Start, class ToMessage>
RequestId ask(Asker& asker, Actor& target, bool caller_waits, Start start, ToMessage to_message) {
  const RequestId id = target.open_request();
  auto answer = [asker = shared(asker), target = shared(target), to_message](
                    std::exception_ptr error, T value) {
    target->close_request();
    send(*asker, to_message(std::move(error), std::move(value)));
  };
  start_request(target, "run", nullptr, make_reply<T>(std::move(answer), id, caller_waits), start);
  return id;
}

}  // namespace troupe::detail
