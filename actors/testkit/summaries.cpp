#include <troupe/testkit/summaries.hpp>

#include "actors/testkit/stage_parts.hpp"
#include "io/events/event_reader.hpp"

namespace troupe::testkit {
namespace {

Summaries by_tag(detail::LoggedRun run) {
  using Kind = detail::LoggedValue::Kind;
  Summaries summaries{.damage = std::move(run.damage)};
  for (auto& [kind, tag, step, numbers, bytes] : run.values) {
    switch (kind) {
      case Kind::scalar:
        summaries.scalars[tag].emplace_back(step, static_cast<float>(numbers[0]));
        break;
      case Kind::histogram:
        summaries.histograms[tag].emplace_back(
            step, Histogram{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]});
        break;
      case Kind::text: summaries.texts[tag].emplace_back(step, std::move(bytes)); break;
      case Kind::image: summaries.images[tag].emplace_back(step, std::move(bytes));
    }
  }
  return summaries;
}

class HasScalars final : public testing::MatcherInterface<const Summaries&> {
 public:
  HasScalars(std::string tag, testing::Matcher<const Series<float>&> series)
      : tag_(std::move(tag)), series_(std::move(series)) {}

  bool MatchAndExplain(const Summaries& summaries,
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
  testing::Matcher<const Series<float>&> series_;
};

}  // namespace

Summaries read_summaries(const Disk& disk, const std::filesystem::path& directory) {
  return by_tag(
      detail::read_logged_run(detail::StageAccess::host(disk).simulated_files().disk(), directory));
}

Summaries read_summaries(const std::filesystem::path& directory) {
  return by_tag(detail::read_logged_run(detail::real_files(), directory));
}

testing::Matcher<const Summaries&> has_scalars(
    const std::string& tag, const testing::Matcher<const Series<float>&>& series) {
  return testing::MakeMatcher(new HasScalars(tag, series));
}

void PrintTo(const Summaries& summaries, std::ostream* out) {
  *out << "scalars " << testing::PrintToString(summaries.scalars);
  for (const std::string& place : summaries.damage) *out << ", damage in " << place;
}

}  // namespace troupe::testkit
