#include "io/datasets/shards.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

using ShardNumbers = std::vector<std::uint64_t>;

bool is_numeral(const std::string& word) { return word[0] >= '0' && word[0] <= '9'; }

std::uint64_t numeral_value(const std::string& word) {
  std::uint64_t value = std::numeric_limits<std::uint64_t>::max();  // Kept for a number too large.
  std::from_chars(word.data(), word.data() + word.size(), value);
  return value;
}

std::vector<std::string> without_numbers(const DataSource& source) {
  std::vector<std::string> words = source.words;
  std::ranges::replace_if(words, is_numeral, "0");
  return words;
}

/// Whether the word before `index` in the source's name is one of `words`.
bool follows(const DataSource& source, std::size_t index,
             std::initializer_list<std::string_view> words) {
  return index > 0 && is_among(source.words[index - 1], words);
}

/// The indices of the words that differ among names that pass `require_alike`.
std::vector<std::size_t> varying_indices(std::span<const DataSource> sources) {
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < sources[0].words.size(); ++i) {
    const auto differs = [&](const DataSource& each) {
      return each.words[i] != sources[0].words[i];
    };
    if (std::ranges::any_of(sources, differs)) indices.push_back(i);
  }
  return indices;
}

/// The numbers that tell each file from the others. For a lone file, these are all the numbers in
/// its name, except those that say what it holds, as in idx3 and arr_0.
std::vector<ShardNumbers> numbers_of(std::span<const DataSource> sources) {
  std::vector<std::size_t> indices = varying_indices(sources);
  for (std::size_t i = 0; sources.size() == 1 && i < sources[0].words.size(); ++i) {
    if (is_numeral(sources[0].words[i]) && !follows(sources[0], i, {"idx", "arr"}))
      indices.push_back(i);
  }
  std::vector<ShardNumbers> all;
  for (const DataSource& source : sources) {
    ShardNumbers& numbers = all.emplace_back();
    for (const std::size_t index : indices) numbers.push_back(numeral_value(source.words[index]));
  }
  return all;
}

/// The index of the 3 in a name with "3-of-8".
std::optional<std::size_t> index_before_total(const DataSource& source) {
  const std::vector<std::string>& words = source.words;
  for (std::size_t i = 0; i + 2 < words.size(); ++i) {
    if (is_numeral(words[i]) && words[i + 1] == "of" && is_numeral(words[i + 2])) return i;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_versions(std::span<const DataSource> sources) {
  fail(Errc::bad_format,
       "{} and {} could be versions of one another. Give the path of one. If they are parts of one "
       "set, name them like part1 and part2, or set the option \"join\"",
       sources[0].path.string(), sources[1].path.string());
}

bool joins_any(const DatasetOptions& options) { return options.join || options.as_release_0_1; }

}  // namespace

void drop_empty_files(std::vector<DataSource>& sources, const DatasetOptions& options) {
  std::set<std::vector<std::string>> filled;
  for (const DataSource& source : sources) {
    if (!source.is_empty) filled.insert(without_numbers(source));
  }
  for (const DataSource& source : sources) {
    if (source.is_empty && !joins_any(options) && filled.contains(without_numbers(source)))
      bad_file(source.path, "this shard is empty. If it is meant to be, set the option \"join\"");
  }
  std::erase_if(sources, [](const DataSource& source) { return source.is_empty; });
}

void require_alike(std::span<const DataSource> sources, std::string_view what) {
  for (const DataSource& source : sources) {
    if (source.format == sources[0].format &&
        without_numbers(source) == without_numbers(sources[0]))
      continue;
    fail(Errc::bad_format, "{} and {} could both be {}. Keep one of them, or give the path of one",
         sources[0].path.string(), source.path.string(), what);
  }
}

void require_complete(std::span<const DataSource> sources, const DatasetOptions& options) {
  const DataSource& first = sources[0];
  const std::optional<std::size_t> counted = index_before_total(first);
  if (joins_any(options) || (sources.size() == 1 && !counted)) return;
  const std::vector<std::size_t> indices =
      sources.size() == 1 ? std::vector{*counted} : varying_indices(sources);
  if (indices.size() != 1) refuse_versions(sources);
  const std::size_t index = indices[0];
  std::set<std::uint64_t> numbers;
  for (const DataSource& source : sources) numbers.insert(numeral_value(source.words[index]));

  const bool is_from_zero = numbers.contains(0);
  const bool are_parts =
      index == counted || follows(first, index, {"part", "shard", "chunk", "batch"}) ||
      (is_from_zero &&
       !follows(first, index,
                {"v", "ver", "version", "rev", "copy", "backup", "run", "seed", "fold", "split"}));
  if (!are_parts || numbers.size() < sources.size()) refuse_versions(sources);

  const std::uint64_t total = index == counted ? numeral_value(first.words[index + 2]) : 0;
  std::uint64_t absent = is_from_zero ? 0 : 1;
  while (numbers.contains(absent)) ++absent;
  if (absent > *numbers.rbegin()) {
    if (numbers.size() >= total) return;
    if (!is_from_zero && absent == total) absent = 0;  // Most tools count from 0.
  }
  fail(Errc::bad_format,
       "{}: shard {} of its set is missing{}. To read only those that are there, set the option "
       "\"join\"",
       first.path.string(), absent,
       total > 0 ? fmt::format(", and there are {} of {}", sources.size(), total) : "");
}

std::vector<DataSource> paired_by_number(std::span<const DataSource> features,
                                         std::span<const DataSource> labels,
                                         const DatasetOptions& options) {
  const std::vector<ShardNumbers> wanted = numbers_of(features);
  const std::vector<ShardNumbers> offered = numbers_of(labels);
  if (features.size() == labels.size() &&
      (options.as_release_0_1 || (features.size() == 1 && wanted[0].size() != offered[0].size())))
    return {labels.begin(), labels.end()};

  std::multimap<ShardNumbers, DataSource> unpaired;
  for (std::size_t i = 0; i < labels.size(); ++i) unpaired.emplace(offered[i], labels[i]);
  std::vector<DataSource> paired;
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (!unpaired.contains(wanted[i])) {
      bad_file(features[i].path,
               "no file of labels has its number. There are {} of features and {} of labels",
               features.size(), labels.size());
    }
    paired.push_back(unpaired.extract(unpaired.lower_bound(wanted[i])).mapped());
  }
  if (!unpaired.empty())
    bad_file(unpaired.begin()->second.path, "no file of features has its number");
  return paired;
}

}  // namespace troupe::detail
