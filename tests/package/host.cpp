#include <iostream>

#include "scorer.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const double error = largest_error(argv[1]);
  std::cout << "the largest error is " << error << '\n';
  return error < 1e-5 ? 0 : 1;
}
