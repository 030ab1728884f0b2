#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <variant>

#include <troupe/logged_run.hpp>

namespace troupe::detail {

/// The bytes of the first field of that number in a message. Empty if there is no such field.
protozero::data_view bytes_in(protozero::pbf_reader message, int field);

/// One value of a summary.
struct SummaryValue {
  struct Texts : std::vector<std::string> {};
  struct Images : std::vector<std::string> {};
  using Content = std::variant<float, LoggedRun::Histogram, Texts, Images>;

  std::string tag;
  Content content;
};

/// Reads the values of one run, in order. A tensor means what its TensorBoard plugin says, and
/// TensorFlow names the plugin only with the first value of a tag.
class SummaryReader {
 public:
  /// Gives nothing for a kind that troupe does not read, such as audio. Throws protozero's
  /// exceptions.
  std::optional<SummaryValue> read(protozero::pbf_reader message);

 private:
  std::map<std::string, std::string> plugins_;
};

}  // namespace troupe::detail
