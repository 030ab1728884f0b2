#include "actors/frontends/server/log.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(ServerLog, PutsTheFirstLineFirstAndCountsWhatItDrops) {
  const Scratch scratch;
  const int file = ::open((scratch / "log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  {
    server::Log log(file);
    log.write("a\n\\\x1b\xff");
    for (int i = 0; i < 1000; ++i) log.write(std::string(5000, 'b'));
    log.open("ready");
  }
  ::close(file);
  const std::string text = read_file(scratch / "log");
  EXPECT_THAT(text, testing::StartsWith("ready\na\\x0a\\x5c\\x1b\\xff\n" + std::string(2000, 'b') +
                                        "...\n"));
  EXPECT_THAT(text, testing::EndsWith("\n476 lines were left out of the log\n"));
  EXPECT_EQ(std::ranges::count(text, '\n'), 3 + 1000 - 476);
}

}  // namespace
}  // namespace troupe::test
