#include <troupe/testkit/faults.hpp>

#include "actors/testkit/stage_host.hpp"

namespace troupe::testkit {
namespace {

using FaultKind = detail::FaultRule::Kind;

std::shared_ptr<detail::FaultRule> add_fault(detail::StageHost& host, detail::FaultRule rule) {
  if (rule.kind >= FaultKind::short_write) host.simulated_files();  // Throws if there are none.
  const auto lock = host.state().lock();
  return host.state().faults.add(std::move(rule));
}

}  // namespace

std::int64_t Fault::hits() const noexcept { return rule_->hits; }
void Fault::lift() const noexcept { rule_->is_lifted = true; }

Fault Faults::crash(std::string workers, When when) const {
  return Fault(add_fault(host_, {FaultKind::crash, std::move(workers), when}));
}

Fault Faults::delay(std::string actors, std::chrono::nanoseconds duration, When when) const {
  return Fault(add_fault(host_, {FaultKind::delay, std::move(actors), when, duration}));
}

Fault Faults::stall(std::string actors, When when) const {
  return Fault(add_fault(host_, {FaultKind::stall, std::move(actors), when}));
}

Fault Faults::fail_op(std::string ops, When when) const {
  return Fault(add_fault(host_, {FaultKind::fail_op, std::move(ops), when}));
}

Fault Faults::fail_allocation(std::string scopes, When when) const {
  return Fault(add_fault(host_, {FaultKind::fail_allocation, std::move(scopes), when}));
}

Fault Faults::fail_gpu(std::string devices, When when) const {
  return Fault(add_fault(host_, {FaultKind::fail_gpu, std::move(devices), when}));
}

Fault Faults::short_write(When when) const {
  return Fault(add_fault(host_, {FaultKind::short_write, {}, when}));
}
Fault Faults::fill_disk(When when) const {
  return Fault(add_fault(host_, {FaultKind::fill_disk, {}, when}));
}

Fault Faults::cut_power(When when, Loss loss) const {
  return Fault(add_fault(host_, {FaultKind::cut_power, {}, when, {}, loss}));
}

}  // namespace troupe::testkit
