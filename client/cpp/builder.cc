#include "opmux/builder.h"

#include <atomic>
#include <limits>

#include "absl/strings/str_cat.h"

namespace opmux {
namespace {

// Begins the names that a builder makes up, and no others.
constexpr char kMadeUp = '%';

uint64_t NextBuilderId() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

}  // namespace

GraphBuilder::GraphBuilder() : id_(NextBuilderId()) {}

std::vector<TensorHandle> GraphBuilder::Op(size_t outputs, const std::string& op,
                                           const std::vector<TensorHandle>& inputs,
                                           const OpAttrs& attrs, const OpOptions& options) {
  const size_t now = nodes_.size() + 1;
  for (const TensorHandle input : inputs) Read(input, now, op);
  std::vector<TensorHandle> made(outputs);
  for (TensorHandle& output : made) output = AddTensor(now);
  nodes_.push_back({op, inputs, made, attrs, options});
  return made;
}

TensorHandle GraphBuilder::External(const std::string& name) {
  const auto [entry, added] = external_.try_emplace(name);
  if (added) Assign(entry->second = AddSource(), name);
  return entry->second;
}

void GraphBuilder::MarkOutput(TensorHandle tensor) {
  Read(tensor, std::numeric_limits<size_t>::max(), "an output");
}

void GraphBuilder::Name(TensorHandle tensor, const std::string& name) {
  if (!Owns(tensor) || (!name.empty() && slots_[tensor.index_].name == name)) return;
  Assign(tensor, name);
  if (!named_.emplace(name, tensor).second) {
    Fail(absl::StrCat("two tensors are named \"", name, "\""));
  }
}

absl::Status GraphBuilder::Finish(google::protobuf::RepeatedPtrField<v1::Op>& ops) {
  // On the wire a new tensor hides the kept one of its name, so a later op would read the wrong
  // one.
  for (const auto& [name, old] : external_) {
    const auto replacement = named_.find(name);
    if (replacement != named_.end() &&
        slots_[old.index_].last_read_at > slots_[replacement->second.index_].made_at) {
      Fail(absl::StrCat("the kept \"", name,
                        "\" is read after the tensor that replaces it is made; read it earlier, or "
                        "keep the new one under another name"));
    }
  }
  if (!status_.ok()) return status_;
  for (const Node& node : nodes_) {
    v1::Op& op = *ops.Add();
    op.set_op(node.op);
    op.set_version(node.options.version);
    op.set_device(node.options.device);
    for (const TensorHandle input : node.inputs) op.add_inputs(NameOf(input));
    for (const TensorHandle output : node.outputs) op.add_outputs(NameOf(output));
    for (const auto& [name, attr] : node.attrs)
      (*op.mutable_attrs()->mutable_fields())[name] = attr.value();
  }
  return absl::OkStatus();
}

std::string GraphBuilder::NameOf(TensorHandle tensor) const {
  const std::string& name = slots_[tensor.index_].name;
  return name.empty() ? kMadeUp + std::to_string(tensor.index_) : name;
}

TensorHandle GraphBuilder::AddTensor(size_t made_at) {
  TensorHandle tensor;
  tensor.builder_ = id_;
  tensor.index_ = slots_.size();
  slots_.push_back({.made_at = made_at});
  return tensor;
}

void GraphBuilder::Read(TensorHandle tensor, size_t at, const std::string& reader) {
  if (!Owns(tensor))
    return Fail(absl::StrCat(reader, " was given a handle that is not from this builder"));
  size_t& last = slots_[tensor.index_].last_read_at;
  last = std::max(last, at);
}

void GraphBuilder::Assign(TensorHandle tensor, const std::string& name) {
  std::string& own = slots_[tensor.index_].name;
  if (name.empty() || name.front() == kMadeUp) {
    Fail(absl::StrCat("the name \"", name,
                      "\" is empty, or begins with %, as only the builder's own may"));
  } else if (!own.empty()) {
    Fail(absl::StrCat("the tensor \"", own, "\" cannot also be named \"", name, "\""));
  } else {
    own = name;
  }
}

void GraphBuilder::Fail(const std::string& why) { status_.Update(absl::InvalidArgumentError(why)); }

TensorHandle BatchBuilder::Input(v1::Tensor tensor) {
  *request_.add_inputs() = std::move(tensor);
  return inputs_.emplace_back(AddSource());
}

int BatchBuilder::Output(TensorHandle tensor) {
  MarkOutput(tensor);
  outputs_.push_back(tensor);
  request_.add_outputs();
  return request_.outputs_size() - 1;
}

int BatchBuilder::Output(TensorHandle tensor, v1::SharedSpan destination) {
  const int index = Output(tensor);
  *request_.mutable_outputs(index)->mutable_shared() = std::move(destination);
  return index;
}

int BatchBuilder::Keep(TensorHandle tensor, const std::string& name) {
  const int index = Output(tensor);
  request_.mutable_outputs(index)->set_keep(true);
  Name(tensor, name);
  return index;
}

void BatchBuilder::Define(v1::OpDefinition definition) {
  *request_.add_definitions() = std::move(definition);
}

absl::StatusOr<v1::ExecuteBatchRequest> BatchBuilder::Build() && {
  if (absl::Status status = Finish(*request_.mutable_ops()); !status.ok()) return status;
  for (int i = 0; i < request_.inputs_size(); ++i)
    request_.mutable_inputs(i)->set_name(NameOf(inputs_[i]));
  for (int i = 0; i < request_.outputs_size(); ++i)
    request_.mutable_outputs(i)->set_name(NameOf(outputs_[i]));
  return std::move(request_);
}

DefinitionBuilder::DefinitionBuilder(const std::string& name, const std::string& version) {
  definition_.set_name(name);
  definition_.set_version(version);
}

TensorHandle DefinitionBuilder::Input(const std::string& name) {
  const TensorHandle tensor = AddSource();
  Name(tensor, name);
  definition_.add_inputs(name);
  return tensor;
}

void DefinitionBuilder::Output(TensorHandle tensor, const std::string& name) {
  MarkOutput(tensor);
  Name(tensor, name);
  definition_.add_outputs(name);
}

TensorHandle DefinitionBuilder::Constant(v1::Tensor tensor) {
  *definition_.add_constants() = std::move(tensor);
  return constants_.emplace_back(AddSource());
}

absl::StatusOr<v1::OpDefinition> DefinitionBuilder::Build() && {
  if (absl::Status status = Finish(*definition_.mutable_body()); !status.ok()) return status;
  for (int i = 0; i < definition_.constants_size(); ++i)
    definition_.mutable_constants(i)->set_name(NameOf(constants_[i]));
  return std::move(definition_);
}

}  // namespace opmux
