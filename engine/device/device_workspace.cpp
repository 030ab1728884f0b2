#include "engine/device/device_workspace.hpp"

#include <cstring>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

using device::Stream;

DeviceWorkspace::DeviceWorkspace(const Plan& whole, const DevicePlan& plan,
                                 std::span<void* const> host)
    : whole_(whole),
      plan_(plan),
      host_(host),
      ledger_(plan_.ledger->shared_from_this()),
      backend_(*ledger_->backend()),
      addresses_(plan_.offsets.size()),
      held_(plan_.offsets.size()) {}

void DeviceWorkspace::hold(int slot, Tensor contents) {
  if (contents && mutable_data(contents) != addresses_[slot]) {
    addresses_[slot] = mutable_data(contents);
    ++moves_;
  }
  held_[slot] = std::move(contents);
}

void* DeviceWorkspace::in_arena(Index offset) const {
  return advance(mutable_data(arena_), offset);
}

// Every allocation that can fail comes before any member is set, so that a failure leaves no memory
// held.
void DeviceWorkspace::set_up(PinnedPool& pinned) {
  std::vector<Segment> segments(plan_.segments.size());
  Index library_bytes = 0;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    for (const DevicePlan::Op& op : plan_.segments[i].ops) {
      try {
        for (const Lowering::Launch& launch : op.launches) {
          std::unique_ptr<device::LibraryCall> call = backend_.prepare(launch.kernel);
          if (call) library_bytes = std::max(library_bytes, call->workspace_bytes);
          segments[i].launches.push_back({&op, &launch, std::move(call)});
        }
      } catch (...) {
        throw op.origin->blame(std::current_exception());
      }
    }
  }
  Tensor arena = allocate_tensor({u8, {plan_.arena_bytes + library_bytes}}, ledger_.get(),
                                 {"intermediate results"});
  const Index pinned_bytes = plan_.segments.back().end;
  PinnedPool::Block block =
      pinned_bytes > 0 ? pinned.take(pinned_bytes, whole_.options.ledger) : nullptr;
  ConstantCache* const cache = plan_.constant_cache;
  if (!plan_.constants.empty()) cache->drop_unused();
  Constants constants;
  Transfer upload;
  for (const auto& [slot, value, origin] : plan_.constants) {
    auto& copy = constants.emplace_back(cache->find(value));
    if (!copy)
      copy = std::make_shared<ConstantCache::Copy>(
          ConstantCache::Copy{value, upload.add(value, *ledger_, origin)});
    addresses_[slot] = mutable_data(copy->device);
  }
  constant_upload_ = std::move(upload);
  constant_upload_.issue(backend_, pinned);

  for (const auto& copy : constants) cache->add(copy);
  constants_ = std::move(constants);
  segments_ = std::move(segments);
  arena_ = std::move(arena);
  pinned_ = std::move(block);
  for (std::size_t slot = 0; slot < addresses_.size(); ++slot) {
    if (plan_.offsets[slot] >= 0) addresses_[slot] = in_arena(plan_.offsets[slot]);
  }
}

void DeviceWorkspace::copy_uploads(const DevicePlan::Segment& segment) const {
  if (!segment.is_awaited) return;
  for (const auto [slot, bytes] : segment.uploads) {
    if (bytes > 0) std::memcpy(pinned_.get() + plan_.offsets[slot], host_[slot], bytes);
  }
  std::memset(pinned_.get() + segment.refusal, 0, sizeof(device::Refusal));
}

bool DeviceWorkspace::is_due_for_recording(const Segment& segment) const {
  return plan_.may_replay && segment.has_run && !segment.recording && segment.launches.size() > 1 &&
         segment.steady_runs >= segment.warm_up_runs;
}

