#include <troupe/testkit/summaries.hpp>

#include "actors/testkit/stage_parts.hpp"
#include "io/events/event_reader.hpp"

namespace troupe::testkit {
namespace {

class HasScalars final : public testing::MatcherInterface<const LoggedRun&> {
 public:
  HasScalars(std::string tag, testing::Matcher<const LoggedRun::Series<float>&> series)
      : tag_(std::move(tag)), series_(std::move(series)) {}

  bool MatchAndExplain(const LoggedRun& summaries,
                       testing::MatchResultListener* listener) const override {
    const auto found = summaries.scalars.find(tag_);
    if (found != summaries.scalars.end()) return series_.MatchAndExplain(found->second, listener);
    *listener << "which has no scalar of that tag";
    return false;
  }

  void DescribeTo(std::ostream* out) const override {
    *out << "has a scalar " << testing::PrintToString(tag_) << " whose series ";
    series_.DescribeTo(out);
  }

 private:
  std::string tag_;
  testing::Matcher<const LoggedRun::Series<float>&> series_;
};

}  // namespace

LoggedRun read_logged_run(const Disk& disk, const std::filesystem::path& directory) {
  return detail::read_logged_run(detail::StageHost::of(disk).simulated_files().disk(), directory);
}

testing::Matcher<const LoggedRun&> has_scalars(
    const std::string& tag, const testing::Matcher<const LoggedRun::Series<float>&>& series) {
  return testing::MakeMatcher(new HasScalars(tag, series));
}

}  // namespace troupe::testkit

void troupe::PrintTo(const LoggedRun& summaries, std::ostream* out) {
  *out << "scalars " << testing::PrintToString(summaries.scalars);
  for (const std::string& place : summaries.damage) *out << ", damage in " << place;
}
