#include <troupe/memory_scope.hpp>

#include <malloc.h>

#include "actors/services/arrays/scope_graph.hpp"
#include "actors/services/arrays/scope_ledger.hpp"
#include "actors/services/device/gpus.hpp"

namespace troupe {
namespace detail {

std::shared_ptr<Ledger> ledger_of(const std::optional<MemoryScope>& scope, Host& host,
                                  Device device) {
  if (scope) {
    const ScopeGraph& graph = ScopeGraph::of(*scope);
    if (graph.engine()->host().get() != &host)
      fail(Errc::invalid_argument, "the memory scope \"{}\" is of another runtime", scope->path());
    if (scope->device() == device) return graph.ledger();
  }
  return device.is_cpu() ? host.memory : host.component<Gpus>().open(device)->ledger();
}

}  // namespace detail

using namespace detail;

namespace {

/// In a forked child, the ledger's lock may be held by a thread that stayed with the parent.
const Ledger& own_ledger(const ScopeGraph& graph) {
  graph.engine()->process().require_own();
  return *graph.ledger();
}

}  // namespace

MemoryScope MemoryScope::nest(const MemoryScopeOptions& options) const {
  return MemoryScope(lease(graph_->nest(options),
                           [outer = *this](ScopeGraph& closed) { closed.release_all_except({}); }));
}

Device MemoryScope::device() const noexcept { return graph_->ledger()->device(); }
const std::string& MemoryScope::path() const noexcept { return graph_->ledger()->path(); }

Array MemoryScope::array(Tensor contents, std::source_location where) const {
  return graph_->as_graph().constant(std::move(contents), where);
}

Array MemoryScope::enter(const Arg& array) const { return graph_->as_graph().enter(array); }

std::vector<LiveTensor> MemoryScope::tensors() const { return own_ledger(*graph_).tensors(); }
std::int64_t MemoryScope::live_bytes() const { return own_ledger(*graph_).live_bytes(); }
std::int64_t MemoryScope::peak_bytes() const { return own_ledger(*graph_).peak_bytes(); }

void MemoryScope::release_all_except(const std::vector<Array>& kept) const {
  std::vector<const Node*> nodes;
  for (const Array& array : kept) {
    if (array) nodes.push_back(&node_of(array));
  }
  graph_->release_all_except(std::move(nodes));
}

std::shared_ptr<Endpoint> MemoryScope::endpoint() const { return graph_->engine(); }
void MemoryScope::start_settle(Reply<void>& reply) const { graph_->engine()->settle(reply); }

void MemoryScope::settle() const {
  block<void>(*endpoint(), "settle", [&](auto& reply) { start_settle(reply); });
}

void MemoryScope::trim() const {
  own_ledger(*graph_).trim();
  if (const auto& device = graph_->engine()->device()) device->trim();
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

}  // namespace troupe