DeviceWorkspace::Demand DeviceWorkspace::stage(int index) {
  constexpr Index copies_and_waits = 6;
  constexpr int most_warm_up_runs = 1024;
  const DevicePlan::Segment& planned = plan_.segments[index];
  if (!planned.is_awaited) return {false, planned.launches};
  if (!arena_) return {true, copies_and_waits + planned.launches};
  copy_uploads(planned);
  Segment& segment = segments_[index];
  segment.steady_runs = std::min(segment.steady_runs + 1, most_warm_up_runs);
  if (std::exchange(segment.moves, moves_) != moves_) {
    if (segment.recording)
      segment.warm_up_runs = std::min(2 * segment.warm_up_runs, most_warm_up_runs);
    segment.recording.reset();
    segment.steady_runs = 0;
  }
  return {!segment.has_run || is_due_for_recording(segment),
          copies_and_waits + (segment.recording ? 1 : std::ssize(segment.launches))};
}

void DeviceWorkspace::launch_all(const Segment& segment, Index refusal) const {
  Index tag = 0;
  for (const auto& [op, launch, call] : segment.launches) {
    const auto span = [this](const Buffer& buffer) {
      return device::Span{addresses_[buffer.slot], buffer.bytes};
    };
    device::Arguments arguments = launch->bind([&](Index i) { return span(op->reads[i]); },
                                               span(op->result), addresses_[op->scratch.slot]);
    arguments.tag = ++tag;
    if (may_refuse(launch->kernel))
      arguments.refusal = static_cast<device::Refusal*>(in_arena(refusal));
    try {
      backend_.launch(launch->kernel, arguments, call.get(), in_arena(plan_.arena_bytes));
    } catch (...) {
      throw op->origin->blame(std::current_exception());
    }
  }
}

void DeviceWorkspace::issue(int index, PinnedPool& pinned) {
  const DevicePlan::Segment& planned = plan_.segments[index];
  if (!arena_) {
    set_up(pinned);
    copy_uploads(planned);
    segments_[index].moves = moves_;
  }
  for (const int slot : plan_.resident) addresses_[slot] = host_[slot];
  Segment& segment = segments_[index];
  if (!planned.is_awaited) return launch_all(segment, planned.refusal);
  if (is_due_for_recording(segment)) {
    segment.recording = backend_.record([&] { launch_all(segment, planned.refusal); });
    if (!segment.recording) segment.warm_up_runs *= 2;
    segment.steady_runs = 0;
  }

  if (upload_must_wait_) backend_.order(Stream::compute, Stream::upload);
  upload_must_wait_ = false;
  backend_.upload(in_arena(planned.begin), pinned_.get() + planned.begin,
                  planned.refusal + Index{sizeof(device::Refusal)} - planned.begin);
  backend_.order(Stream::upload, Stream::compute);
  segment.recording ? backend_.replay(*segment.recording) : launch_all(segment, planned.refusal);
  backend_.order(Stream::compute, Stream::download);
  backend_.download(pinned_.get() + planned.refusal, in_arena(planned.refusal),
                    planned.end - planned.refusal);
  segment.has_run = true;
}

void DeviceWorkspace::unstage(int index) {
  const DevicePlan::Segment& planned = plan_.segments[index];
  if (!planned.is_awaited) return;
  constant_upload_.finish();
  device::Refusal refusal;
  std::memcpy(&refusal, pinned_.get() + planned.refusal, sizeof refusal);
  if (refusal.tag != 0) {
    const Launch& culprit = segments_[index].launches.at(refusal.tag - 1);
    try {
      culprit.launch->refuse(refusal.value);
    } catch (...) {
      throw culprit.op->origin->blame(std::current_exception());
    }
  }
  for (const auto [slot, bytes] : planned.downloads)
    std::memcpy(host_[slot], pinned_.get() + plan_.offsets[slot], bytes);
}

DeviceWorkspace::Demand DeviceWorkspace::note_commit() {
  upload_must_wait_ = plan_.commit_reads_uploads;
  Index launches = 0;
  for (const UpdateStep& update : whole_.updates) launches += std::ssize(update.origin->inputs);
  return {!std::exchange(has_committed_, true), launches};
}

}  // namespace troupe::detail
