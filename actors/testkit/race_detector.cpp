#include "actors/testkit/race_detector.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace troupe::detail {
namespace {

const std::byte* start_of(RaceDetector::Span span) { return static_cast<std::byte*>(span.data); }

void join(RaceDetector::Ticks& ticks, const RaceDetector::Ticks& other) {
  for (std::size_t i = 0; i < ticks.size(); ++i) ticks[i] = std::max(ticks[i], other[i]);
}

}  // namespace

RaceDetector::Ticks RaceDetector::begin(Stream stream, const char* what) {
  stream_ = stream;
  what_ = what;
  Ticks& ticks = streams_[number(stream)];
  join(ticks, host_);
  ++ticks[number(stream)];
  return ticks;
}

void RaceDetector::order(Stream earlier, Stream later) {
  join(streams_[number(later)], streams_[number(earlier)]);
}

void RaceDetector::note_completed(const Ticks& ended) { join(host_, ended); }

void RaceDetector::add(Span allocation) { allocations_[start_of(allocation)] = {allocation.bytes}; }

RaceDetector::Allocation& RaceDetector::find(Span span) {
  if (const auto next = allocations_.upper_bound(start_of(span)); next != allocations_.begin()) {
    auto& [start, allocation] = *std::prev(next);
    if (start_of(span) + span.bytes <= start + allocation.bytes) return allocation;
  }
  throw std::logic_error(fmt::format("{} uses memory that was freed, or never allocated", what_));
}

void RaceDetector::require_order(Allocation& allocation, Span span, bool is_write,
                                 const Ticks& after) const {
  for (std::size_t other = 0; other < after.size(); ++other) {
    std::vector<Access>& accesses = allocation.accesses[other];
    const auto later_than = [&](std::int64_t tick) {
      return std::ranges::upper_bound(accesses, tick, {}, &Access::tick);
    };
    accesses.erase(accesses.begin(), later_than(host_[other]));
    for (const Access& access : std::ranges::subrange(later_than(after[other]), accesses.end())) {
      if ((is_write || access.is_write) &&
          start_of(span) < start_of(access.span) + access.span.bytes &&
          start_of(access.span) < start_of(span) + span.bytes) {
        throw std::logic_error(
            fmt::format("{} does not wait for {} that uses the same memory", what_, access.what));
      }
    }
  }
}

void RaceDetector::touch(Span span, bool is_write) {
  if (span.bytes == 0) return;
  Allocation& allocation = find(span);
  const Ticks& ticks = streams_[number(stream_)];
  require_order(allocation, span, is_write, ticks);
  allocation.accesses[number(stream_)].push_back({span, is_write, ticks[number(stream_)], what_});
}

void RaceDetector::remove(const void* allocation) {
  const Span start{const_cast<void*>(allocation), 1};
  touch({start.data, find(start).bytes}, true);
  allocations_.erase(start_of(start));
}

void RaceDetector::remove_now(const void* allocation) {
  what_ = "a free of pinned memory";
  const Span start{const_cast<void*>(allocation), 1};
  Allocation& found = find(start);
  require_order(found, {start.data, found.bytes}, true, host_);
  allocations_.erase(start_of(start));
}

}  // namespace troupe::detail
