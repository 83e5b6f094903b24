// Builds a batch, or a composite op, from handles, so that no tensor is named by hand. A builder is
// for one thread and one Build, which reports the first mistake. The daemon checks ops and shapes.
//
//   opmux::BatchBuilder batch;
//   const auto x = batch.Input(opmux::MakeTensor<float>({3, -1, 2}));
//   const auto [values, indices] = batch.Op<2>("topk", {batch.Op("relu", {x})}, {{"k", 2}});
//   const int best = batch.Output(values);
//   absl::StatusOr<opmux::v1::ExecuteBatchRequest> request = std::move(batch).Build();
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "opmux/request.h"

namespace opmux {

// A tensor in one builder. A default one belongs to none.
class TensorHandle {
 private:
  friend class GraphBuilder;

  uint64_t builder_ = 0;
  size_t index_ = 0;
};

struct OpOptions {
  std::string version = {};  // As in v1::Op; the latest by default.
  std::string device = {};   // Overrides the batch's.
};

// What the two builders share.
class GraphBuilder {
 public:
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  TensorHandle Op(const std::string& op, const std::vector<TensorHandle>& inputs,
                  const OpAttrs& attrs = {}, const OpOptions& options = {}) {
    return Op(1, op, inputs, attrs, options).front();
  }

  // For an op with several outputs.
  template <size_t kOutputs>
  std::array<TensorHandle, kOutputs> Op(const std::string& op,
                                        const std::vector<TensorHandle>& inputs,
                                        const OpAttrs& attrs = {}, const OpOptions& options = {}) {
    std::array<TensorHandle, kOutputs> outputs;
    std::copy_n(Op(kOutputs, op, inputs, attrs, options).begin(), kOutputs, outputs.begin());
    return outputs;
  }

  // Likewise, where their number is not a constant.
  std::vector<TensorHandle> Op(size_t outputs, const std::string& op,
                               const std::vector<TensorHandle>& inputs, const OpAttrs& attrs = {},
                               const OpOptions& options = {});

 protected:
  GraphBuilder();
  GraphBuilder(GraphBuilder&&) = default;
  GraphBuilder& operator=(GraphBuilder&&) = default;
  ~GraphBuilder() = default;

  // A tensor that exists before the first op.
  TensorHandle AddSource() { return AddTensor(0); }

  // The tensor that has this name outside the graph.
  TensorHandle External(const std::string& name);

  // Checks the handle, and notes that the tensor is needed to the end.
  void MarkOutput(TensorHandle tensor);

  // Replaces the name that the builder made up.
  void Name(TensorHandle tensor, const std::string& name);

  // Writes the ops, with the names as they now are. NameOf may be called only if this succeeds.
  absl::Status Finish(google::protobuf::RepeatedPtrField<v1::Op>& ops);
  std::string NameOf(TensorHandle tensor) const;

 private:
  // Times count ops: the first op runs at 1.
  struct Slot {
    std::string name;  // Empty until the caller gives one.
    size_t made_at = 0;
    size_t last_read_at = 0;
  };
  struct Node {
    std::string op;
    std::vector<TensorHandle> inputs;
    std::vector<TensorHandle> outputs;
    OpAttrs attrs;
    OpOptions options;
  };

  TensorHandle AddTensor(size_t made_at);
  void Read(TensorHandle tensor, size_t at, const std::string& reader);
  bool Owns(TensorHandle tensor) const { return tensor.builder_ == id_; }
  void Assign(TensorHandle tensor, const std::string& name);
  void Fail(const std::string& why);

  uint64_t id_;
  std::vector<Slot> slots_;
  std::vector<Node> nodes_;
  std::map<std::string, TensorHandle> external_;
  std::map<std::string, TensorHandle> named_;
  absl::Status status_;
};

class BatchBuilder : public GraphBuilder {
 public:
  // From MakeTensor, MakeSharedTensor or the like.
  TensorHandle Input(v1::Tensor tensor);

  // What an earlier batch of the stream kept under this name.
  TensorHandle Kept(const std::string& name) { return External(name); }

  // Each returns the index of its result, for OutputOf. Without any, the results are the op outputs
  // that no op reads.
  int Output(TensorHandle tensor);
  int Output(TensorHandle tensor, v1::SharedSpan destination);

  // To replace a kept tensor, add every op that reads the old one before the op that makes the new.
  int Keep(TensorHandle tensor, const std::string& name);

  // Sends a composite along, for this batch's ops to use.
  void Define(v1::OpDefinition definition);

  // Set priority, device and the other options on the request.
  absl::StatusOr<v1::ExecuteBatchRequest> Build() &&;

 private:
  v1::ExecuteBatchRequest request_;
  std::vector<TensorHandle> inputs_;
  std::vector<TensorHandle> outputs_;
};

class DefinitionBuilder : public GraphBuilder {
 public:
  // The name has a dot: "vision.normalize".
  explicit DefinitionBuilder(const std::string& name, const std::string& version = "1.0.0");

  // The names of inputs and outputs are the op's signature, in the order of these calls.
  TensorHandle Input(const std::string& name);
  void Output(TensorHandle tensor, const std::string& name);

  TensorHandle Constant(v1::Tensor tensor);

  absl::StatusOr<v1::OpDefinition> Build() &&;

 private:
  v1::OpDefinition definition_;
  std::vector<TensorHandle> constants_;
};

}  // namespace opmux
