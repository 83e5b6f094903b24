// Einsum, as a product of its operands from left to right.
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "server/models/onnx/operators.h"

namespace opmux::onnx {
namespace {

// A tensor with a letter for each axis. Those of an ellipsis are digits, counted from its end.
struct Term {
  int64_t SizeOf(absl::string_view some) const {
    int64_t size = 1;
    for (const char letter : some) size *= value.dim(static_cast<int64_t>(letters.find(letter)));
    return size;
  }

  Value InOrder(absl::string_view wanted) const {
    Shape order;
    for (const char letter : wanted) order.push_back(static_cast<int64_t>(letters.find(letter)));
    return value.Permute(order);
  }

  Value value;
  std::string letters;
};

std::string ExpandEllipsis(absl::string_view letters, int64_t axes) {
  if (axes < 0 || axes > kMaxRank) Fail("the equation does not fit its inputs' ranks");
  std::string digits;
  while (axes-- > 0) digits.push_back(static_cast<char>('0' + axes));
  return absl::StrReplaceAll(letters, {{"...", digits}});
}

std::string Filter(absl::string_view letters, absl::string_view others, bool among) {
  std::string kept;
  for (const char letter : letters) {
    if (absl::StrContains(others, letter) == among) kept.push_back(letter);
  }
  return kept;
}

// Takes the diagonal for a repeated letter, and sums over each letter that is not needed later.
Term Simplify(Term term, absl::string_view needed) {
  for (int axis = term.value.rank(); axis-- > 0;) {
    const Value x = term.value;
    const int first = static_cast<int>(term.letters.find(term.letters[axis]));
    if (first < axis) {
      if (x.dim(first) != x.dim(axis)) Fail("a repeated letter has two sizes");
      Shape shape = x.shape();
      shape[axis] = 1;
      const Value index = x.emitter().Arange(x.dim(first)).Along(first, x.rank()).Expand(shape);
      term.value = Op("gather", {x, index}, {{"dim", axis}}).At(axis, 0);
    } else if (!absl::StrContains(needed, term.letters[axis])) {
      term.value = x("sum", {{"dim", axis}}).To(x.dtype());
    } else {
      continue;
    }
    term.letters.erase(axis, 1);
  }
  return term;
}

Term Contract(Term a, Term b, absl::string_view needed) {
  const std::string shared = Filter(a.letters, b.letters, true);
  for (const auto& [own, other] : {std::pair(&a, &b), {&b, &a}}) {
    Shape shape = own->value.shape();
    for (const char letter : shared) {
      int64_t& size = shape[own->letters.find(letter)];
      if (size == 1) size = other->SizeOf({&letter, 1});
      if (size != other->SizeOf({&letter, 1}) && other->SizeOf({&letter, 1}) != 1)
        Fail("a letter has two sizes");
    }
    own->value = own->value.Expand(shape);
  }
  const std::string batch = Filter(shared, needed, true);
  const std::string inner = Filter(shared, needed, false);
  const std::string rows = Filter(a.letters, shared, false);
  const std::string columns = Filter(b.letters, shared, false);
  const auto matrices = [&](const Term& term, const std::string& outer) {
    return term.InOrder(batch + outer + inner)
        .Reshape({term.SizeOf(batch), term.SizeOf(outer), term.SizeOf(inner)});
  };
  Shape shape;
  for (const char letter : batch + rows) shape.push_back(a.SizeOf({&letter, 1}));
  for (const char letter : columns) shape.push_back(b.SizeOf({&letter, 1}));
  return {Matmul(matrices(a, rows), matrices(b, columns), false, true).Reshape(shape),
          batch + rows + columns};
}

Results Einsum(Node& n) {
  constexpr size_t kLongest = 1024;
  const Attribute* attribute = n.Find("equation");
  if (attribute == nullptr || attribute->s.size() > kLongest)
    Fail("it needs an equation of at most ", kLongest, " letters");
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(attribute->s, {{" ", ""}}), "->");
  const std::vector<std::string> given = absl::StrSplit(sides[0], ',');
  const auto well_formed = [](const std::string& letters) {
    return std::ranges::all_of(absl::StrReplaceAll(letters, {{"...", ""}}), absl::ascii_isalpha);
  };
  if (sides.size() > 2 || given.size() != n.inputs.size() ||
      !std::ranges::all_of(given, well_formed) || (sides.size() == 2 && !well_formed(sides[1]))) {
    Fail("the equation ", QuoteBytes(attribute->s), " does not fit its inputs");
  }
  std::vector<Term> terms;
  std::string all;
  int64_t ellipsis = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    const int64_t axes =
        absl::StrContains(given[i], "...") ? n[i].rank() + 3 - std::ssize(given[i]) : 0;
    ellipsis = std::max(ellipsis, axes);
    terms.push_back({n[i], ExpandEllipsis(given[i], axes)});
    if (std::ssize(terms[i].letters) != n[i].rank())
      Fail("the equation does not fit its inputs' ranks");
    all += terms[i].letters;
  }
  std::string result = ExpandEllipsis(sides.size() == 2 ? sides[1] : "...", ellipsis);
  for (char letter = 'A'; letter <= 'z' && sides.size() == 1; ++letter) {
    if (std::ranges::count(all, letter) == 1) result.push_back(letter);
  }
  if (!Filter(result, all, false).empty())
    Fail("the equation's result has a letter that no input has");
  Term product;
  for (size_t i = 0; i < terms.size(); ++i) {
    all.erase(0, terms[i].letters.size());
    const Term next = Simplify(terms[i], product.letters + all + result);
    product = i == 0 ? next : Contract(product, next, all + result);
  }
  return product.InOrder(result);
}

}  // namespace

void AddEinsum(OperatorTable& table) {
  table.AddInF32("Einsum", OperatorTable::kAny, "equation", Einsum);
}

}  // namespace opmux::onnx
