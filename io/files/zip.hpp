#pragma once

#include "io/files/stream.hpp"

namespace troupe::detail {

struct ZipMember {
  std::string name;
  std::int64_t size = 0;  ///< When unpacked. The stream gives no more than this.
  Opener open;            ///< Several members may be open at once.
};

/// The files in a zip archive, without the folders and metadata that zip programs add. Throws
/// `Errc::unsupported` for a gzipped archive, and for a document such as a spreadsheet.
std::vector<ZipMember> list_zip(const Path& path);

}  // namespace troupe::detail
