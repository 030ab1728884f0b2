// It is not beside the installation, so only the CMake target can tell it where the modules are.
#include <iostream>

#include <troupe/cluster.hpp>

int main() {
  const troupe::Runtime runtime;
  const troupe::Cluster cluster(runtime);
  const int ranks = cluster.all_reduce(troupe::scalar(1), troupe::ReduceOp::sum).item<int>();
  if (cluster.rank() == 0) std::cout << ranks << " ranks\n";
}
