#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace troupe {
namespace detail {
class ExampleStream;
}

/// A `tf.train.Example`: lists of whole numbers, of floats or of byte strings, by name. A feature
/// that has no list is left out.
using TfExample =
    std::map<std::string,
             std::variant<std::vector<std::int64_t>, std::vector<float>, std::vector<std::string>>,
             std::less<>>;

struct TfRecordOptions {
  /// Counts a record that is damaged or cut short, and goes on with the next that is sound. Damage
  /// to the GZIP or ZLIB compression around the records is still an error.
  bool skip_damaged = false;
};

/// Reads a TFRecord file, plain or with GZIP or ZLIB compression, one record at a time. It is for
/// what `read_dataset` cannot take, such as lists of varying length or encoded images. It blocks,
/// and is for one thread at a time. Copies share their place in the file.
class TfRecordReader {
 public:
  /// Throws `Errc::unsupported` for a format that troupe does not read.
  explicit TfRecordReader(const std::filesystem::path& path, const TfRecordOptions& options = {});

  /// The next example, or nothing at the end. Throws `Errc::bad_format`, with the file and the
  /// offset, for a record that is damaged or over 256 MiB, and `Errc::unsupported` for another
  /// message type.
  std::optional<TfExample> next();
  /// How many damaged stretches were skipped so far.
  std::int64_t skipped() const noexcept;

 private:
  std::shared_ptr<detail::ExampleStream> stream_;
};

}  // namespace troupe
