#pragma once

#include <string>

namespace troupe::detail {

/// An optional shared library of troupe's, which is loaded only when it is needed: MPI or CUDA.
struct Module {
  const char* name;  ///< The NAME in libtroupe-NAME-VERSION.so.
  const char* symbol;
  const char* need;     ///< Begins an error, as in "several ranks need troupe's MPI module".
  const char* remedy;   ///< What must be installed for the module to be built.
  bool shares_symbols;  ///< Whether libraries that are loaded later can see its symbols.
};

/// Loads the module, which is never unloaded, and returns the address of its `symbol`.
/// `linked_directory` is the value of `TROUPE_DETAIL_MODULE_DIR` in the user's program. Throws
/// `Errc::unavailable`.
void* load_module(const Module& module, const std::string& linked_directory);

}  // namespace troupe::detail
