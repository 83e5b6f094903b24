#include "server/plan/steps.h"

#include <algorithm>

#include "kernels/core/element.h"
#include "kernels/core/status.h"
#include "server/graph/passes/fuse_elementwise.h"

namespace opmux {
namespace {

const TensorType& ScalarType(Dtype dtype) {
  static const auto& types = *[] {
    auto* all = new std::array<TensorType, kAllDtypes.size()>;
    for (const Dtype each : kAllDtypes) (*all)[Index(each)].dtype = each;
    return all;
  }();
  return types[Index(dtype)];
}

class StepBuilder : StepSources {
 public:
  StepBuilder(const StepSources& sources, Plan& plan)
      : StepSources(sources), plan_(plan), graph_(plan.graph) {}

  absl::Status Run() {
    AddGraphValues();
    plan_.steps.reserve(std::ranges::count(graph_.nodes, false, &Graph::Node::fused));
    for (int first = 0, end = 0; first < std::ssize(graph_.nodes); first = end) {
      end = EndOfStep(first);
      OPMUX_RETURN_IF_ERROR(AddStep(first, end));
    }
    plan_.outputs.reserve(graph_.outputs.size());
    for (const Graph::Output& output : graph_.outputs) plan_.outputs.push_back(Route(output));
    FormLaunches();
    return absl::OkStatus();
  }

 private:
  struct ValueState {
    int last_reader = kNone;  // A node. For an output, one beyond the last node.
    int launch = kNone;       // The launch that makes it.
  };

  void AddGraphValues() {
    plan_.values.reserve(graph_.values.size());
    for (size_t id = 0; id < graph_.values.size(); ++id) {
      const Graph::Value& value = graph_.values[id];
      plan_.values.push_back(
          {&value.type, value.type.bytes(), placement.values[id], value.constant, value.kept});
    }
    states_.resize(graph_.values.size());
    const int nodes = static_cast<int>(graph_.nodes.size());
    for (int node = 0; node < nodes; ++node) {
      for (const int id : graph_.nodes[node].inputs) states_[id].last_reader = node;
    }
    for (const Graph::Output& output : graph_.outputs) {
      if (output.fault == kNone) states_[output.value].last_reader = nodes;
    }
  }

  int AddValue(const Plan::Value& value) {
    states_.emplace_back();
    plan_.values.push_back(value);
    return static_cast<int>(plan_.values.size()) - 1;
  }

  // A plugin's kernel for an elementwise op runs by itself, and not as a part of a Program.
  bool RunsInProgram(int node) const {
    return graph_.nodes[node].def().kind == OpKind::kElementwise &&
           placement.nodes[node].kernel->element != nullptr;
  }

  // A fused cluster is cut where its nodes were placed apart, or where a GPU's Program is full.
  int EndOfStep(int first) const {
    if (!RunsInProgram(first)) return EndOfEpilogue(first);
    Accelerator* gpu = placement.nodes[first].gpu;
    size_t inputs = OperandCount(graph_.nodes[first]);
    int end = first + 1;
    for (; end < std::ssize(graph_.nodes) && graph_.nodes[end].fused; ++end) {
      if (placement.nodes[end].gpu != gpu || !RunsInProgram(end)) break;
      const auto made_here = [&](int id) { return graph_.values[id].producer >= first; };
      inputs += OperandCount(graph_.nodes[end]) -
                std::ranges::count_if(graph_.nodes[end].inputs, made_here);
      const size_t values = inputs + (end + 1 - first);
      if (inputs > Program::kMaxInputs || (gpu != nullptr && values > Program::kMaxValuesOnGpu)) {
        break;
      }
    }
    return end;
  }

  // A product takes the cluster that is fused to it only as a whole, and on the CPU.
  int EndOfEpilogue(int product) const {
    const auto fused = [&](int node) {
      return node < std::ssize(graph_.nodes) && graph_.nodes[node].fused;
    };
    const int first = product + 1;
    const auto [gpu, kernel] = placement.nodes[product];
    if (graph_.nodes[product].def().kind != OpKind::kGeneral || !fused(first) || gpu != nullptr ||
        kernel->from_plugin || placement.nodes[first].gpu != nullptr || !RunsInProgram(first)) {
      return first;
    }
    const int end = EndOfStep(first);
    return fused(end) ? first : end;
  }

