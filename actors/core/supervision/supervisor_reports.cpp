// The parts of `SupervisorActor` that report events and failures.
#include "actors/core/supervision/supervisor_actor.hpp"

namespace troupe::detail {
namespace {

/// Calls `tell(event)`. With no memory for the event, the error goes to standard error.
template <class Tell>
void with_event(TreeEvent::Kind kind, const std::string& about, const std::exception_ptr& error,
                Tell tell) noexcept {
  try {
    tell(TreeEvent{kind, about, error});
  } catch (const std::bad_alloc&) {
    if (error) write_unheard(error);
  }
}

}  // namespace

void SupervisorActor::report(TreeEvent event) {
  try {
    if (options_.on_event) options_.on_event(event);
  } catch (...) {  // The tree must go on, whatever its observer does.
    write_unheard(std::current_exception(), "on_event threw: ");
  }
  if (place().parent() != nullptr) send(*place().parent(), Report{std::move(event)});
}

void SupervisorActor::report(TreeEvent::Kind kind, const std::string& about,
                             const std::exception_ptr& error) noexcept {
  with_event(kind, about, error, [&](TreeEvent event) { report(std::move(event)); });
}

void SupervisorActor::announce(TreeEvent::Kind kind, const std::string& about,
                               const std::exception_ptr& error) noexcept {
  with_event(kind, about, error, [&](TreeEvent event) { send(*this, Report{std::move(event)}); });
}

void SupervisorActor::ensure_reported(const std::exception_ptr& error,
                                      const std::exception_ptr& origin, bool fails_joins) noexcept {
  // An event handler gets this failure. Marking it as heard matters if a supervisor above, which
  // has no handler, has recorded the same failure for printing.
  if (is_observed_) return note_heard(origin);
  try {
    UnheardFailures::JoinsAbove joins;
    for (SupervisorActor* above = this; fails_joins && above != nullptr;
         above = above->counting_parent())
      joins.emplace_back(
          std::shared_ptr<const UnheardFailures::Joins>(shared(*above), &above->waiting_joins_));
    host()->unheard->add(error, origin ? origin : error, std::move(joins));
  } catch (const std::bad_alloc&) {
    write_unheard(error);
  }
}

}  // namespace troupe::detail
