#pragma once

#include <cstdint>
#include <string>

#include <troupe/queue.hpp>
#include <troupe/supervisor.hpp>

namespace troupe {

/// A place in a shuffled stream of rows. With the seed, it is all that a checkpoint needs.
struct InputPosition {
  std::int64_t epoch = 0;
  std::int64_t row = 0;  ///< How many of that epoch's rows have gone by.
};

struct BatchOptions {
  std::int64_t batch_size = 32;
  std::int64_t epochs = 1;  ///< In all, those before `start` included.
  std::uint64_t seed = 0;
  InputPosition start;
  bool drop_remainder = false;  ///< Leaves out an epoch's last batch if it is short.
  std::size_t prefetch = 4;     ///< Batches made ahead.
  std::string name = "input";
};

/// Starts the workers `<name>/shuffle` and `<name>/batch` in `team`. They fill the returned queue
/// with batches of the rows of `columns`, and close it after the last epoch. Each epoch's order
/// depends only on the seed and the epoch. Close the queue to end them early.
Queue start_batches(Runtime& runtime, const Supervisor& team, Record columns,
                    const BatchOptions& options);

}  // namespace troupe
