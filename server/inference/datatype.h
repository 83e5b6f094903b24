// The protocol's names for our dtypes.
#pragma once

#include "inference/model_config.pb.h"
#include "kernels/core/dtype.h"
#include "kernels/core/status.h"

namespace opmux::inference {

namespace pb = ::inference;

inline pb::DataType DataTypeOf(Dtype dtype) {
  constexpr std::array kTypes = {pb::TYPE_FP32,  pb::TYPE_FP64,  pb::TYPE_FP16,  pb::TYPE_BF16,
                                 pb::TYPE_INT8,  pb::TYPE_INT16, pb::TYPE_INT32, pb::TYPE_INT64,
                                 pb::TYPE_UINT8, pb::TYPE_BOOL};
  return kTypes[Index(dtype)];
}

inline const char* DatatypeOf(Dtype dtype) {
  constexpr std::array kNames = {"FP32",  "FP64",  "FP16",  "BF16",  "INT8",
                                 "INT16", "INT32", "INT64", "UINT8", "BOOL"};
  return kNames[Index(dtype)];
}

inline absl::StatusOr<Dtype> ParseDatatype(absl::string_view name) {
  for (const Dtype dtype : kAllDtypes) {
    if (name == DatatypeOf(dtype)) return dtype;
  }
  if (name == "UINT16" || name == "UINT32" || name == "UINT64" || name == "BYTES") {
    return absl::UnimplementedError(absl::StrCat("opmux does not serve the datatype ", name));
  }
  return Invalid("its datatype is ", Quote(name), ", but must be one such as FP32 or INT64");
}

}  // namespace opmux::inference
