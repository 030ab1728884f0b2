#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/tensor.hpp>

// What ranks send each other. All run the same version of troupe, on one kind of CPU.
namespace troupe::detail {

struct Payload {
  /// Appends the names to `texts`, and the tensors to `tensors`.
  void add(const NamedTensors& named);
  /// The reverse: `tensors`, by the last of `texts`.
  NamedTensors named() const;

  std::vector<std::int64_t> numbers{};
  std::vector<std::string> texts{};
  std::vector<Tensor> tensors{};             ///< Some may be null.
  std::vector<std::exception_ptr> errors{};  ///< Each arrives as an `Error`, without its `cause`.
};

enum class Topic : std::uint8_t {
  beat,  ///< The sender is alive. `name` is its version.
  // Of collective number `id` on the channel `name`.
  check,
  up,
  down,
  // Of the caller's request `id`. One that is 0 gets no answer.
  call,  ///< To what is offered as `name`.
  withdraw,
  answer,
  failure,  ///< An answer that is an error.
  // How a job ends.
  stop,  ///< The sender is stopping, for the payload's error, and will begin no more collectives.
  lost,  ///< The sender has given rank `id` up.
  bye,   ///< The sender's tree has stopped. It still answers calls.
  end,   ///< The sender has heard every `bye`, and sends nothing more.
};

struct Message {
  Topic topic = Topic::beat;
  std::int64_t id = 0;
  std::string name{};
  std::string signature{};  ///< Of a collective: all that the ranks' calls must have in common.
  Payload payload{};
};

/// All of `message` but the elements of its large tensors, which it adds to `bodies`.
std::string encode_head(const Message& message, std::vector<Tensor>& bodies);

/// Gives a tensor of that type to fill. The message has its fields but for the payload.
using TensorPlacer = std::function<Tensor(const Message&, const TensorType&)>;

/// The tensors that it adds to `bodies` have yet to be filled. Throws an `Error` for a head that
/// `encode_head` could not have made.
Message decode_head(std::string_view head, const TensorPlacer& place, std::vector<Tensor>& bodies);

}  // namespace troupe::detail
