#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// All that troupe knows of MPI. The module includes no other header of ours.
namespace troupe::detail {

/// Moves bytes between ranks. No call blocks, and one thread at a time makes them. Within a lane,
/// transfers from one rank to another are matched in the order in which they were begun.
class Transport {
 public:
  using Ticket = std::uint64_t;
  enum class Lane : std::uint8_t { head, body };
  static constexpr std::size_t most_bytes = std::size_t{1} << 30U;  ///< In one transfer.

  struct Arrival {
    int peer;
    std::size_t bytes;
  };
  struct Outcome {
    Ticket ticket;
    std::string problem{};  ///< Empty if it has succeeded.
  };

  virtual ~Transport() = default;

  virtual int rank() const noexcept = 0;
  virtual int size() const noexcept = 0;

  // The memory must stay until `collect` has given the ticket.
  virtual void send(int peer, Lane lane, std::span<const std::byte> bytes, Ticket ticket) = 0;
  virtual void receive(int peer, Lane lane, std::span<std::byte> room, Ticket ticket) = 0;

  // These two throw if no rank can be reached any more.
  /// A transfer in the head lane that no `receive` has been begun for.
  virtual std::optional<Arrival> probe() = 0;
  /// Adds the transfers that have ended.
  virtual void collect(std::vector<Outcome>& ended) = 0;

  /// For when a rank is lost: the end will wait for nobody. It keeps `memory`, which is that of the
  /// unfinished transfers, for as long as it might be touched.
  virtual void abandon(std::shared_ptr<void> memory) noexcept = 0;
};

/// The module's one entry point. It waits for the other ranks. `communicator` is a Fortran handle,
/// or null for all of them. On failure it returns null, and sets `problem`.
using OpenTransport = Transport*(const int* communicator, std::string* problem) noexcept;

}  // namespace troupe::detail
