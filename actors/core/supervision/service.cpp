#include "actors/core/supervision/service.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"

namespace troupe::detail {

std::shared_ptr<Host> host_of(const Parent& parent) { return SupervisorActor::of(parent)->host(); }

Place::Place(const Parent& parent, std::string name)
    : Place(SupervisorActor::of(parent), std::move(name)) {}

Place::Place(std::shared_ptr<SupervisorActor> parent, std::string name, IfTaken if_taken)
    : host_(parent->host()),
      parent_(std::move(parent)),
      depth_(parent_->place().depth_ + 1),
      name_(std::move(name)) {
  parent_->process().require_own();
  const std::string above = parent_->path().empty() ? "" : parent_->path() + '/';
  if (name_.empty()) fail(Errc::invalid_argument, "an actor needs a name");
  if (depth_ > max_depth) fail(Errc::invalid_argument, "a tree is at most {} deep", max_depth);
  // The path gets room for a numeric suffix now, so that nothing can throw once the name is
  // reserved.
  path_.reserve(above.size() + name_.size() + 24);
  id_ = parent_->registry().reserve(name_, if_taken);
  path_.append(above).append(name_);
  if (id_ == 0) fail(Errc::already_exists, "\"{}\" is already running", path_);
}

void Place::release_name() const noexcept {
  if (parent_ && !parent_->process().is_inherited()) parent_->registry().release_name(name_, id_);
}

ActorSnapshot Service::describe() const {
  ActorSnapshot snapshot{.path = path(),
                         .kind = kind_,
                         .state = mailbox().is_busy() ? ActorState::running : ActorState::idle,
                         .mailbox = unanswered()};
  add_details(snapshot);
  if (snapshot.state == ActorState::idle && !snapshot.waiting_for.empty())
    snapshot.state = ActorState::waiting;
  return snapshot;
}

void Service::dismiss(Reply<void> reply) {
  place().release_name();
  stop(make_reply<void>([self = shared(*this), reply = std::move(reply)](auto&&...) mutable {
    SupervisorActor& parent = *self->place().parent();
    if (parent.registry().erase(*self)) send(parent, SupervisorActor::Advance{});
    reply.succeed();
  }));
}

void Service::report_failed_write(const std::exception_ptr& error, bool is_new) const noexcept {
  SupervisorActor& parent = *place().parent();
  if (is_new) parent.ensure_reported(error, as_error(error).cause(), false);
  parent.announce(TreeEvent::Kind::sink_failed, path(), error);
}

std::shared_ptr<Ledger> Service::make_ledger(std::shared_ptr<Ledger> above) const {
  return std::make_shared<Ledger>(above ? std::move(above) : host()->memory, path());
}

void register_service(const std::shared_ptr<Service>& service) {
  if (!service->place().parent()->registry().add(service)) service->dismiss();
}

}  // namespace troupe::detail
