#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <troupe/tensor.hpp>

namespace troupe {
namespace detail {
class RowView;
}

/// What the label of a row is.
enum class Labels : std::uint8_t {
  classes,  ///< A name or a number. A row has its i64 position in `Dataset::class_names`.
  values,   ///< Numbers to predict, as f32.
  none,     ///< A row has only features.
  infer,    ///< `classes` or `values`, as the labels show. It is an error if they could be either.
};

/// Columns, arrays and features are named in any letter case and spacing. A column can also be
/// named by its number, from 1.
struct DatasetOptions {
  Labels labels = Labels::classes;
  /// The column or array of labels. By default it is the one called label, class or target, or else
  /// the last column if no other could be meant. Where that leaves doubt, it must be given.
  std::string label{};
  std::vector<std::string> ignore{};  ///< Columns or arrays to leave out.
  /// Columns to use that would otherwise be left out, such as a counter, an index or free text.
  std::vector<std::string> keep{};
  /// Columns of a table whose cells are names, even where they look like numbers or like "NA".
  std::vector<std::string> categorical{};
  std::optional<Shape> shape{};       ///< Of the features of one row, such as `{28, 28}`.
  std::filesystem::path test_data{};  ///< The test set, if it is not beside the training set.
  /// Joins files whose names differ only in numbers, even if they may be versions or some are
  /// missing.
  bool join = false;
  /// If there is no test set, `DataRows::split` makes one of this fraction of the rows. Categories
  /// and fill values then come from the other rows alone.
  double hold_out = 0;
  std::uint64_t seed = 0;  ///< For `hold_out`.

  std::string encoding{};  ///< Of tables, by a name that iconv knows. By default, UTF-8.
  /// The line of a table's header, or 0 for none. It is needed only if the table leaves it in
  /// doubt.
  std::optional<std::int64_t> header{};
  std::optional<char> decimal{};  ///< A table's decimal mark, '.' or ','. Also only if in doubt.
  bool skip_damaged = false;      ///< As in `TfRecordOptions`.
  /// Picks the label, columns, classes and shards as release 0.1 did, to resume one of its runs.
  /// Compare `Dataset::checksum` with that run's.
  bool as_release_0_1 = false;

  /// Rows past this many bytes go to an unnamed temporary file, which lasts as long as the rows do.
  std::int64_t memory_bytes = std::int64_t{64} << 20;
  std::filesystem::path temporary_directory{};  ///< By default `TMPDIR`, or else /var/tmp.
};

/// Rows of a data set, for `Pipeline::rows`. It is immutable. Copies share the rows, and may be
/// used from any thread. A default-constructed one is empty.
class DataRows {
 public:
  DataRows() = default;

  std::int64_t size() const noexcept;
  /// The features of rows `[begin, end)` and then, if there are any, their labels. It may block.
  std::vector<Tensor> read(std::int64_t begin, std::int64_t end) const;
  /// Splits off a random `fraction` of the rows as the second part, and gives the rest as the
  /// first. The choice depends only on `seed` and on the number of rows. Each part gets at least
  /// one row, so it throws if there are fewer than two.
  std::pair<DataRows, DataRows> split(double fraction, std::uint64_t seed = 0) const;

 private:
  friend detail::RowView;
  std::shared_ptr<const detail::RowView> view_;
};

/// How a column of the files becomes features.
struct ColumnEncoding {
  std::string name{};         ///< As the first file spells it. Empty if it has no header.
  std::int64_t position = 0;  ///< In that file, from 1.
  std::int64_t size = 1;      ///< How many features it gives.
  /// A column of text gives a feature for each of these, which is 1 if the cell has that text and
  /// else 0. So a missing cell, or any other text, gives only zeros.
  std::vector<std::string> categories{};
  bool is_text = false;
  /// What a table's missing number becomes: the mean of the training rows.
  std::optional<float> fill{};
  std::int64_t missing = 0;  ///< How many of its cells were missing, in all files.
};

struct Dataset {
  DataRows train{};
  DataRows test{};        ///< Empty if the files have no test set, and no rows are held out.
  TensorType features{};  ///< Of one row: u8 if the files store u8, and otherwise f32.
  /// The columns that gave the features, in lower case and with underscores between words. Arrays,
  /// and tables with no header, have none.
  std::vector<std::string> feature_names{};
  std::string label{};  ///< The column or array that gave the labels, spelt likewise.
  /// Sorted by value if all are numbers, and otherwise by their UTF-8 bytes.
  std::vector<std::string> class_names{};
  std::int64_t skipped = 0;    ///< How many records `skip_damaged` skipped.
  std::uint32_t checksum = 0;  ///< Of the rows and the classes. It is the same in any format.

  Labels labels = Labels::classes;  ///< As was asked for, or inferred.
  std::string label_column{};       ///< `label`, as the file spells it.
  bool is_held_out = false;         ///< Whether `test` was split off the training files.
  /// In the order of the features. Images, and arrays that are taken whole, have none.
  std::vector<ColumnEncoding> columns{};
  std::vector<std::filesystem::path> train_files{};
  std::vector<std::filesystem::path> test_files{};
  /// For the user: a line on each file, column or kind of row that was left out or filled in.
  std::vector<std::string> notes{};
};

/// Reads and checks all of a file, or of a folder with a training set and perhaps a test set:
/// tables of text, .npy, .npz, IDX, or TFRecord of `tf.train.Example`. A format is known by the
/// file's content, and all but .npz may be gzipped. The data may be larger than memory. It blocks,
/// so call it from a plain thread.
///
/// Throws `Errc::not_found`, `Errc::io`, `Errc::invalid_argument` for an option that does not fit
/// the data, `Errc::unsupported` for a format that troupe does not read, or `Errc::bad_format` with
/// the place of what is missing, damaged or ambiguous.
Dataset read_dataset(const std::filesystem::path& path, const DatasetOptions& options = {});

}  // namespace troupe
