// Element types, and sets of them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace opmux {

enum class Dtype : uint8_t { kF32, kF64, kF16, kBF16, kI8, kI16, kI32, kI64, kU8, kBool };

inline constexpr std::array kAllDtypes = {Dtype::kF32, Dtype::kF64, Dtype::kF16, Dtype::kBF16,
                                          Dtype::kI8,  Dtype::kI16, Dtype::kI32, Dtype::kI64,
                                          Dtype::kU8,  Dtype::kBool};

constexpr size_t Index(Dtype dtype) { return static_cast<size_t>(dtype); }

constexpr int64_t SizeOf(Dtype dtype) {
  constexpr std::array<int8_t, kAllDtypes.size()> kSizes = {4, 8, 2, 2, 1, 2, 4, 8, 1, 1};
  return kSizes[Index(dtype)];
}

// The type that ops compute in: f32, f64, i32 or i64. Narrower dtypes widen to it on load.
constexpr Dtype ComputeDtype(Dtype dtype) {
  if (SizeOf(dtype) >= 4) return dtype;
  return dtype == Dtype::kF16 || dtype == Dtype::kBF16 ? Dtype::kF32 : Dtype::kI32;
}

absl::string_view Name(Dtype dtype);
std::optional<Dtype> ParseDtype(absl::string_view name);

class DtypeSet {
 public:
  constexpr DtypeSet() = default;
  constexpr DtypeSet(std::initializer_list<Dtype> dtypes) {
    for (const Dtype dtype : dtypes) bits_ |= 1U << Index(dtype);
  }

  constexpr bool contains(Dtype dtype) const { return ((bits_ >> Index(dtype)) & 1U) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr DtypeSet operator|(DtypeSet other) const { return DtypeSet(bits_ | other.bits_); }
  constexpr DtypeSet operator&(DtypeSet other) const { return DtypeSet(bits_ & other.bits_); }
  constexpr bool operator==(const DtypeSet&) const = default;

  // "f32, f64".
  std::string ToString() const;

 private:
  constexpr explicit DtypeSet(uint32_t bits) : bits_(bits) {}

  uint32_t bits_ = 0;
};

inline constexpr DtypeSet kHalves = {Dtype::kF16, Dtype::kBF16};
inline constexpr DtypeSet kFloats = kHalves | DtypeSet{Dtype::kF32, Dtype::kF64};
inline constexpr DtypeSet kIntegers = {Dtype::kI8, Dtype::kI16, Dtype::kI32, Dtype::kI64,
                                       Dtype::kU8};
inline constexpr DtypeSet kBools = {Dtype::kBool};
inline constexpr DtypeSet kNumbers = kFloats | kIntegers;
inline constexpr DtypeSet kAnyDtype = kNumbers | kBools;

}  // namespace opmux
