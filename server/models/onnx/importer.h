// Makes a model of an ONNX file, in three steps:
//
//   importer.cc   parses the file, within the memory budget
//   flatten.cc    inlines its functions, orders its nodes and numbers their values (FlatGraph)
//   lowering.cc   turns the nodes into our ops, for each set of input types that is planned
//
// Each other file here lowers a family of ONNX's operators.
#pragma once

#include <deque>

#include "server/memory/weight_store.h"
#include "server/models/compose.h"

namespace opmux::onnx {

inline constexpr uint64_t kLargestFile = (uint64_t{1} << 31) - 2;  // Protobuf's own limit.

struct FileChunk {
  Buffer data;
  int64_t bytes;
};
using FileChunks = std::deque<FileChunk>;

// A tensor's elements that lie in another file. The daemon never opens a path that a model names.
struct ExternalData {
  std::string location;
  uint64_t offset;
  int64_t bytes;
  std::byte* destination;
};

struct Imported {
  SharedOp op;  // It must not be used until the external data has been filled in.
  std::vector<ExternalData> external_data;
};

// `heading` gives the name, the version and the descriptions. Each chunk is freed once it has been
// parsed. What the daemon lacks is UNIMPLEMENTED, all in one message.
absl::StatusOr<Imported> Import(FileChunks file, const Definition& heading,
                                const RegistrySnapshot& registry, WeightStore& store);

}  // namespace opmux::onnx
