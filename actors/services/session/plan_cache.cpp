#include "actors/services/session/plan_cache.hpp"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

namespace troupe::detail {
namespace {

constexpr double compiling_turn = 200'000;  // In nanoseconds, as a run's turn is.

std::size_t hash_of_shapes(std::span<const Tensor> feeds) {
  std::size_t hash = 1;
  for (const Tensor& feed : feeds) {
    for (const Index length : feed.shape().dims()) boost::hash_combine(hash, length);
  }
  return hash;
}

/// Whether the plan is unfinished, and no run is waiting for it.
bool is_given_up(const std::shared_ptr<PlanCache::Entry>& entry) {
  return !entry->plan && entry.use_count() == 1;
}

}  // namespace

std::shared_ptr<PlanCache::Entry> PlanCache::find(const PlanRequest& request) const {
  const auto found = std::ranges::find_if(entries_, [&](const std::shared_ptr<Entry>& entry) {
    return std::ranges::equal(entry->fetches, request.fetches) &&
           std::ranges::equal(entry->feeds, request.feeds);
  });
  return found != entries_.end() ? *found : nullptr;
}

std::shared_ptr<PlanCache::Entry> PlanCache::add(const PlanRequest& request, Lock& lock) {
  lock.unlock();
  auto entry = std::make_shared<Entry>();
  const auto nodes = request.fetches.empty() ? request.feeds : request.fetches;
  if (!nodes.empty()) entry->graph = nodes[0]->graph->shared_from_this();
  entry->feeds.assign(request.feeds.begin(), request.feeds.end());
  entry->fetches.assign(request.fetches.begin(), request.fetches.end());
  lock.lock();
  evict(lock);
  if (auto known = find(request)) return known;  // Another run may have added it meanwhile.
  return entries_.emplace_back(std::move(entry));
}

// A plan that is not finished does not count, so a request that fails to compile evicts nothing.
// Nor does one that could not be compiled again.
void PlanCache::evict(Lock& lock) {
  std::vector<std::shared_ptr<Entry>> evicted;
  evicted.reserve(entries_.size());
  for (std::shared_ptr<Entry>& entry : entries_) {
    if (is_given_up(entry) && !entry->has_only_copy()) evicted.push_back(std::move(entry));
  }
  std::erase(entries_, nullptr);
  const auto is_finished = [](const std::shared_ptr<Entry>& entry) {
    return entry->plan.has_value() && !entry->has_only_copy();
  };
  while (std::cmp_greater(std::ranges::count_if(entries_, is_finished), capacity_)) {
    const auto oldest = std::ranges::min_element(entries_, {}, [&](const auto& entry) {
      return std::pair(!is_finished(entry), entry->last_use);
    });
    evicted.push_back(std::move(*oldest));
    entries_.erase(oldest);
  }
  lock.unlock();
  evicted.clear();
  folds_.drop_unused();
  lock.lock();
}

bool PlanCache::compile_for_a_turn(Entry& entry, Lock& lock) {
  entry.is_compiling = true;
  lock.unlock();
  std::optional<Plan> plan;
  std::exception_ptr error;
  try {
    if (!entry.compiler) entry.compiler.emplace(PlanRequest{entry.feeds, entry.fetches}, options_);
    plan = entry.compiler->advance(compiling_turn);
  } catch (...) {
    error = std::current_exception();
  }
  if (plan || (error && entry.compiler && !entry.compiler->can_retry())) entry.compiler.reset();
  lock.lock();
  const bool is_finished = plan.has_value();
  entry.plan = std::move(plan);
  entry.is_compiling = false;
  // Any of the parked runs may take the next turn, so it does not matter if this one is cancelled.
  RunQueue parked = std::exchange(entry.parked, {});
  lock.unlock();
  const auto priority =
      is_finished || error ? Scheduler::Priority::parallel : Scheduler::Priority::last;
  while (Runnable* run = parked.pop()) owner_.scheduler().submit(*run, priority);
  if (error) std::rethrow_exception(error);
  lock.lock();
  if (is_finished) evict(lock);
  return is_finished;
}

std::unique_ptr<Frame> PlanCache::take_frame(Entry& entry, std::size_t shapes) {
  std::vector<IdleFrame>& idle = entry.idle_frames;
  auto chosen = std::ranges::find(std::views::reverse(idle), shapes, &IdleFrame::shapes).base();
  if (chosen != idle.begin()) {
    --chosen;
  } else if (idle.empty() || (idle.size() < most_kept_shapes &&
                              std::ranges::count(entry.unbound_shapes, shapes) > 0)) {
    return nullptr;
  } else {
    std::ranges::rotate(entry.unbound_shapes, entry.unbound_shapes.end() - 1);
    entry.unbound_shapes[0] = chosen->shapes;
  }
  std::unique_ptr<Frame> frame = std::move(chosen->frame);
  idle.erase(chosen);
  return frame;
}

bool PlanCache::acquire(const PlanRequest& request, std::span<const Tensor> feeds, Runnable& run,
                        Lease& lease) {
  lease.shapes = hash_of_shapes(feeds);
  Lock lock(mutex_);
  if (!lease.entry) lease.entry = find(request);
  if (!lease.entry) lease.entry = add(request, lock);
  Entry& entry = *lease.entry;
  entry.last_use = ++uses_;
  if (entry.is_compiling) {
    entry.parked.push(run);
    return false;
  }
  if (!entry.plan && !compile_for_a_turn(entry, lock)) {
    lock.unlock();
    owner_.scheduler().submit(run, Scheduler::Priority::last);
    return false;
  }
  lease.frame = take_frame(entry, lease.shapes);
  if (!idle_memory_.empty()) {
    lease.memory = std::move(idle_memory_.back());
    idle_memory_.pop_back();
  }
  lock.unlock();
  if (!lease.memory) lease.memory = new_memory();
  if (!entry.plan->variables.empty() || !entry.plan->updates.empty())
    lease.memory->keep_only_for({&entry, lease.shapes});
  if (!lease.frame) lease.frame = std::make_unique<Frame>(*entry.plan, owner_, semaphore_, device_);
  return true;
}

std::unique_ptr<WorkingMemory> PlanCache::new_memory() const {
  return std::make_unique<WorkingMemory>(options_.ledger);
}

void PlanCache::release(Lease lease) {
  const std::lock_guard lock(mutex_);
  if (lease.frame) lease.entry->idle_frames.push_back({lease.shapes, std::move(lease.frame)});
  if (lease.memory) idle_memory_.push_back(std::move(lease.memory));
}

void PlanCache::trim() {
  // What is taken out is freed outside the lock.
  std::vector<Lease> taken;
  Lock lock(mutex_);
  std::vector<std::unique_ptr<WorkingMemory>> memory = std::exchange(idle_memory_, {});
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    for (IdleFrame& idle : std::exchange((*entry)->idle_frames, {}))
      taken.push_back({*entry, nullptr, std::move(idle.frame)});
    if (is_given_up(*entry) && !(*entry)->has_only_copy()) {
      taken.push_back({*entry});
      entry = entries_.erase(entry);
    } else {
      ++entry;
    }
  }
  lock.unlock();
  taken.clear();
  folds_.drop_unused();
}

std::vector<PlanInfo> PlanCache::infos() {
  Lock lock(mutex_);
  std::vector<std::shared_ptr<Entry>> kept = entries_;
  std::erase_if(kept, [](const std::shared_ptr<Entry>& entry) { return !entry->plan; });
  lock.unlock();
  std::vector<PlanInfo> plans;
  plans.reserve(kept.size());
  for (const std::shared_ptr<Entry>& entry : kept) plans.push_back({entry->plan->placed_ops()});
  return plans;
}

std::uint64_t PlanCache::uses() {
  const std::lock_guard lock(mutex_);
  return uses_;
}

void PlanCache::clear() {
  Lock lock(mutex_);
  std::vector<std::shared_ptr<Entry>> entries = std::exchange(entries_, {});
  std::vector<std::unique_ptr<WorkingMemory>> memory = std::exchange(idle_memory_, {});
  lock.unlock();
  entries.clear();
  memory.clear();
  folds_.drop_unused();
}

}  // namespace troupe::detail
