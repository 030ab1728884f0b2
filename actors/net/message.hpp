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

/// The data of a message. The sender and the receiver agree on what each element means.
struct Payload {
  /// Appends the names to `texts`, and the tensors to `tensors`.
  void add(const NamedTensors& named);
  /// The reverse of `add`: pairs `tensors` with as many names from the end of `texts`.
  NamedTensors named() const;

  std::vector<std::int64_t> numbers{};
  std::vector<std::string> texts{};
  std::vector<Tensor> tensors{};             ///< Some may be null.
  std::vector<std::exception_ptr> errors{};  ///< Each arrives as an `Error`, without its `cause`.
};

enum class Topic : std::uint8_t {
  heartbeat,  ///< The sender is alive. `name` is its version.
  // For collective number `id` on the channel `name`. See `Collectives`.
  check,
  up,
  down,
  // For the caller's request `id`. A call whose `id` is 0 gets no answer.
  call,  ///< To the handler that was offered as `name`.
  withdraw,
  answer,
  failure,  ///< An answer that is an error.
  // For ending a job. See `ClusterActor`.
  stop,  ///< The payload's error stops the sender, which begins no more collectives.
  lost,  ///< The sender treats rank `id` as dead.
  bye,   ///< The sender's tree has stopped. It still answers calls.
  end,   ///< The sender has heard every `bye`, and sends nothing more.
};

struct Message {
  Topic topic = Topic::heartbeat;
  std::int64_t id = 0;
  std::string name{};
  std::string signature{};  ///< For a collective, its `Collective::signature`.
  Payload payload{};
};

/// Encodes a message's head, which is everything except the elements of its large tensors. Those
/// tensors are appended to `bodies`, to be sent straight from their own memory.
std::string encode_head(const Message& message, std::vector<Tensor>& bodies);

/// Allocates the tensor in which to receive elements of that type. All the fields of the message
/// are set, except its payload.
using TensorPlacer = std::function<Tensor(const Message&, const TensorType&)>;

/// Decodes a head. The tensors that it appends to `bodies` are part of the message, and the caller
/// must still receive their elements. Throws an `Error` if the head is malformed.
Message decode_head(std::string_view head, const TensorPlacer& place, std::vector<Tensor>& bodies);

}  // namespace troupe::detail
