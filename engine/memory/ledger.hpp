#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include <troupe/device.hpp>

#include <troupe/detail/process.hpp>

namespace troupe::kernels::device {
class Backend;
}

namespace troupe::detail {

class Ledger;

/// A list hook that does not assert, when it is destroyed, that it has left its list. A forked
/// child cannot take the lock that guards the list, so it destroys objects that are still in it.
using UncheckedHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

/// What a tensor was made for.
struct Origin {
  std::string what;
  std::source_location where{};

  /// As `exp (agent.cpp:42)`.
  std::string text() const;
};

/// One tensor's entry in a ledger, for as long as its memory is held.
class Charge : public UncheckedHook {
 public:
  /// Throws `Errc::out_of_memory` if the tensor would exceed the limit of `ledger` or of an
  /// ancestor.
  Charge(std::shared_ptr<Ledger> ledger, const TensorType& type, Origin origin);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

  Ledger& ledger() const { return *ledger_; }
  /// Gives the tensor, whose type is `own`, another type and origin. Its size stays as charged.
  void relabel(TensorType& own, const TensorType& type, Origin origin);

 private:
  friend Ledger;
  std::shared_ptr<Ledger> ledger_;
  const TensorType& type_;
  std::int64_t bytes_;
  Origin origin_;
};

/// The memory accounting behind `MemoryScope`: it lists the tensors that are charged to it, and
/// limits their total size. Ledgers form a tree for each device, and a ledger's totals include its
/// descendants. A ledger lives as long as any of its tensors, and may be used from any thread.
class Ledger : public std::enable_shared_from_this<Ledger>, public UncheckedHook {
 public:
  /// The root ledger of a device. `backend` allocates a GPU's memory, and is null for the CPU.
  explicit Ledger(Device device, std::shared_ptr<kernels::device::Backend> backend = nullptr);
  Ledger(std::shared_ptr<Ledger> parent, std::string path, std::optional<std::int64_t> limit = {});
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger();

  const std::string& path() const { return path_; }
  Device device() const { return root_.device_; }
  kernels::device::Backend* backend() const { return root_.backend_.get(); }
  const Ledger& root() const { return root_; }
  /// Whether it or an ancestor has a limit.
  bool is_limited() const { return limit_ || (parent_ && parent_->is_limited()); }
  std::int64_t live_bytes() const;
  std::int64_t peak_bytes() const;
  /// The live bytes of this ledger alone, without its descendants.
  std::int64_t own_bytes() const;
  std::vector<LiveTensor> tensors() const;
  /// A sentence that names what holds the most memory, to append to an out-of-memory error. It is
  /// empty if nothing is held.
  std::string holders() const;

  /// A root's guard is called for each allocation in its tree, with the path of the ledger that is
  /// charged, and may refuse the allocation by throwing. Set it before the first allocation.
  using Guard = std::function<void(const std::string& path, const TensorType& type)>;
  const Guard& guard() const { return guard_; }
  void set_guard(Guard guard) { guard_ = std::move(guard); }

  /// Called when a GPU's back end throws during an allocation. Set it on the GPU's root ledger,
  /// before the first allocation.
  std::function<void()> on_device_error;

  /// Sets the function with which `trim` frees the memory that the ledger's owner keeps only for
  /// reuse.
  void on_trim(std::function<void()> drop_cache);
  /// Calls the `on_trim` functions of this ledger and of its descendants.
  void trim() const;

 private:
  friend Charge;
  // The caller of these two must hold the lock.
  const Ledger* outermost_without_room_for(std::int64_t bytes) const;
  template <class Visit>
  void visit_all(Visit visit) const;

  std::shared_ptr<Ledger> parent_;
  std::string path_;
  std::optional<std::int64_t> limit_;
  Process process_;
  // These three are set only in a root.
  Device device_;
  std::shared_ptr<kernels::device::Backend> backend_;
  Guard guard_;

  const Ledger& root_;
  std::mutex root_mutex_;
  std::mutex& mutex_;  // The root's mutex, which guards the whole tree.
  boost::intrusive::list<Ledger> children_;
  boost::intrusive::list<Charge> charges_;
  std::function<void()> drop_cache_;
  std::int64_t own_ = 0;
  std::int64_t live_ = 0;
  std::int64_t peak_ = 0;
};

}  // namespace troupe::detail
