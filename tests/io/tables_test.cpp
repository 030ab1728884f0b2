#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/encoding_utf.hpp>

#include "tests/support/datasets.hpp"

namespace troupe::test {
namespace {

using boost::algorithm::replace_all_copy;

class Tables : public testing::Test {
 protected:
  Dataset read(std::string_view text, const DatasetOptions& options = {}) const {
    return read_dataset(scratch.write("t.csv", text), options);
  }
  std::vector<double> features_in(std::string_view text, const DatasetOptions& options = {}) const {
    return as_doubles(all_of(read(text, options).train).at("features"));
  }
  void expect_refused(std::string_view text, const std::string& message) const {
    EXPECT_FAILS(Errc::bad_format, "t.csv: " + message, read(text)) << text.substr(0, 200);
  }

  Scratch scratch;
  std::string header = "Größe,petal width,kind\n";
  std::string body = "1.5,-2000.25,thé\n0.125,3,rose bud\n4e2,5.5,thé\n7,8.75,rose bud\n";
  std::string clean = header + body;
};

std::string in_utf16(const std::string& text, bool is_big_endian) {
  std::string bytes;
  for (const char16_t unit : boost::locale::conv::utf_to_utf<char16_t>(text)) {
    bytes += static_cast<char>(is_big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(is_big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

TEST_F(Tables, GiveTheirNumbersNamesAndClasses) {
  const Dataset data = read(clean);
  EXPECT_TRUE(is_same(
      all_of(data.train),
      {{"features", tensor({1.5F, -2000.25F, 0.125F, 3.F, 400.F, 5.5F, 7.F, 8.75F}, {4, 2})},
       {"labels", tensor<std::int64_t>({1, 0, 1, 0})}}));
  EXPECT_THAT(data.feature_names, testing::ElementsAre("grösse", "petal_width"));
  EXPECT_THAT(data.class_names, testing::ElementsAre("rose bud", "thé"));
  EXPECT_EQ(data.label, "kind");
  EXPECT_EQ(data.test.size(), 0);
}

TEST_F(Tables, AsPeopleSaveThemGiveTheCleanResult) {
  const auto with = [&](const char* from, const char* to) {
    return replace_all_copy(clean, from, to);
  };
  const std::string german = replace_all_copy(with(",", ";"), ".", ",");
  const std::string quoted = '"' + replace_all_copy(with(",", "\",\""), "\n", "\"\n\"") + '"';
  const std::map<std::string, std::string> variants{
      {"tabs", with(",", "\t")},
      {"semicolons", with(",", ";")},
      {"bars", with(",", " | ")},
      {"decimal commas", german},
      {"quoted decimal commas", replace_all_copy(quoted, ".", ",")},
      {"thousands", with("-2000.25", "\"-2,000.25\"")},
      {"German thousands", replace_all_copy(german, "2000", "2.000")},
      {"minus sign", replace_all_copy(german, "-", "\u2212")},
      {"separator line", "sep=;\n" + german},
      {"byte-order mark", "\uFEFF" + clean},
      {"decomposed accents", with("é", "e\u0301")},
      {"no-break spaces", with(" ", "\u00A0")},
      {"CRLF", with("\n", "\r\n") + '\x1A'},
      {"CR", with("\n", "\r")},
      {"CRCRLF", with("\n", "\r\r\n")},
      {"no last line end", clean.substr(0, clean.size() - 1)},
      {"quotes", quoted},
      {"padding", with(",", " ,  ")},
      {"title", "Flowers of 2024\n" + clean},
      {"padded title", "Flowers,,\nExported,2024,\n,,\n" + clean},
      {"title as wide as the table", "Flowers, spring, north\n\n" + clean},
      {"empty rows", "\n" + with("\n", "\n\n , ,\n")},
      {"empty columns", "," + with("\n", ",,\n,")},
      {"other case and spacing", " GRÖSSE ,Petal_Width,KIND\n" + body},
      {"index of pandas",
       "," + header + "0," + replace_all_copy(body.substr(0, body.size() - 1), "\n", "\n1,")},
      {"two files joined", replace_all_copy(clean, "4e2", "\uFEFF" + header + "4e2")},
      {"gzip", gzipped("\uFEFF" + german)}};
  const Dataset wanted = read(clean);
  for (const auto& [name, text] : variants) {
    SCOPED_TRACE(name);
    for (const char* label : {"", "Kind"}) {
      const Dataset got = read(text, {.label = label});
      expect_same_rows(got, wanted);
      EXPECT_EQ(got.feature_names, wanted.feature_names);
    }
  }
  expect_same_rows(read(body), wanted);
  expect_same_rows(read("Flowers\n" + body), wanted);
}

TEST_F(Tables, AreUtf8UnlessAnotherEncodingIsNamed) {
  const std::string latin =
      replace_all_copy(replace_all_copy(clean, "é", "\xE9"), "öß", "\xF6\xDF");
  for (const auto& [encoding, text] : {std::pair{"windows-1252", latin},
                                       {"UTF-16", in_utf16("\uFEFF" + clean, true)},
                                       {"utf-16le", in_utf16("\uFEFF" + clean, false)},
                                       {"UTF-16BE", gzipped(in_utf16(clean, true))}}) {
    SCOPED_TRACE(encoding);
    EXPECT_FAILS(Errc::bad_format, "with the option \"encoding\"", read(text));
    expect_same_rows(read(text, {.encoding = encoding}), read(clean));
  }
  const auto classes = [&](const std::string& cell, const char* encoding) {
    return read("a,label\n1," + cell, {.encoding = encoding}).class_names;
  };
  // The second byte of this one is a bar, which must not be taken for a separator.
  EXPECT_THAT(classes("\x83\x7C", "Shift_JIS"), testing::ElementsAre("ポ"));
  EXPECT_THAT(classes("\xEA\xEE\xF2", "CP1251"), testing::ElementsAre("кот"));
  EXPECT_THAT(classes("\xE3\xE2", "CP1255"), testing::ElementsAre("\u05D3\u05D2"));
  EXPECT_FAILS(Errc::bad_format, "byte 10 is not text in Shift_JIS", classes("\x83", "Shift_JIS"));
  EXPECT_FAILS(Errc::invalid_argument, "\"Klingon\", which", classes("x", "Klingon"));
}

TEST_F(Tables, RandomOnesComeBackInAnyDialect) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](std::initializer_list<const char*> all) {
      return std::string(all.begin()[random() % all.size()]);
    };
    const std::string separator = pick({",", ";", "\t", "|"});
    const std::string mark = pick({".", ","});
    const std::string quote = separator == mark ? "\"" : pick({"", "\""});
    const std::string line_end = pick({"\n", "\r\n", "\r", "\n\n"});
    const auto columns = static_cast<std::int64_t>(1 + (random() % 5));
    const Tensor values = random_tensor(random, {f32, {6, columns}}, -5000, 5000);
    std::string text = pick({"", "\uFEFF"}) + pick({"", "A title\n", "Run 7, \"final\"\n\n"});
    for (std::int64_t row = -1; row < 6; ++row) {
      for (std::int64_t i = 0; i < columns; ++i) {
        const std::string cell =
            row < 0 ? fmt::format("x{}", i)
                    : fmt::format("{:.9f}", values.values<float>()[(row * columns) + i]);
        text += fmt::format("{0}{1}{0}{2}", quote, replace_all_copy(cell, ".", mark), separator);
      }
      text += (row < 0 ? "label" : pick({"1", "2"})) + line_end;
    }
    EXPECT_TRUE(is_same(all_of(read(text).train).at("features"), values)) << text;
  }
}

TEST_F(Tables, AFaultyCellIsNamedWithItsLineAndColumn) {
  const std::string start = "a,b,label\r\n\r\n1.5,2,x\r\n3,4,y\r\n";
  expect_refused(start + "5,6 kg,x", R"(line 5, column 2 ("b"): "6 kg" is not a number)");
  expect_refused(start + "5,$6,x", R"(line 5, column 2 ("b"): "$6" is not a number)");
  expect_refused(start + "inf,6,x", R"(line 5, column 1 ("a"): "inf" is not a number)");
  expect_refused(start + "1e39,6,x", R"(line 5, column 1 ("a"): "1e39" is too large)");
  expect_refused(start + "1e999,6,x", R"(line 5, column 1 ("a"): "1e999" is too large)");
  expect_refused(start + "\"5\"6,6,x", "line 5, column 1");
  expect_refused(start + "\"5,5\",6,x",
                 "line 5, column 1 (\"a\"): \"5,5\" is not a number where the decimal mark is a "
                 "point, as \"1.5\" in line 3");
  expect_refused(start + "5,6", "line 5, column 3 (\"label\"): the cell is missing");
  expect_refused(start + "5,6,x,7", "line 5, column 4: \"7\" is outside");
  expect_refused(start + "5,6,\"x\n7,8,y", "line 5, column 3: its quote is never closed");
  expect_refused(start + "5,6,\"x\n7,8,y\"", "line 5, column 3 (\"label\"): the label");
  expect_refused(start + "5,6,\x81", "line 5, column 3: it is not text in UTF-8");
  expect_refused(start + "5,6,x" + '\0', "line 5, column 3: it is not text in UTF-8");
  expect_refused("a,b,label\n1,2,\"two\nlines\"\n", "line 2, column 3");
  expect_refused("a,label\n", "it has a header, but no rows");
}

TEST_F(Tables, DigitsInOtherGroupsThanPlainThousandsAreRefusedAndNeverBecomeText) {
  for (const char* number : {"1 234", "-1 234,5", "1'234.5", "1\u00A0234", "1\u202F234 \u20AC",
                             "1\u2019234\u2019567", "1,23,456"}) {
    const std::string cell = fmt::format("\"{}\"", number);
    expect_refused(fmt::format("a;label\n{0};x\n{0};y\n", number),
                   R"(line 2, column 1 ("a"): )" + cell);
    expect_refused(fmt::format("{0};7;8;x\n{0};5;6;y\n", number), "line 1, column 1: " + cell);
  }
  const std::string prices = "a;label\n0,5;1 200\n1,5;2 400\n";
  for (const Labels labels : {Labels::classes, Labels::values, Labels::infer})
    EXPECT_FAILS(Errc::bad_format, "with no grouping", read(prices, {.labels = labels}));
  EXPECT_THAT(read(prices, {.categorical = {"label"}}).class_names,
              testing::ElementsAre("1 200", "2 400"));
  EXPECT_TRUE(read("zip;label\n114 55;x\n211 20;y\n").columns[0].is_text);
}

TEST_F(Tables, CommasBetweenThousandsAreNotSeparatorsWithOrWithoutAHeader) {
  const std::string rows = "1,234,567;x\n2,000,000;y\n3,000,000;x\n4,000,000;y\n";
  for (const std::string& table : {"a;label\n" + rows, rows})
    EXPECT_THAT(features_in(table), testing::ElementsAre(1234567, 2e6, 3e6, 4e6)) << table;
}

TEST_F(Tables, ANumberTooSmallForADoubleIsZero) {
  EXPECT_THAT(features_in("a,label\n1e-999,x\n2,y\n"), testing::ElementsAre(0, 2));
}

TEST_F(Tables, AStrayQuoteIsTextAndJoinsNoRows) {
  const Dataset data = read("a,label\n1,\"Big\" Joe\n2,5\" nail\n3,\"a \"\"b\"\"\"\n4,\"x\"\x1A");
  EXPECT_THAT(data.class_names, testing::ElementsAre("5\" nail", "Big\" Joe", "a \"b\"", "x"));
}

TEST_F(Tables, RunsOfSpacesAndTabsAreOneSeparator) {
  EXPECT_THAT(features_in("  a   b label\n 1.5  2\t\"x y\" \n3  4 z\t\n5 \"\" z"),
              testing::ElementsAre(1.5, 2, 3, 4, 5, 3));
}

TEST_F(Tables, ASpaceAtTheEndOfAShortRowLeavesAMissingCell) {
  EXPECT_THAT(features_in("label a b\nx 1 2\ny 3 \nx 5 6\n"),
              testing::ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST_F(Tables, LinesAreCountedInsideQuotesAndAcrossTheBlocksOfALargeFile) {
  // Each pair of lines has 13 bytes, so some block of 64 KiB ends between a CR and its LF.
  std::string text = "note,a,label\r\n";
  for (int i = 0; i < 70'000; ++i) text += "\"p\r\nq\",11,x\r\n";
  expect_refused(text + "\"p\r\nq\",1 kg,x", R"(line 140003, column 2 ("a"): "1 kg" is not)");
}

TEST_F(Tables, AFaultyFirstRowIsNotTakenForAHeaderOrATitle) {
  expect_refused("1,abc,x\n3,4,y\n5,6,x\n7,8,y\n", "line 1, column 2");
  EXPECT_THAT(features_in("1,,x\n3,4,y\n5,6,x\n7,8,y\n"),
              testing::ElementsAre(1, 6, 3, 4, 5, 6, 7, 8));
  expect_refused("1\n3,4,y\n5,6,x\n7,8,y\n9,1,x", "line 1, column 2");
  expect_refused("a,label\nabc,x\n1,y\n2,x\n", "line 2, column 1");
  expect_refused("a,b,label\n1,5,2,5,x\n3,5,4,5,y\n",
                 "line 2, column 4");  // Commas with no quotes.
}

TEST_F(Tables, WhatIsAmbiguousIsAskedAboutAndCanBeSettled) {
  const std::string marks = "a;label\n1,234;x\n950;y\n";
  expect_refused(marks, R"(line 2, column 1 ("a"): "1,234" could be 1234 or 1.234)");
  EXPECT_THAT(features_in(marks, {.decimal = '.'}), testing::ElementsAre(1234, 950));
  EXPECT_THAT(features_in(marks, {.decimal = ','}), testing::ElementsAre(1.234F, 950));
  EXPECT_THAT(features_in(marks + "0,5;x"), testing::ElementsAre(1.234F, 950, 0.5));
  EXPECT_THAT(features_in(marks + "1,000,000;x"), testing::ElementsAre(1234, 950, 1e6));
  EXPECT_THAT(features_in("a,label\n1.234,x\n950,y\n"), testing::ElementsAre(1.234F, 950));

  for (const std::string first : {"0,1,2\n", "2019,2020,kind\n"}) {
    const std::string text = first + (first[0] == '0' ? "5,6,0\n7,8,1\n" : "5,6,x\n7,8,x\n");
    expect_refused(text, "line 1, column 1: this row could be the header or data");
    EXPECT_EQ(read(text, {.label = "3", .header = 1}).train.size(), 2);
    EXPECT_EQ(read(text, {.label = "3", .header = 0}).train.size(), 3);
  }
  EXPECT_EQ(read("2019,2020,kind\n5,6,x\n7,8,x\n", {.label = "kind"}).train.size(), 2);
  EXPECT_EQ(read("1,target\n2,other\n3,target\n").train.size(), 3);
  EXPECT_EQ(read("p,q\nx,kind\n1,a\n", {.header = 2}).label, "kind");
}

TEST_F(Tables, LabelsAreNumbersOrNames) {
  const auto classes = [&](const std::string& cells) {
    return read("x;label\n0.5;" + replace_all_copy(cells, " ", "\n1;")).class_names;
  };
  EXPECT_THAT(classes("10 9 -1 9.0 1,5 1.5 +10"), testing::ElementsAre("-1", "1.5", "9", "10"));
  EXPECT_THAT(classes("TRUE false True"), testing::ElementsAre("false", "true"));
  EXPECT_THAT(classes("a A 1 a"), testing::ElementsAre("1", "A", "a"));
  EXPECT_THAT(classes("9007199254740993 9007199254740992"), testing::SizeIs(2));
  EXPECT_FAILS(Errc::bad_format, "line 3, column 2 (\"label\"): the label \"CAT\" could be \"cat\"",
               classes("cat CAT"));
  EXPECT_FAILS(Errc::bad_format, "could be \"cat\"", classes("cat cat."));
  EXPECT_THAT(classes("cat NA dog"), testing::ElementsAre("cat", "dog"));
  EXPECT_FAILS(Errc::bad_format, "\"NA\" could be a class", classes("EU NA AS"));
  EXPECT_THAT(classes("1.10 1.2 007 1.000e+00 1"), testing::ElementsAre("1", "1.10", "1.2", "007"));
  EXPECT_FAILS(Errc::bad_format, R"("1.1" and "1.10" could be one number)", classes("1.1 1.10"));
  EXPECT_FAILS(Errc::bad_format, R"("01" and "1" could be one number)", classes("01 1"));
  EXPECT_FAILS(Errc::bad_format, R"("1E2" and "100" could be one number)", classes("1E2 100"));
  EXPECT_THAT(read("x,label\n1,1.1\n2,1.10\n3,NA\n4,1.1\n", {.categorical = {"label"}}).class_names,
              testing::ElementsAre("1.1", "1.10", "NA"));
  EXPECT_FAILS(Errc::bad_format, "line 4, column 2 (\"label\"): the label \"l\" is not a number",
               classes("0 1 l 1"));
}

TEST_F(Tables, ColumnsAreChosenByNameOrNumber) {
  const std::string text = "Id,Class,Top Speed,note,y\n1,7,2.5,\"a, \"\"b\"\"\nc\",9\n2,8,3.5,,9\n";
  EXPECT_THAT(features_in(text, {.label = "class", .ignore = {"ID", "note"}}),
              testing::ElementsAre(2.5, 9, 3.5, 9));
  EXPECT_THAT(features_in(text, {.label = "topspeed", .ignore = {"4", "y"}, .keep = {"1"}}),
              testing::ElementsAre(1, 7, 2, 8));
  EXPECT_THAT(features_in(text, {.labels = Labels::none, .ignore = {"note", "id", "y"}}),
              testing::ElementsAre(7, 2.5, 8, 3.5));
  EXPECT_TRUE(
      is_same(all_of(read(text, {.labels = Labels::values, .label = "3", .ignore = {"note"}}).train)
                  .at("labels"),
              tensor({2.5F, 3.5F})));
  EXPECT_FAILS(Errc::invalid_argument, R"(no column "speed". It has "Id", "Class")",
               read(text, {.label = "speed"}));
  EXPECT_FAILS(Errc::invalid_argument, "no column \"6\"", read(text, {.ignore = {"6"}}));
  EXPECT_FAILS(Errc::invalid_argument, "not evident", read("a,label,target\n1,2,3\n"));
  EXPECT_FAILS(Errc::bad_format, "columns 1 and 2 are both",
               read("a b,A_B,c\n1,2,3\n", {.label = "ab"}));
}

TEST_F(Tables, PastALimitAreRefused) {
  const std::string start = "a,label\n1,x\n";
  expect_refused(start + "1,\"" + std::string(17U << 20U, 'x'),
                 "line 3, column 2: the row is over the limit of 16 MiB");
  expect_refused(start + "1," + std::string(1001, 'x'), "line 3, column 2 (\"label\"): the label");
}

}  // namespace
}  // namespace troupe::test
