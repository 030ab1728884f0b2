#include "engine/memory/ledger.hpp"

#include <algorithm>
#include <map>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::string Origin::text() const { return with_line(what, where); }

Charge::Charge(std::shared_ptr<Ledger> ledger, const TensorType& type, Origin origin)
    : ledger_(std::move(ledger)), type_(type), bytes_(type.bytes()), origin_(std::move(origin)) {
  ledger_->process_.require_own();
  if (const Ledger::Guard& guard = ledger_->root_.guard_) guard(ledger_->path_, type);
  const std::int64_t bytes = bytes_;
  std::unique_lock lock(ledger_->mutex_);
  if (const Ledger* full = ledger_->outermost_without_room_for(bytes)) {
    lock.unlock();
    full->trim();  // Frees caches, which must never be the reason for a refusal.
    lock.lock();
  }
  if (const Ledger* full = ledger_->outermost_without_room_for(bytes)) {
    const std::int64_t held = full->live_;
    lock.unlock();
    fail(Errc::out_of_memory,
         "{} needs {} bytes, but the memory scope \"{}\" holds {} and is limited to {}{}", type,
         bytes, full->path_, held, *full->limit_, full->holders());
  }
  for (Ledger* above = ledger_.get(); above != nullptr; above = above->parent_.get()) {
    above->live_ += bytes;
    above->peak_ = std::max(above->peak_, above->live_);
  }
  ledger_->own_ += bytes;
  ledger_->charges_.push_back(*this);
}

Charge::~Charge() {
  if (ledger_->process_.is_inherited()) {
    abandon(std::move(ledger_));
    return;
  }
  const std::lock_guard lock(ledger_->mutex_);
  for (Ledger* above = ledger_.get(); above != nullptr; above = above->parent_.get()) {
    above->live_ -= bytes_;
  }
  ledger_->own_ -= bytes_;
  ledger_->charges_.erase(ledger_->charges_.iterator_to(*this));
}

void Charge::relabel(TensorType& own, const TensorType& type, Origin origin) {
  const std::lock_guard lock(ledger_->mutex_);
  own = type;
  origin_ = std::move(origin);
}

Ledger::Ledger(Device device, std::shared_ptr<kernels::device::Backend> backend)
    : path_(to_string(device)),
      device_(device),
      backend_(std::move(backend)),
      root_(*this),
      mutex_(root_mutex_) {}

Ledger::Ledger(std::shared_ptr<Ledger> parent, std::string path, std::optional<std::int64_t> limit)
    : parent_(std::move(parent)),
      path_(std::move(path)),
      limit_(limit),
      root_(parent_->root_),
      mutex_(parent_->mutex_) {
  if (limit.value_or(0) < 0) fail(Errc::invalid_argument, "a memory limit cannot be {}", *limit);
  const std::lock_guard lock(mutex_);
  parent_->children_.push_back(*this);
}

Ledger::~Ledger() {
  if (process_.is_inherited()) {
    abandon(std::move(parent_));
    return;
  }
  const std::lock_guard lock(mutex_);
  if (parent_) parent_->children_.erase(parent_->children_.iterator_to(*this));
}

const Ledger* Ledger::outermost_without_room_for(std::int64_t bytes) const {
  const Ledger* full = nullptr;
  for (const Ledger* above = this; above != nullptr; above = above->parent_.get()) {
    if (above->limit_ && bytes > *above->limit_ - above->live_) full = above;
  }
  return full;
}

std::int64_t Ledger::live_bytes() const {
  const std::lock_guard lock(mutex_);
  return live_;
}

std::int64_t Ledger::peak_bytes() const {
  const std::lock_guard lock(mutex_);
  return peak_;
}

std::int64_t Ledger::own_bytes() const {
  const std::lock_guard lock(mutex_);
  return own_;
}

template <class Visit>
void Ledger::visit_all(Visit visit) const {
  visit(*this);
  for (const Ledger& child : children_) child.visit_all(visit);
}

std::vector<LiveTensor> Ledger::tensors() const {
  std::vector<LiveTensor> all;
  const std::lock_guard lock(mutex_);
  visit_all([&](const Ledger& ledger) {
    for (const Charge& charge : ledger.charges_) {
      all.push_back({charge.type_, charge.bytes_, charge.origin_.text(), ledger.path_});
    }
  });
  return all;
}

std::string Ledger::holders() const {
  constexpr std::size_t most = 4;
  std::map<std::string, std::int64_t> totals;
  for (const LiveTensor& tensor : tensors())
    totals[fmt::format("{} in \"{}\"", tensor.origin, tensor.scope)] += tensor.bytes;
  std::vector<std::pair<std::string, std::int64_t>> ranked(totals.begin(), totals.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  ranked.resize(std::min(most, ranked.size()));
  std::string text;
  for (const auto& [holder, bytes] : ranked)
    text +=
        fmt::format("{}{} bytes for {}", text.empty() ? ". Most is held as " : ", ", bytes, holder);
  return text;
}

void Ledger::on_trim(std::function<void()> drop_cache) {
  const std::lock_guard lock(mutex_);
  drop_cache_ = std::move(drop_cache);
}

void Ledger::trim() const {
  std::vector<std::function<void()>> caches;
  {
    const std::lock_guard lock(mutex_);
    visit_all([&](const Ledger& ledger) {
      if (ledger.drop_cache_) caches.push_back(ledger.drop_cache_);
    });
  }
  for (const auto& drop : caches) drop();
}

}  // namespace troupe::detail
