#include <string_view>

// The service's protocol names the version, and the real one would bring the whole runtime.
namespace troupe {
std::string_view version() noexcept { return TROUPE_VERSION; }
}  // namespace troupe