  // The node's inputs, and then a new scalar for each of its float attributes.
  Ids OperandsOf(const Graph::Node& node) {
    Ids operands = node.inputs;
    for (const AttrDef& attr : node.def().attrs) {
      if (attr.type != AttrType::kFloat) continue;
      const TensorType& type = ScalarType(ComputeDtype(node.dtype));
      Plan::Value value = {&type, type.bytes()};
      StoreDouble(type.dtype, node.attrs().Float(attr.name),
                  reinterpret_cast<std::byte*>(&value.attribute.emplace()));
      operands.push_back(AddValue(value));
    }
    return operands;
  }

  // Also gives the step its inputs and outputs.
  Program ProgramOf(int first, int end, Plan::Step& step) {
    Program program;
    absl::InlinedVector<Ids, 2> operands;
    absl::InlinedVector<int, 8> numbered;  // The plan's value for each of the program's.
    const auto number = [&](int id) { return std::ranges::find(numbered, id) - numbered.begin(); };
    for (int node = first; node < end; ++node) {
      for (const int id : operands.emplace_back(OperandsOf(graph_.nodes[node]))) {
        const bool made_here =
            id < std::ssize(graph_.values) && graph_.values[id].producer >= first;
        if (made_here || number(id) < std::ssize(numbered)) continue;
        numbered.push_back(id);
        step.inputs.push_back(id);
        program.inputs.push_back(plan_.values[id].type->dtype);
      }
    }
    for (int index = first; index < end; ++index) {
      const Graph::Node& node = graph_.nodes[index];
      const int result = node.outputs[0];
      Program::Instruction instruction = {.op = &node.def(),
                                          .kernel = placement.nodes[index].kernel->element.get(),
                                          .dtype = node.dtype,
                                          .result = graph_.values[result].type.dtype,
                                          .variant = VariantOf(node)};
      instruction.approximate =
          batch.fast && instruction.kernel->HasApproximation(node.dtype, instruction.variant);
      for (const int id : operands[index - first]) {
        instruction.operands[instruction.operand_count++] = number(id);
      }
      program.instructions.push_back(instruction);
      if (states_[result].last_reader >= end || index + 1 == end) {
        program.outputs.push_back(numbered.size());
        step.outputs.push_back(result);
      }
      numbered.push_back(result);
    }
    return program;
  }

  absl::Status AddStep(int first, int end) {
    const Graph::Node& node = graph_.nodes[first];
    const auto [gpu, kernel] = placement.nodes[first];
    Plan::Step step = {.first_node = first};
    std::optional<Program> program;
    if (RunsInProgram(first)) {
      program = ProgramOf(first, end, step);
    } else if (end > first + 1) {
      program = ProgramOf(first + 1, end, step);
      const auto* made = std::ranges::find(step.inputs, node.outputs[0]);
      program->producer = {kernel->kernel, static_cast<uint8_t>(node.inputs.size()),
                           static_cast<uint8_t>(made - step.inputs.begin())};
      step.inputs.erase(made);
      step.inputs.insert(step.inputs.begin(), node.inputs.begin(), node.inputs.end());
      step.attrs = &node.attrs();
    } else {
      step.inputs = node.inputs;
      step.outputs = node.outputs;
      step.attrs = &node.attrs();
    }
    OPMUX_ASSIGN_OR_RETURN(step.kernel, kernels.Get({{&node, static_cast<size_t>(end - first)},
                                                     devices[gpu],
                                                     gpu,
                                                     *kernel,
                                                     program ? &*program : nullptr}));
    for (int& id : step.inputs) id = CopyOn(gpu, id, first);
    absl::InlinedVector<TensorRef, 8> refs(step.inputs.size() + step.outputs.size());
    const auto known_data = [this](int id) { return KnownData(plan_.values[id]); };
    if (const KernelCall call = CallOf(plan_, step, known_data, refs.data()); call.HasElements()) {
      step.work = node.work;
      step.scratch_bytes = step.kernel->kernel->ScratchBytes(call, devices[gpu].threads());
      if (std::optional<Packing> packing = step.kernel->kernel->PackingFor(call)) {
        step.packing = static_cast<int>(plan_.packings.size());
        const Constant* constant = plan_.values[step.inputs[packing->input]].constant;
        plan_.packings.push_back({constant, *std::move(packing)});
      }
    }
    const bool small = std::ranges::all_of(
        refs, [this](const TensorRef& ref) { return ref.elements() < options.small_elements; });
    plan_.ops += end - first;
    plan_.small_tensors &= small;
    Append(std::move(step), options.share_launches && RunsInProgram(first) && small);
    return absl::OkStatus();
  }

