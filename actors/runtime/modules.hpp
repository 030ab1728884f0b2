#pragma once

#include <string>

namespace troupe::detail {

struct Module {
  const char* name;  ///< As in its file's name.
  const char* symbol;
  const char* need;     ///< Begins a refusal, as "several ranks need troupe's MPI module".
  const char* remedy;   ///< What must be there when troupe is built.
  bool shares_symbols;  ///< With the libraries that are loaded later.
};

/// The module's symbol. It is never closed. `linked_directory` is `TROUPE_DETAIL_MODULE_DIR` as the
/// program was compiled with it. Throws `Errc::unavailable`.
void* load_module(const Module& module, const std::string& linked_directory);

}  // namespace troupe::detail
