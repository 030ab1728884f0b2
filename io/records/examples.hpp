#pragma once

#include <troupe/tfrecord.hpp>

#include "io/files/stream.hpp"

namespace troupe::detail {

/// Reads the examples of a TFRecord file. It implements `TfRecordReader`.
class ExampleStream {
 public:
  ExampleStream(std::unique_ptr<Stream> input, bool skip_damaged);

  std::optional<TfExample> next();
  std::int64_t skipped() const { return skipped_; }
  const Path& path() const { return input_->path(); }
  /// The file, and the place of the latest record in it.
  std::string where() const;

 private:
  std::optional<std::string_view> next_record();
  void note_damage(std::string_view what);
  void find_next_header();

  std::unique_ptr<Stream> input_;
  bool skip_damaged_;
  std::int64_t skipped_ = 0;
  std::int64_t number_ = 0;
  std::int64_t offset_ = 0;
};

}  // namespace troupe::detail
