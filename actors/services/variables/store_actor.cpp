#include "actors/services/variables/store_actor.hpp"

#include "actors/services/arrays/scope_ledger.hpp"
#include "actors/services/device/gpus.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

StoreActor::StoreActor(Place place, const VariableStoreOptions& options)
    : Service(std::move(place), "variables", Role::server),
      max_staleness_(options.max_staleness),
      table_(make_ledger(ledger_of(options.memory, *host(), Device::cpu()))),
      gpu_scope_(options.memory && !options.memory->device().is_cpu()
                     ? ledger_of(options.memory, *host(), options.memory->device())
                     : nullptr) {
  if (options.max_staleness.value_or(0) < 0)
    fail(Errc::invalid_argument, "max_staleness cannot be negative");
}

void StoreActor::add_details(ActorSnapshot& snapshot) const {
  snapshot.bytes = table_.ledger()->live_bytes();
  const std::lock_guard lock(ledgers_mutex_);
  for (const auto& [index, ledger] : gpu_ledgers_)
    snapshot.bytes += ledger ? ledger->live_bytes() : 0;
}

Ledger& StoreActor::ledger_on(const DeviceActor& device) {
  const std::lock_guard lock(ledgers_mutex_);
  const Device place = device.ledger()->device();
  std::shared_ptr<Ledger>& ledger = gpu_ledgers_[place.index()];
  if (!ledger)
    ledger =
        make_ledger(gpu_scope_ && gpu_scope_->device() == place ? gpu_scope_ : device.ledger());
  return *ledger;
}

// One call makes only the copies that have the same GPU and direction as the first. The retry asks
// for the rest. A variable therefore moves from one GPU to another in two rounds, through the host.
template <class Message>
void StoreActor::copy_then_retry(Message& message) {
  using CopyRequest = VariableTable::CopyRequest;
  const auto route = [](const CopyRequest& request) {
    const bool is_upload = static_cast<bool>(request.contents->host);
    return std::pair(is_upload, is_upload ? request.device : device_of(request.contents->device));
  };
  const std::vector<CopyRequest> requests = table_.take_copy_requests();
  const auto [is_upload, place] = route(requests.front());
  const std::shared_ptr<DeviceActor> device = host()->component<Gpus>().open(place);
  Transfer transfer;
  std::vector<std::pair<Tensor*, Tensor>> copies;
  for (const CopyRequest& request : requests) {
    if (route(request) != route(requests.front())) continue;
    auto& [on_host, on_device] = *request.contents;
    if (is_upload) {
      copies.emplace_back(&on_device, transfer.add(on_host, ledger_on(*device), request.origin));
    } else {
      copies.emplace_back(&on_host, transfer.add(on_device, *table_.ledger(), request.origin));
    }
  }
  auto moved = [self = shared(*this), copies = std::move(copies), message = std::move(message)](
                   const std::exception_ptr& error, auto) mutable {
    auto resume = [&store = *self, error, copies = std::move(copies),
                   message = std::move(message)]() mutable {
      for (auto& [side, copy] : std::exchange(copies, {})) {
        if (!error) *side = std::move(copy);
      }
      error ? message.reply.fail(error) : deliver(store, message);
    };
    send(*self, Moved{make_action(std::move(resume))});
  };
  Reply<void> reply = make_reply<void>(std::move(moved));
  is_busy_ = true;
  device->transfer(std::move(transfer), std::move(reply));
}

void StoreActor::on(Moved& message) {
  is_busy_ = false;
  message.resume->run();
  handle_waiting();
}

void StoreActor::handle(Read& message) {
  std::vector<Tensor> values;
  values.reserve(message.variables.size());
  bool has_all = true;
  for (const Variable& variable : message.variables) {
    VariableTable::Contents& contents = table_.at(node_of(variable));
    has_all &= table_.has(contents, Device::cpu(), node_of(variable));
    values.push_back(contents.host);
  }
  if (!has_all) return copy_then_retry(message);
  message.reply.succeed(std::move(values));
}

void StoreActor::handle(Write& message) {
  std::vector<const Node*> nodes;
  nodes.reserve(message.variables.size());
  for (const Variable& variable : message.variables) nodes.push_back(&node_of(variable));
  table_.assign(nodes, std::move(message.values));
  message.reply.succeed();
}

void StoreActor::handle(BeginRun& message) {
  if (!message.access->read(table_)) return copy_then_retry(message);
  message.reply.succeed();
}

void StoreActor::handle(BeginCommit& message) {
  const std::int64_t staleness =
      message.read_variables ? table_.version() - message.access->version() : 0;
  if (staleness > max_staleness_.value_or(staleness)) {
    message.reply.fail(make_error(
        Errc::stale, "the variables changed {} times during the run, and the limit is {}",
        staleness, *max_staleness_));
    return;
  }
  if (!message.access->begin_commit(table_)) return copy_then_retry(message);
  is_busy_ = true;
  message.reply.succeed();
}

void StoreActor::on(FinishCommit& message) {
  if (!message.is_abandoned) message.access->finish_commit(table_);
  is_busy_ = false;
  message.reply.succeed();
  handle_waiting();
}

void StoreActor::handle_waiting() {
  while (!is_busy_ && !waiting_.empty()) {
    const ActionPtr next = std::move(waiting_.front());
    waiting_.pop_front();
    next->run();
  }
}

void StoreActor::handle(Stop& message) {
  stopped_ = true;
  table_.clear();
  gpu_scope_.reset();
  std::unique_lock lock(ledgers_mutex_);
  gpu_ledgers_.clear();
  lock.unlock();
  message.reply.succeed();
}

}  // namespace troupe::detail
