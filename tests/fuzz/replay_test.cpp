#include <gtest/gtest.h>

#include <algorithm>
#include <optional>

#include "tests/fuzz/target.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace troupe::fuzz {
namespace {

class Fuzzed : public testing::TestWithParam<const Target*> {
 protected:
  /// Nothing, if the target accepts it.
  static std::optional<Error> refusal_of(const std::filesystem::path& path) {
    try {
      GetParam()->run(test::read_file(path));
      return std::nullopt;
    } catch (const Error& error) {
      return error;
    }
  }
};

TEST_P(Fuzzed, SeedsAndFindingsEndAsTheyShould) {
  const std::vector<std::filesystem::path> cases = GetParam()->cases();
  for (const std::filesystem::path& path : GetParam()->seeds()) {
    SCOPED_TRACE(path);
    const std::optional<Error> refusal = refusal_of(path);
    const std::string outcome =
        refusal ? std::string(to_string(refusal->code())) + ": " + refusal->message() : "accepted";
    EXPECT_FALSE(refusal && refusal->code() == Errc::failed) << outcome;
    if (std::ranges::count(cases, path) == 0) continue;

    const std::string name = path.filename();
    EXPECT_TRUE(outcome.starts_with(name.substr(0, name.find('.')))) << outcome;
    std::string words = name.substr(name.find('.') + 1);
    std::ranges::replace(words, '_', ' ');
    EXPECT_TRUE(!refusal || outcome.find(words.substr(0, words.find('.'))) != std::string::npos)
        << outcome;
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzzed, testing::ValuesIn(Target::all()),
                         [](const auto& test) { return test.param->name; });

}  // namespace
}  // namespace troupe::fuzz
