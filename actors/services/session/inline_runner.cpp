#include "actors/services/session/inline_runner.hpp"

#include <algorithm>

namespace troupe::detail {
namespace {

bool serves(const PlanCache::Entry& entry, const Feeds& feeds, std::span<const Value> fetches) {
  const auto is_of = [](const Node* node, const Value& value) { return node == &node_of(value); };
  return std::ranges::equal(entry.fetches, fetches, is_of) &&
         std::ranges::equal(entry.feeds, feeds, is_of, {}, &Feed::value);
}

}  // namespace

template <class Match>
PlanCache::Lease* InlineRunner::find(ThreadCache& cache, Match match) {
  return std::ranges::find_if(
      cache.leases, [&](const PlanCache::Lease& kept) { return kept.frame && match(*kept.entry); });
}

bool InlineRunner::try_run(int thread, const Feeds& feeds, std::span<const Value> fetches,
                           RunReply& reply) {
  ThreadCache& cache = cache_of(thread);
  std::unique_lock lock(cache.mutex, std::try_to_lock);
  if (!lock) return false;
  auto* const lease = find(cache, [&](const auto& entry) { return serves(entry, feeds, fetches); });
  if (lease == cache.leases.end()) return false;
  Execution& execution = lease->frame->execution();
  RunReply::Results results;
  bool is_done = false;
  try {
    is_done = execution.try_trivial_run(feeds, *lease->memory);
    if (is_done) results = reply.fetch(execution, fetches.size());
  } catch (...) {
    // The attempt has changed nothing, and an ordinary run will name the op that failed.
    is_done = false;
  }
  execution.release();
  if (!is_done) return false;
  lock.unlock();
  reply.answer(nullptr, std::move(results));
  return true;
}

void InlineRunner::keep(int thread, PlanCache::Lease& lease, PlanCache& plans) {
  ThreadCache& cache = cache_of(thread);
  std::unique_lock lock(cache.mutex, std::try_to_lock);
  const auto is_same = [&](const PlanCache::Entry& entry) { return &entry == lease.entry.get(); };
  if (!lock || cache.is_closed || find(cache, is_same) != cache.leases.end()) return;
  // The run's own memory may have grown large for other plans, so it goes back to the pool.
  PlanCache::Lease kept{lease.entry, plans.new_memory(), std::move(lease.frame)};
  std::ranges::rotate(cache.leases, cache.leases.end() - 1);
  std::swap(cache.leases[0], kept);
  lock.unlock();
  kept.memory.reset();
  plans.release(std::move(kept));
}

void InlineRunner::trim() {
  for (ThreadCache& cache : caches_) {
    Leases dropped;  // Declared first, so that it is freed outside the lock.
    const std::unique_lock lock(cache.mutex, std::try_to_lock);
    if (lock) dropped.swap(cache.leases);
  }
}

void InlineRunner::close() {
  for (ThreadCache& cache : caches_) {
    Leases dropped;
    const std::lock_guard lock(cache.mutex);
    dropped.swap(cache.leases);
    cache.is_closed = true;
  }
}

}  // namespace troupe::detail
