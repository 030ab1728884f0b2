#include <troupe/testkit.hpp>

int main() {
  using namespace std::chrono_literals;
  troupe::testkit::Stage stage;
  stage.runtime().sleep(1h);
  return stage.elapsed() == 1h ? 0 : 1;
}
