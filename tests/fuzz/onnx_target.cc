#include <cstdlib>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "opmux/onnx/v1/onnx.pb.h"
#include "server/models/model_upload.h"
#include "server/models/onnx/operators.h"
#include "tests/fuzz/targets.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

class FuzzedImporter {
 public:
  bool Run(const std::string& bytes) {
    ModelUpload upload(catalog_, runner_.cpu(), budget_);
    absl::StatusOr<UploadProgress> progress =
        upload.Begin({ModelHeader::Source::kOnnx, {.name = kName}, bytes.size()});
    if (progress.ok())
      progress = upload.Append({reinterpret_cast<const std::byte*>(bytes.data()), bytes.size()});
    // A reply with text that is not UTF-8 could not be parsed.
    if (!std::ranges::all_of(progress.status().message(), absl::ascii_isprint)) std::abort();
    if (!progress.ok() || !progress->published) return false;
    const bool answered = Call(*runner_.registry.snapshot()->Exactly(kName, {}));
    if (!catalog_.Unregister(kName, {}).ok()) std::abort();
    return answered;
  }

 private:
  static constexpr const char* kName = "fuzzed.model";

  // With small inputs of the types that it declares.
  bool Call(const RegisteredOp& model) {
    BatchBuilder builder;
    Names inputs;
    Names outputs;
    for (const DeclaredType& type : model.composite->input_types) {
      Shape shape;
      for (const DeclaredType::Dim& dim : type.dims)
        shape.push_back(std::min<int64_t>(dim.size.value_or(2), 4));
      builder.Input(inputs.emplace_back(absl::StrCat("x", inputs.size())),
                    Values::Random(type.dtype.value_or(Dtype::kF32), shape, rng_, 0, 3));
    }
    while (outputs.size() < model.def->outputs.size())
      outputs.push_back(absl::StrCat("y", outputs.size()));
    const absl::StatusOr<Plan> plan = runner_.MakePlan(builder.Op(kName, inputs, outputs).batch);
    if (!plan.ok() || plan->peak_bytes > 4e6 || plan->PredictSeconds() > 0.05) return false;
    const absl::StatusOr<Outcome> outcome = runner_.Run(builder.batch, *plan);
    const Outcome::Result* failed = outcome.ok() ? outcome->FirstFailure() : nullptr;
    if (const absl::Status& status = failed != nullptr ? failed->fault.status : outcome.status();
        absl::IsInternal(status)) {
      std::cerr << status << "\n";
      std::abort();
    }
    return outcome.ok() && failed == nullptr;
  }

  Rng rng_{1};
  Runner runner_{cpu::SupportedTargets().back()};
  BufferPool pool_{runner_.cpu()};
  MemoryBudget budget_{16 << 20, pool_, {}};
  ConstantCopies copies_{runner_.cpu(), budget_};
  Planner planner_{{&runner_.cpu()}, {}, budget_, runner_.counters};
  Catalog catalog_{runner_.registry,
                   runner_.cpu(),
                   budget_,
                   {runner_.registry, planner_, copies_, budget_},
                   [](auto) {}};
};

int64_t OddNumber(Draw& draw) {
  constexpr std::array<int64_t, 16> kNumbers = {0, 0, 1, 1,  1,  1,  2,         2,
                                                2, 3, 4, -1, -1, -2, INT64_MAX, INT64_MIN};
  return draw() % 64 == 0 ? int64_t{1} << (draw() % 62) : kNumbers[draw() % kNumbers.size()];
}

// Adds an input or an initializer, and gives its name.
std::string AddOperand(onnx::v1::Graph& graph, Draw& draw) {
  std::string name = absl::StrCat("v", graph.input_size(), "_", graph.initializer_size());
  if (draw() % 3 == 0) {
    onnx::v1::Tensor& tensor = *graph.add_initializer();
    const bool floats = draw() % 4 == 0;
    tensor.set_name(name);
    tensor.set_data_type(floats ? 1 : 7);
    if (draw() % 4 != 0) tensor.add_dims(static_cast<int64_t>(draw() % 5));
    for (int64_t i = 0; i < Elements(tensor.dims()); ++i) {
      floats ? tensor.add_float_data(static_cast<float>(OddNumber(draw)))
             : tensor.add_int64_data(OddNumber(draw));
    }
    return name;
  }
  onnx::v1::ValueInfo& input = *graph.add_input();
  input.set_name(name);
  onnx::v1::ValueInfo::TensorType& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(std::array{1, 1, 1, 1, 1, 7, 9, 10}[draw() % 8]);
  type.mutable_shape();
  for (auto rank = std::array{0, 1, 2, 3, 3, 4, 4, 5}[draw() % 8]; rank > 0; --rank) {
    onnx::v1::ValueInfo::Dimension& dim = *type.mutable_shape()->add_dim();
    if (draw() % 3 == 0) dim.set_dim_value(static_cast<int64_t>(draw() % 5));
  }
  return name;
}

void AddAttribute(absl::string_view name, onnx::v1::Node& node, Draw& draw) {
  static const auto& words = *new std::vector<std::string>(absl::StrSplit(
      "linear cubic nearest reflect edge wrap SAME_UPPER VALID add max none sum border reflection "
      "align_corners tf_crop_and_resize not_larger bidirectional RIGHT CRD ij,jk ...ii->i "
      "abc,cb->a",
      ' '));
  onnx::v1::Attribute& attribute = *node.add_attribute();
  attribute.set_name(std::string(name));
  attribute.set_i(OddNumber(draw));
  attribute.set_f(static_cast<float>(OddNumber(draw)));
  attribute.set_s(words[draw() % words.size()]);
  for (auto count = draw() % 5; count > 0; --count) attribute.add_ints(OddNumber(draw));
}

}  // namespace

bool TryOnnx(const std::string& bytes) {
  static auto* const importer = new FuzzedImporter;
  return importer->Run(bytes);
}

std::string MutateOnnx(const std::string& bytes, Draw& draw) {
  onnx::v1::Model model;
  if (!model.ParseFromString(bytes) || model.graph().node_size() > 4 || draw() % 4 == 0)
    model.Clear();
  if (model.opset_import().empty())
    model.add_opset_import()->set_version(draw() % 2 == 0 ? 11 : 25);
  onnx::v1::Graph& graph = *model.mutable_graph();
  static const auto& types = *new std::vector(onnx::AllOperators().Types());
  const std::string type(types[draw() % types.size()]);
  const onnx::Operator& op = *onnx::AllOperators().Find(type);
  onnx::v1::Node& node = *graph.add_node();
  node.set_op_type(type);
  const size_t most = std::min<size_t>(op.inputs, 7);
  for (size_t count = draw() % 2 == 0 ? most : 1 + draw() % most; count > 0; --count) {
    const bool chained = !graph.output().empty() && draw() % 2 == 0;
    node.add_input(chained            ? graph.output(0).name()
                   : draw() % 12 == 0 ? ""
                                      : AddOperand(graph, draw));
  }
  for (const absl::string_view name : op.attributes) {
    if (draw() % (1 + op.attributes.size()) < 2) AddAttribute(name, node, draw);
  }
  graph.clear_output();
  do {
    node.add_output(absl::StrCat("y", graph.node_size(), "_", node.output_size()));
    graph.add_output()->set_name(*node.output().rbegin());
  } while (draw() % 8 == 0);
  return model.SerializeAsString();
}

}  // namespace opmux::test