  static std::byte* KnownData(const Plan::Value& value) {
    const bool known = value.constant != nullptr && value.gpu == nullptr;
    return known ? value.constant->host().buffer.get() : nullptr;
  }

  // A step joins the last launch of its kernel if its inputs are ready by then.
  void Append(Plan::Step step, bool may_share) {
    step.launch = launches_;
    if (may_share) {
      int& open = open_launches_.try_emplace(step.kernel.get(), launches_).first->second;
      const auto ready = [&](int id) { return states_[id].launch < open; };
      if (!std::ranges::all_of(step.inputs, ready)) open = launches_;
      step.launch = open;
    }
    if (step.launch == launches_) ++launches_;
    for (const int id : step.outputs) states_[id].launch = step.launch;
    plan_.steps.push_back(std::move(step));
  }

  // A value that is kept stays where it is, but an input goes to the batch's device.
  Plan::Output Route(const Graph::Output& wanted) {
    Plan::Output output = {wanted.name, wanted.value, wanted.destination, wanted.fault};
    if (output.fault != kNone) return output;
    absl::StatusOr<Accelerator*> to = nullptr;
    if (output.destination == Destination::kKept) {
      const bool moves = output.value < std::ssize(batch.inputs) && !batch.device.empty();
      to = moves ? PlaceBound(batch.device, devices) : plan_.values[output.value].gpu;
    }
    if (to.ok()) {
      output.value = CopyOn(*to, output.value, graph_.values[output.value].producer);
    } else {
      const std::string context = absl::StrCat("output ", Quote(output.name));
      output.fault = graph_.AddFault({WithContext(to.status(), context)});
    }
    return output;
  }

  // The value's copy on `gpu`, or on the host. It adds the transfers that this takes, for `node`.
  int CopyOn(Accelerator* gpu, int id, int node) {
    Accelerator* from = plan_.values[id].gpu;
    if (from == gpu) return id;
    if (const auto found = copies_.find({id, gpu}); found != copies_.end()) return found->second;
    const int source = gpu == nullptr ? id : CopyOn(nullptr, id, node);
    const Plan::Value original = plan_.values[id];
    const int copy = copies_[{id, gpu}] =
        AddValue({original.type, original.bytes, gpu, original.constant});
    if (original.constant != nullptr) return copy;  // ConstantCopies uploads it once for all plans.
    Plan::Step step = {.kernel = gpu != nullptr ? kernels.GetTransfer(*gpu, Direction::kUpload)
                                                : kernels.GetTransfer(*from, Direction::kDownload),
                       .first_node = node,
                       .inputs = {source},
                       .outputs = {copy},
                       .work = static_cast<double>(original.bytes)};
    // A large upload waits until it is needed, which keeps the peak low.
    constexpr int64_t kLargestEarlyUpload = 256 << 10;
    Append(std::move(step), /*may_share=*/gpu == nullptr || original.bytes <= kLargestEarlyUpload);
    return copy;
  }

  void FormLaunches() {
    std::vector<Plan::Step>& steps = plan_.steps;
    if (!std::ranges::is_sorted(steps, {}, &Plan::Step::launch)) {
      std::ranges::sort(steps, {}, [](const Plan::Step& step) {
        return std::tuple(step.launch, step.first_node, step.outputs[0]);
      });
    }
    plan_.launches.reserve(launches_);
    for (int i = 0; i < std::ssize(steps); ++i) {
      if (steps[i].launch == std::ssize(plan_.launches)) plan_.launches.push_back({i});
      plan_.launches.back().end = i + 1;
    }
  }

  Plan& plan_;
  Graph& graph_;
  absl::InlinedVector<ValueState, 8> states_;
  int launches_ = 0;
  absl::flat_hash_map<const PreparedKernel*, int> open_launches_;
  absl::flat_hash_map<std::pair<int, Accelerator*>, int> copies_;
};

}  // namespace

uint8_t VariantOf(const Graph::Node& node) {
  for (const AttrDef& attr : node.def().attrs) {
    if (attr.choices.empty()) continue;
    return std::ranges::find(attr.choices, node.attrs().String(attr.name)) - attr.choices.begin();
  }
  return 0;
}

absl::Status AddSteps(const StepSources& sources, Plan& plan) {
  return StepBuilder(sources, plan).Run();
}

}  // namespace opmux
