#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// The interface to MPI. The MPI module includes no other header of troupe's.
namespace troupe::detail {

/// Moves bytes between ranks. No call blocks, and only one thread at a time may call. A lane is an
/// MPI tag: within a lane, the sends from one rank to another are matched with the receives in the
/// order in which each were begun.
class Transport {
 public:
  /// The caller's id for a transfer.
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

  // These two begin a transfer. Its memory must stay valid until `collect` has returned the ticket.
  virtual void send(int peer, Lane lane, std::span<const std::byte> bytes, Ticket ticket) = 0;
  virtual void receive(int peer, Lane lane, std::span<std::byte> buffer, Ticket ticket) = 0;

  // These two throw if no rank can be reached any more.
  /// An incoming transfer in the head lane for which no `receive` has been begun, if there is one.
  virtual std::optional<Arrival> probe() = 0;
  /// Appends the outcomes of the transfers that have ended since the last call.
  virtual void collect(std::vector<Outcome>& ended) = 0;

  /// Call it when a rank is lost, so that closing the transport waits for no other rank. `memory`
  /// owns the buffers of the unfinished transfers, and is kept for as long as MPI might touch them.
  virtual void abandon(std::shared_ptr<void> memory) noexcept = 0;
};

/// The module's only entry point, which blocks until the other ranks have called it too.
/// `communicator` points to a Fortran handle, or is null for `MPI_COMM_WORLD`. On failure it
/// returns null, and sets `problem`.
using OpenTransport = Transport*(const int* communicator, std::string* problem) noexcept;

}  // namespace troupe::detail
