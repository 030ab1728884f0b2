#include <troupe/supervisor.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"

namespace troupe {

using namespace detail;

namespace {

SupervisorActor& supervisor(const std::shared_ptr<Endpoint>& actor) {
  return static_cast<SupervisorActor&>(*actor);
}

Place place_for_runner(SupervisorActor& parent, std::string name) {
  if (parent.is_ending())
    fail(Errc::closed, "\"{}/{}\" cannot start: its supervisor has stopped", parent.path(), name);
  return {shared(parent), std::move(name), Place::IfTaken::refuse};
}

}  // namespace

Parent::Parent(const Supervisor& supervisor_handle)
    : actor_(shared(supervisor(supervisor_handle.actor_))) {}

Supervisor SupervisorActor::start_owned(const Parent& parent, SupervisorOptions options) {
  Place place(parent, options.name);
  const auto made = std::make_shared<SupervisorActor>(std::move(place), std::move(options), true);
  of(parent)->add(made, Restart::temporary);
  return Supervisor(lease(made, [](SupervisorActor& dropped) {
    // Bodies often refer to variables of the scope that is dropping the handle, so wait until no
    // worker runs. A thread of the runtime cannot wait.
    if (dropped.scheduler().owns_current_thread()) {
      dropped.stop({});
    } else {
      dropped.stop_and_wait();
    }
  }));
}

std::shared_ptr<Endpoint> Supervisor::start_worker(std::string name, WorkerBody body,
                                                   WorkerSpec spec) const {
  if (!body) fail(Errc::invalid_argument, "the worker \"{}\" needs a body", name);
  Place place = place_for_runner(supervisor(actor_), std::move(name));
  std::shared_ptr<InboxActor> inbox;
  if (spec.mailbox_capacity)
    inbox = std::make_shared<InboxActor>(place.host(), place.path(), *spec.mailbox_capacity);
  supervisor(actor_).add(std::make_shared<WorkerSlot>(std::move(place), std::move(body),
                                                      std::move(spec.on_final_failure), inbox),
                         spec.restart);
  return inbox;
}

Supervisor Supervisor::start_supervisor(SupervisorOptions options, Restart restart) const {
  Place place = place_for_runner(supervisor(actor_), options.name);
  const auto subtree =
      std::make_shared<SupervisorActor>(std::move(place), std::move(options), false);
  supervisor(actor_).add(subtree, restart);
  return Supervisor(subtree);
}

void Supervisor::start_remove(const std::string& name, Reply<void>& reply) const {
  const std::shared_ptr<Member> child = supervisor(actor_).registry().find(name);
  if (!child) fail(Errc::not_found, R"("{}" has no child "{}")", path(), name);
  if (child->role() == Role::runner) {
    send(supervisor(actor_), SupervisorActor::Remove{child->place().id(), std::move(reply)});
  } else {
    static_cast<Service&>(*child).dismiss(std::move(reply));
  }
}

void Supervisor::remove(const std::string& name) const {
  block<void>(*actor_, "remove", [&](auto& reply) { start_remove(name, reply); });
}

void Supervisor::start_join(Reply<void>& reply) const {
  send(supervisor(actor_), SupervisorActor::Join{std::move(reply)});
}

void Supervisor::join() const {
  block<void>(*actor_, "join", [&](auto& reply) { start_join(reply); });
}

void Supervisor::request_stop() const { supervisor(actor_).stop({}); }

void Supervisor::stop() const {
  block<void>(*actor_, "stop", [&](auto& reply) {
    request_stop();
    start_join(reply);
  });
}

const std::string& Supervisor::path() const noexcept { return actor_->path(); }
std::int64_t Supervisor::restarts() const noexcept { return supervisor(actor_).restarts(); }

}  // namespace troupe
