#pragma once

#include <deque>
#include <functional>
#include <map>

#include "tests/gpu/mock/call.hpp"

// One thread does the work of all streams. It is as lazy as CUDA allows: a step waits until a
// callback or the host depends on it, so that a missing dependency gives a wrong result every time.
// All of these need a `Call`.
namespace troupe::mock {

struct Stream;

/// A point in the work of several streams: for each, how many of its steps come before that point.
using Progress = std::map<Stream*, std::uint64_t>;

struct Stream {
  struct Step {
    std::function<void()> run;  ///< Called without the lock. It may be empty.
    Progress awaited;
  };

  std::deque<Step> steps;
  Progress past;  ///< All that the next step is ordered after, its own stream's steps included.
  std::uint64_t wanted = 0;
  std::uint64_t done = 0;
};

/// It is never destroyed, so any `Progress` may name it.
Stream& make_stream();
/// Gives the step's number, counting from 1.
std::uint64_t append(Stream& stream, std::function<void()> run, const Progress& awaited = {});
/// Whether all of `steps` are done, or will be before the next step of `stream` starts.
bool precedes(const Progress& steps, const Stream& stream);

/// Makes the device start the work that `stream` has been given so far.
void hurry(const Stream& stream);
// These let go of the lock while they wait.
void wait_for(const Stream& stream);
void wait_for_device();

}  // namespace troupe::mock
