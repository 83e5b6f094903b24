#include "kernels/gpu/ops/map.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"

namespace opmux::gpu {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::SubstituteAndAppend;

constexpr int kPacksPerLane = 4;

// The arguments are the element count and then a word for each input: one of these, or where its
// walk is. Buffers are padded, so a whole pack can be read and written at the end too.
constexpr int64_t kDense = 0;
constexpr int64_t kScalar = -1;

// Inlined at each use, it would be most of the kernel, and of the time to compile it.
constexpr absl::string_view kLocate =
    "OUTLINED i64 locate(Words walk, i64 position) { return offset_of(walk, position); }\n";

constexpr absl::string_view kPack = R"(
typedef struct ALIGNED($1) { $0 v[PACK]; } Pack_$0;
FUNCTION Pack_$0 fetch_$0(GLOBAL const char* buffer, Words arg, i64 how, i64 at) {
  GLOBAL const $0* x = (GLOBAL const $0*)buffer;
  i64 stride = how == 0;
  if (how > 0) {
    const Words walk = arg + how;
    stride = walk[2];
    if (walk[1] % PACK != 0) {
      Pack_$0 scattered;
      UNROLL for (int j = 0; j < PACK; ++j) {
        scattered.v[j] = x[locate(walk, min(at + j, arg[0] - 1))];
      }
      return scattered;
    }
    x += locate(walk, at);
  } else {
    x += stride * at;
  }
  if (stride == 1) return *(GLOBAL const Pack_$0*)x;
  Pack_$0 repeated;
  UNROLL for (int j = 0; j < PACK; ++j) repeated.v[j] = *x;
  return repeated;
}
)";

constexpr absl::string_view kMapBody = R"(
  const i64 count = arg[0];
  const i64 end = min(count, (group + 1) * (LANES * PACK * $0));
  for (i64 at = (group * (LANES * $0) + lane) * PACK; at < end; at += LANES * PACK) {
$1    UNROLL for (int j = 0; j < PACK; ++j) {
      bool failed = false;
$2      if (failed && at + j < count) report[0] = 1;
    }
$3  }
)";

int PackOf(const MapText& text) {
  int64_t widest = 1;
  for (const Dtype dtype : text.inputs) widest = std::max(widest, SizeOf(dtype));
  for (const Dtype dtype : text.outputs) widest = std::max(widest, SizeOf(dtype));
  return static_cast<int>(16 / widest);
}

}  // namespace

Map::Map(const MapText& text) : pack_(PackOf(text)), inputs_(text.inputs.size()) {
  source_.definitions = StrCat("#define PACK ", pack_, "\n", kLocate);
  std::vector<absl::string_view> defined;
  const auto type_of = [&](Dtype dtype) {
    const absl::string_view type = StoredType(dtype);
    if (std::ranges::count(defined, type) == 0) {
      SubstituteAndAppend(&source_.definitions, kPack, type, pack_ * SizeOf(dtype));
      defined.push_back(type);
    }
    return type;
  };
  std::string before;
  std::string each;
  std::string after;
  for (const Dtype dtype : text.inputs) {
    const int i = source_.buffers++;
    SubstituteAndAppend(&before, "    const Pack_$0 p$1 = fetch_$0(b$1, arg, arg[$2], at);\n",
                        type_of(dtype), i, i + 1);
    SubstituteAndAppend(&each, "      const $0 v$1 = $2;\n", ComputeType(dtype), i,
                        Widen(dtype, StrCat("p", i, ".v[j]")));
  }
  StrAppend(&each, text.statements);
  for (size_t output = 0; output < text.outputs.size(); ++output) {
    const int i = source_.buffers++;
    const absl::string_view type = type_of(text.outputs[output]);
    SubstituteAndAppend(&before, "    Pack_$0 p$1;\n", type, i);
    SubstituteAndAppend(&each, "      p$0.v[j] = $1;\n", i,
                        Narrow(text.outputs[output], text.results[output]));
    SubstituteAndAppend(&after, "    *(GLOBAL Pack_$0*)((GLOBAL $0*)b$1 + at) = p$1;\n", type, i);
  }
  source_.body = absl::Substitute(kMapBody, kPacksPerLane, before, each, after);
}

Dispatch Map::Begin(ShapeView shape) const {
  const int64_t count = Elements(shape);
  Dispatch dispatch = {source_, {}, CeilDiv(count, int64_t{kLanes} * kPacksPerLane * pack_)};
  dispatch.arguments.resize(1 + inputs_, kDense);
  dispatch.arguments[0] = count;
  return dispatch;
}

void Map::AddInput(Dispatch& dispatch, ShapeView shape, ShapeView input, Address address) {
  dispatch.buffers.push_back(address);
  Words& words = dispatch.arguments;
  const int64_t elements = Elements(input);
  if (elements == words[0]) return;
  words[dispatch.buffers.size()] = elements == 1 ? kScalar : std::ssize(words);
  if (elements > 1) words.Add(Walk(shape, BroadcastStrides(input, shape)));
}

}  // namespace opmux::gpu
