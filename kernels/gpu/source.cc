#include "kernels/gpu/source.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "kernels/core/element.h"
#include "kernels/gpu/driver.h"

namespace opmux::gpu {
namespace {

using absl::StrCat;
using absl::Substitute;

constexpr absl::string_view kCuda = R"(
#define KERNEL extern "C" __global__ void __launch_bounds__(LANES)
#define FUNCTION static __device__ __forceinline__
#define OUTLINED static __device__ __noinline__
#define GLOBAL
#define SHARED __shared__
#define RESTRICT __restrict__
#define ALIGNED(bytes) __align__(bytes)
#define UNROLL _Pragma("unroll")
#define GROUP blockIdx.x
#define LANE threadIdx.x
#define BARRIER() __syncthreads()
#define INFINITY __uint_as_float(0x7F800000u)
#define NAN __uint_as_float(0x7FC00000u)
#define as_uint __float_as_uint
#define as_float __uint_as_float
#define as_double __longlong_as_double
typedef long long i64;
typedef unsigned long long u64;
FUNCTION float from_f16(unsigned short h) {
  float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x;
}
FUNCTION unsigned short to_f16(float x) {
  unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;
}
)";

constexpr absl::string_view kOpenCl = R"(
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL __kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) void
#define FUNCTION static inline
#define OUTLINED static __attribute__((noinline))
#define GLOBAL __global
#define SHARED __local
#define RESTRICT restrict
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define UNROLL
#define GROUP get_group_id(0)
#define LANE get_local_id(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
typedef long i64;
typedef ulong u64;
FUNCTION float from_f16(ushort h) { return vload_half(0, (const half*)&h); }
FUNCTION ushort to_f16(float x) { ushort h; vstore_half_rte(x, 0, (half*)&h); return h; }
)";

constexpr absl::string_view kCommon = R"(
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef GLOBAL const i64* Words;

// Both pass NaN on.
#define MAXIMUM(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define MINIMUM(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

FUNCTION float from_bf16(u16 h) { return as_float((u32)h << 16); }
FUNCTION u16 to_bf16(float x) {
  const u32 bits = as_uint(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// These round to odd, so that rounding again to fewer digits is as good as rounding once.
FUNCTION float odd_float(double x) {
  const float nearest = (float)x;
  if (nearest == x || x != x) return nearest;
  return as_float((as_uint(nearest) - (fabs((double)nearest) > fabs(x))) | 1);
}
FUNCTION double odd_double(i64 x) {
  const bool exact = (x >> 53) == (x >> 63) || (x & 0x7FF) == 0;
  return (double)(exact ? x : (x & ~(i64)0x7FF) | 0x800);
}

// A GPU divides 32 bits many times faster than 64.
FUNCTION i64 quotient(i64 a, i64 b) { return (a | b) >> 32 == 0 ? (u32)a / (u32)b : a / b; }

// A walk is its rank, then the size and stride of each dimension from the innermost outwards.
FUNCTION i64 offset_of(Words walk, i64 position) {
  i64 offset = 0;
  for (i64 rank = *walk++; rank > 1; --rank, walk += 2) {
    const i64 outer = quotient(position, walk[0]);
    offset += (position - outer * walk[0]) * walk[1];
    position = outer;
  }
  return offset + position * walk[1];
}
FUNCTION Words after(Words walk) { return walk + 1 + 2 * walk[0]; }
)";

constexpr absl::string_view kEntry = R"(
KERNEL run(GLOBAL i64* RESTRICT table, i64 table_offset$0) {
  table += table_offset / 8;
  i64 group = GROUP;
  const int lane = LANE;
  // Every step has a group, and a small step just one, so the first guess is most often right.
  int beyond = min(table[0], group + 1);
  int member = table[2 * beyond - 1] <= group ? beyond - 1 : 0;
  while (beyond - member > 1) {
    const int middle = (member + beyond) / 2;
    if (table[1 + 2 * middle] <= group) member = middle; else beyond = middle;
  }
  group -= table[1 + 2 * member];
  GLOBAL i64* const report = table + table[2 + 2 * member];
$1  const Words arg = report + $2;
$3}
)";

}  // namespace

std::string Render(const KernelSource& source, Backend dialect) {
  std::string parameters;
  std::string offsets;
  for (int i = 0; i < source.buffers; ++i) {
    absl::StrAppend(&parameters, ", GLOBAL char* b", i);
    absl::StrAppend(&offsets, "  b", i, " += report[", kReportWords + i, "];\n");
  }
  return StrCat(
      "#define LANES ", kLanes, dialect == Backend::kCuda ? kCuda : kOpenCl, kCommon,
      source.definitions,
      Substitute(kEntry, parameters, offsets, kReportWords + source.buffers, source.body));
}

absl::string_view StoredType(Dtype dtype) {
  constexpr std::array kTypes = {"float", "double", "u16", "u16", "i8",
                                 "i16",   "i32",    "i64", "u8",  "u8"};
  return kTypes[Index(dtype)];
}

absl::string_view ComputeType(Dtype dtype) { return StoredType(ComputeDtype(dtype)); }

std::string Widen(Dtype dtype, absl::string_view stored) {
  if (kHalves.contains(dtype)) return StrCat("from_", Name(dtype), "(", stored, ")");
  return StrCat("(", ComputeType(dtype), ")(", stored, dtype == Dtype::kBool ? " != 0)" : ")");
}

std::string Narrow(Dtype dtype, absl::string_view value) {
  if (kHalves.contains(dtype)) return StrCat("to_", Name(dtype), "(", value, ")");
  return StrCat("(", StoredType(dtype), ")(", value, ")");
}

std::string Cast(Dtype from, Dtype to, absl::string_view variable) {
  from = ComputeDtype(from);
  if (to == Dtype::kBool) return StrCat("(", variable, " != 0)");
  if (kFloats.contains(from) && kIntegers.contains(to)) {
    // The highest may round up as a float, to the first value that is out of range.
    const IntegerRange range = RangeOf(to);
    return Substitute("($0 != $0 ? 0 : $0 <= ($1)$3 ? $3 : $0 >= ($1)$4 ? $4 : ($2)$0)", variable,
                      ComputeType(from), ComputeType(to), StrCat("(", range.lowest + 1, " - 1)"),
                      range.highest);
  }
  if (kHalves.contains(to) && from != Dtype::kF32) {
    return Substitute(from == Dtype::kI64 ? "odd_float(odd_double($0))" : "odd_float($0)",
                      variable);
  }
  return StrCat("(", ComputeType(to), ")", variable);
}

std::string DefineAccess(absl::string_view name, Dtype dtype) {
  return Substitute(R"(
typedef $1 $0;
typedef $2 $0_stored;
FUNCTION $0 load_$0(GLOBAL const char* buffer, i64 i) { return $3; }
FUNCTION void store_$0(GLOBAL char* buffer, i64 i, $0 v) { ((GLOBAL $2*)buffer)[i] = $4; }
)",
                    name, ComputeType(dtype), StoredType(dtype),
                    Widen(dtype, StrCat("((GLOBAL const ", StoredType(dtype), "*)buffer)[i]")),
                    Narrow(dtype, "v"));
}

}  // namespace opmux::gpu
