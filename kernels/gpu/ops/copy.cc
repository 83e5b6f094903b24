#include "kernels/gpu/ops/copy.h"

#include "absl/strings/str_cat.h"

namespace opmux::gpu {
namespace {

constexpr int64_t kElementsPerGroup = 4 * kLanes;

// With `fill`, it reads an argument in place of b1.
KernelSource SourceFor(int64_t width) {
  return {2,
          absl::StrCat(
              "#define SPAN ", kElementsPerGroup, "\ntypedef ",
              width == 16 ? "struct ALIGNED(16) { u64 low, high; }" : absl::StrCat("u", 8 * width),
              " Element;\n#define FILLING ", width == 16 ? "{0, 0}" : "arg[2]", "\n"),
          R"(
  const bool fill = arg[1];
  const Element filling = FILLING;
  const Words to = arg + 3, from = after(to);
  for (i64 at = group * SPAN + lane; at < min(arg[0], (group + 1) * SPAN); at += LANES) {
    ((GLOBAL Element*)b0)[offset_of(to, at)] =
        fill ? filling : ((GLOBAL const Element*)b1)[offset_of(from, at)];
  }
)"};
}

bool MovesInPairs(const Strided& layout) {
  const auto even = [](const Walk::Dim& dim) { return dim.stride % 2 == 0; };
  return layout.offset % 2 == 0 && layout.walk.inner().stride == 1 &&
         layout.walk.inner().size % 2 == 0 &&
         std::ranges::all_of(layout.walk.dims().subspan(1), even);
}

Strided InPairs(const Strided& layout) {
  Shape sizes = {layout.walk.inner().size / 2};
  Shape strides = {1};
  for (const Walk::Dim& dim : layout.walk.dims().subspan(1)) {
    sizes.insert(sizes.begin(), dim.size);
    strides.insert(strides.begin(), dim.stride / 2);
  }
  return {layout.offset / 2, Walk(sizes, strides)};
}

void Run(Commands& commands, const Copy& copy, bool fill, int64_t element) {
  if (copy.count == 0) return;
  commands.Run(
      {.source = SourceFor(copy.width),
       .buffers = {copy.to + copy.to_layout.offset * copy.width,
                   copy.from + copy.from_layout.offset * copy.width},
       .groups = CeilDiv(copy.count, kElementsPerGroup),
       .arguments =
           Words{copy.count, fill, element}.Add(copy.to_layout.walk).Add(copy.from_layout.walk),
       .independent = copy.independent});
}

}  // namespace

void RunCopy(Commands& commands, Copy copy) {
  while (copy.width < 16 && MovesInPairs(copy.to_layout) && MovesInPairs(copy.from_layout)) {
    copy.width *= 2;
    copy.count /= 2;
    copy.to_layout = InPairs(copy.to_layout);
    copy.from_layout = InPairs(copy.from_layout);
  }
  Run(commands, copy, /*fill=*/false, 0);
}

void RunFill(Commands& commands, const Array& y, int64_t element) {
  const int64_t count = Elements(y.shape);
  Run(commands, {SizeOf(y.dtype), count, y.address, Dense(count), {}, Dense(count)}, /*fill=*/true,
      element);
}

}  // namespace opmux::gpu
