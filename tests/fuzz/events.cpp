#include <troupe/logged_run.hpp>

#include "tests/fuzz/target.hpp"
#include "tests/support/files.hpp"

namespace troupe::fuzz {
namespace {

void read_events(std::string_view bytes) {
  file_with(bytes, "events/events.out.tfevents.1");
  const auto mended = file_with(test::with_mended_records(bytes), "events/events.out.tfevents.2");
  check(read_logged_run(mended.parent_path()).damage.size() <= 1, "a mended file is whole");
}

const Target events_target("events", read_events, {"formats/events/*/*"});

}  // namespace
}  // namespace troupe::fuzz
