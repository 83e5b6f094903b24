// Generates docs/op-reference.md from a daemon's registry, and docs/onnx.md from the importer.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/report.h"
#include "server/models/onnx/operators.h"
#include "tests/e2e/generated_doc.h"
#include "tests/support/process.h"

namespace opmux::test {
namespace {

std::string Dtypes(const v1::OpInfo& op) {
  if (op.kernels().empty()) return "any";  // It is settled while planning.
  std::string names;
  for (const int dtype : op.kernels(0).dtypes()) {
    absl::StrAppend(&names, names.empty() ? "" : " ", DtypeName(static_cast<v1::Dtype>(dtype)));
  }
  const std::map<std::string, std::string> sets = {
      {"f32 f64 f16 bf16", "float"},
      {"i8 i16 i32 i64 u8", "integer"},
      {"f32 f64 f16 bf16 i8 i16 i32 i64 u8", "number"},
      {"f32 f64 f16 bf16 i8 i16 i32 i64 u8 bool", "any"}};
  return sets.contains(names) ? sets.at(names) : names;
}

TEST(Docs, TheOpReferenceMatchesTheRegistry) {
  const Daemon daemon;
  const v1::ListOpsResponse list = daemon.client().ListOps().value();
  std::map<std::string, std::string> sections;
  for (const v1::OpInfo& op : list.ops()) {
    std::string& rows = sections[op.category()];
    absl::StrAppend(&rows, "| `", cli::FormatSignature(op), "` | ", op.version(), " | ", Dtypes(op),
                    " | ", op.doc());
    for (const v1::OpInfo::Attr& attr : op.attrs())
      absl::StrAppend(&rows, "<br>`", attr.name(), "`: ", attr.doc());
    rows += " |\n";
  }
  std::string page =
      "# Op reference\n\n"
      "Generated from the registry by `./dev docs`. [Op rules](ops.md) has what all ops share.\n\n"
      "Inputs come first, optional ones in brackets; then attributes with their defaults. "
      "`<type>`\n"
      "marks a required attribute and `null` one that may be absent. *Float* is f16, bf16, f32 and "
      "f64;\n"
      "*integer* is i8, i16, i32, i64 and u8; *number* is both; *any* adds bool.\n";
  for (const auto& [category, rows] : sections) {
    absl::StrAppend(&page, "\n## ", category,
                    "\n\n| Op | Version | Dtypes | Result |\n|---|---|---|---|\n", rows);
  }
  ExpectFileIsCurrent("docs/op-reference.md", page);
}

TEST(Docs, TheListOfOnnxOperatorsMatchesTheImporter) {
  std::map<char, std::vector<absl::string_view>> by_letter = {{'C', {"Constant"}}, {'I', {"If"}}};
  for (const absl::string_view type : onnx::AllOperators().Types()) {
    by_letter[type[0]].push_back(type);
  }
  std::string page =
      "# ONNX operators\n\n"
      "Generated from the importer by `./dev docs`. A [model](models.md) may use these operators.\n"
      "A form of one that opmux lacks is refused by name.\n\n| Letter | Operators |\n|---|---|\n";
  for (auto& [letter, types] : by_letter) {
    std::ranges::sort(types);
    absl::StrAppend(&page, "| ", std::string(1, letter), " | `", absl::StrJoin(types, "`, `"),
                    "` |\n");
  }
  ExpectFileIsCurrent("docs/onnx.md", page);
}

}  // namespace
}  // namespace opmux::test
