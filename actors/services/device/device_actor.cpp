#include "actors/services/device/device_actor.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"

namespace troupe::detail {
namespace {

// A launch blocks when the driver's queue is full, which happens at about a thousand commands.
constexpr Index most_queued_commands = 512;
// Work with more commands is issued on the separate thread, because it would occupy the actor for
// too long.
constexpr Index most_quick_commands = 256;
// Each callback wakes two threads. So work that nobody awaits gets only one callback for this many
// commands.
constexpr Index most_unwatched_commands = 128;

void answer(DeviceActor::Submit work, const std::exception_ptr& error) {
  work.issue = nullptr;  // This frees the work's memory before the caller hears the answer.
  work.reply.answer(error, {});
}

}  // namespace

DeviceActor::DeviceActor(Place place, Device device, std::shared_ptr<device::Backend> backend)
    : Service(std::move(place), "device", Role::link),
      ledger_(std::make_shared<Ledger>(device, backend)),
      pinned_(std::make_shared<PinnedPool>(std::move(backend))) {
  ledger_->set_guard(host()->memory->guard());
}

void DeviceActor::watch_allocations() {
  ledger_->on_device_error = [weak = std::weak_ptr(shared(*this))] {
    if (const auto self = weak.lock()) self->check();
  };
}

void DeviceActor::add_details(ActorSnapshot& snapshot) const {
  if (watched_commands_ > 0) snapshot.waiting_for.emplace_back("the GPU");
}

void DeviceActor::transfer(Transfer copies, Reply<void> reply) {
  if (copies.is_empty()) return reply.succeed();
  const auto shared_copies = std::make_shared<Transfer>(std::move(copies));
  const bool is_quick = shared_copies->reserve(*pinned_);
  auto finish = [shared_copies, reply = std::move(reply)](std::exception_ptr error, auto) mutable {
    if (!error) shared_copies->finish();
    *shared_copies = {};
    reply.answer(std::move(error), {});
  };
  send(*this, Submit{.issue = [this, shared_copies] { shared_copies->issue(backend(), *pinned_); },
                     .demand = {!is_quick, shared_copies->copies()},
                     .reply = make_reply<void>(std::move(finish))});
}

void DeviceActor::check() {
  const auto fence = [this] { backend().order(device::Stream::compute, device::Stream::download); };
  send(*this, Submit{fence, {false, 1}});
}

DeviceActor::Submit DeviceActor::make_trim_request(Index kept_bytes) {
  const auto give_back = [this, kept_bytes] {
    pinned_->trim(kept_bytes);
    if (kept_bytes == 0) backend().trim();
  };
  // Both trims wait for the device. Claiming the whole of its queue holds this work back until
  // nothing is in flight.
  return {give_back, {true, most_queued_commands}, Submit::Kind::ordered};
}

void DeviceActor::trim() {
  check();  // This makes all earlier work watched, so that the trim waits for it.
  send(*this, make_trim_request(0));
}

bool DeviceActor::may_block(const DevicePlan::Segment& segment) {
  const std::lock_guard lock(kinds_mutex_);
  bool blocks = false;
  for (const DevicePlan::Op& op : segment.ops) {
    for (const auto& [kernel, in, out] : op.launches) {
      blocks |= device::is_for_libraries(kernel) ||
                launched_kinds_.emplace(kernel.work.index(), kernel.dtype).second;
    }
  }
  return blocks;
}

void DeviceActor::run_on_thread(ActionPtr action) {
  if (scheduler().is_stepped()) return execute(std::move(action));
  try {
    thread_.run(action);
  } catch (...) {  // The thread could not start. Blocking here is better than losing the work.
    action->run();
  }
}

void DeviceActor::on(Submit& message) {
  if (phase_ != Phase::running) return answer(std::move(message), cancelled_error());
  queue_.push_back(std::move(message));
  advance();
}

void DeviceActor::advance() {
  while (!issuing_ && !queue_.empty()) {
    const Submit& next = queue_.front();
    const bool is_dropped = fault_ || (next.control != nullptr && next.control->is_stopped());
    const bool is_slow = next.demand.may_block || next.demand.commands > most_quick_commands;
    if (!is_dropped && !in_flight_.empty() &&
        watched_commands_ + unwatched_commands_ + next.demand.commands > most_queued_commands) {
      return;
    }
    Submit work = std::move(queue_.front());
    queue_.pop_front();
    if (is_dropped) {
      answer(std::move(work), fault_ ? fault_ : cancelled_error());
    } else if (is_slow) {
      issuing_ = std::move(work);
      run_on_thread(make_action(
          [self = shared(*this)] { send(*self, Issued{self->issue(*self->issuing_)}); }));
    } else {
      std::exception_ptr error = issue(work);
      after_issue(std::move(work), std::move(error));
    }
  }
  if (phase_ != Phase::draining || issuing_) return;
  if (unwatched_commands_ > 0) watch({.kind = Submit::Kind::ordered}, nullptr);
  if (in_flight_.empty()) close();
}

std::exception_ptr DeviceActor::issue(const Submit& work) const noexcept {
  try {
    work.issue();
    return nullptr;
  } catch (const Error&) {
    return std::current_exception();
  } catch (...) {
    return std::make_exception_ptr(
        Error::blame(fmt::format("device \"{}\"", path()), std::current_exception()));
  }
}

void DeviceActor::on(Issued& message) {
  after_issue(*std::exchange(issuing_, std::nullopt), message.error);
  advance();
}

void DeviceActor::after_issue(Submit work, std::exception_ptr error) {
  unwatched_commands_ += work.demand.commands;
  if (error && work.kind == Submit::Kind::commit) note_fault(as_error(error).message());
  if (error || work.kind == Submit::Kind::awaited) return watch(std::move(work), std::move(error));
  if (unwatched_commands_ >= most_unwatched_commands) watch({.kind = work.kind}, nullptr);
  answer(std::move(work), nullptr);
}

// Work that failed to issue is watched too, because part of it may already be in the streams and
// using its memory.
void DeviceActor::watch(Submit work, std::exception_ptr error) {
  using device::Stream;
  try {
    if (error) backend().order(Stream::upload, Stream::compute);
    if (error || work.kind != Submit::Kind::awaited)
      backend().order(Stream::compute, Stream::download);
  } catch (...) {
    note_fault(as_error(std::current_exception()).message());
  }
  const Index commands = std::max<Index>(1, std::exchange(unwatched_commands_, 0));
  watched_commands_ += commands;
  in_flight_.push_back({std::move(work), std::move(error), commands});
  backend().notify([this](const char* fault) {
    const std::lock_guard lock(notice_mutex_);
    send(*this, Done{fault != nullptr ? std::optional<std::string>(fault) : std::nullopt});
  });
}

void DeviceActor::on(Done& message) {
  InFlight oldest = std::move(in_flight_.front());
  in_flight_.pop_front();
  watched_commands_ -= oldest.commands;
  if (message.fault) note_fault(*message.fault);
  answer(std::move(oldest.work), fault_ ? fault_ : oldest.error);
  if (phase_ == Phase::running && in_flight_.empty() && queue_.empty() && !issuing_ &&
      pinned_->has_excess())
    queue_.push_back(make_trim_request(PinnedPool::most_idle_bytes));
  advance();
}

void DeviceActor::note_fault(const std::string& reason) {
  if (fault_) return;
  const Error failure =
      make_error(Errc::unavailable, "it has failed, and what it held is lost: {}", reason);
  fault_ = std::make_exception_ptr(
      Error::blame(fmt::format("device \"{}\"", path()), std::make_exception_ptr(failure)));
  place().parent()->ensure_reported(fault_, fault_, false);
  place().parent()->announce(TreeEvent::Kind::device_failed, path(), fault_);
}

void DeviceActor::on(Stop& message) {
  if (phase_ == Phase::closed) return message.reply.succeed();
  stops_.push_back(std::move(message.reply));
  if (phase_ == Phase::running) phase_ = Phase::draining;
  advance();
}

void DeviceActor::close() {
  phase_ = Phase::closing;
  run_on_thread(make_action([self = shared(*this)] {
    // Wait until the driver's last callback has finished using this actor.
    std::unique_lock(self->notice_mutex_).unlock();
    self->pinned_->trim();
    self->backend().trim();
    send(*self, Closed{});
  }));
}

void DeviceActor::on(Closed& /*message*/) {
  phase_ = Phase::closed;
  thread_.retire();
  for (Reply<void>& reply : std::exchange(stops_, {})) reply.succeed();
}

}  // namespace troupe::detail
