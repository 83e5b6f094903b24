#include "server/inference/infer_call.h"

#include <deque>
#include <numeric>

#include "server/inference/tensor_io.h"

namespace opmux::inference {
namespace {

// The reply repeats it.
constexpr size_t kLongestId = 4096;

// For each of `given`, its place among the model's inputs or outputs.
template <class Named>
absl::StatusOr<std::vector<size_t>> PlacesOf(const std::vector<Named>& given,
                                             absl::Span<const ArgDef> all, const char* kind) {
  std::vector<size_t> places;
  if (given.empty() || std::ranges::equal(given, all, {}, &Named::name, &ArgDef::name)) {
    places.resize(given.size());
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  absl::flat_hash_map<absl::string_view, size_t> unused;
  for (size_t i = 0; i < all.size(); ++i) unused.emplace(all[i].name, i);
  for (const Named& each : given) {
    if (const auto found = unused.extract(each.name)) {
      places.push_back(found.mapped());
      continue;
    }
    if (std::ranges::count(all, each.name, &ArgDef::name) > 0) {
      return Invalid("the ", kind, " ", Quote(each.name), " is named twice");
    }
    const auto quote = [](std::string* out, const ArgDef& arg) { *out += Quote(arg.name); };
    return Invalid("the model has no ", kind, " ", Quote(each.name), "; it has ",
                   absl::StrJoin(all.subspan(0, 16), ", ", quote), all.size() > 16 ? ", ..." : "");
  }
  return places;
}

// A request with its tensors in the model's order.
struct ModelBatch {
  static absl::StatusOr<ModelBatch> Of(const ServedModel& model, InferRequest& request) {
    const OpDef& def = *model.op->def;
    ModelBatch batch = {model, std::vector<Tensor>(def.inputs.size())};
    OPMUX_ASSIGN_OR_RETURN(const auto places, PlacesOf(request.inputs, def.inputs, "input"));
    for (size_t i = 0; places.size() < def.inputs.size(); ++i) {
      if (std::ranges::count(places, i) > 0) continue;
      return Invalid("the input ", Quote(def.inputs[i].name), " is missing");
    }
    for (size_t i = 0; InferRequest::Input & input : std::exchange(request.inputs, {})) {
      batch.inputs[places[i++]] = std::move(input.tensor);
    }
    OPMUX_ASSIGN_OR_RETURN(batch.outputs, PlacesOf(request.outputs, def.outputs, "output"));
    if (batch.outputs.empty()) {
      for (const size_t i : batch.outputs = model.DefaultOutputs()) {
        request.outputs.push_back({def.outputs[i].name, request.all_as_text});
      }
    }
    return batch;
  }

  // It also tells which outputs are text, since a plan remembers its reply's size.
  std::string Key(const InferRequest& request) const {
    std::string key =
        absl::StrCat(model.op->def->name, "@", model.spec, " ", model.op->def->outputs.size());
    for (const Tensor& input : inputs) {
      absl::StrAppend(&key, Name(input.type.dtype), ToString(input.type.shape));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      absl::StrAppend(&key, request.outputs[i].as_text ? " text " : " ", outputs[i]);
    }
    return key.append(8, '\xFF');  // The keys of wire/ end with a size, so none is equal.
  }

  std::shared_ptr<const Batch> Make() const {
    const auto text = std::make_shared<std::deque<std::string>>();
    const auto batch = std::make_shared<Batch>(Batch{.text = text});
    Batch::Op& call = batch->ops.emplace_back();
    call.name = text->emplace_back(model.op->def->name);
    call.version = text->emplace_back(model.spec);
    for (size_t i = 0; i < inputs.size(); ++i) {
      call.inputs.push_back(text->emplace_back(absl::StrCat("input ", i)));
      batch->inputs.push_back({call.inputs.back(), Tensor{inputs[i].type}});
    }
    for (size_t i = 0; i < model.op->def->outputs.size(); ++i) {
      call.outputs.push_back(text->emplace_back(absl::StrCat("output ", i)));
    }
    for (const size_t i : outputs) batch->outputs.push_back({call.outputs[i]});
    return batch;
  }

  const ServedModel& model;
  std::vector<Tensor> inputs;
  std::vector<size_t> outputs;
};

bool SameNames(const OpDef& a, const OpDef& b) {
  return &a == &b || (std::ranges::equal(a.inputs, b.inputs, {}, &ArgDef::name, &ArgDef::name) &&
                      std::ranges::equal(a.outputs, b.outputs, {}, &ArgDef::name, &ArgDef::name));
}

}  // namespace

Engine::JobHandle InferCall::Submit(Caller caller, absl::Cord request, Submitter submitter) {
  bytes_ = std::move(request);
  size_ = std::ssize(bytes_);
  return daemon_.engine.Submit(*this, std::move(caller), submitter);
}

absl::StatusOr<Request> InferCall::Decode(Context& context) {
  OPMUX_ASSIGN_OR_RETURN(decoded_, codec_.Decode(std::exchange(bytes_, {}), context));
  context.Refund(size_);
  if (decoded_.id.size() > kLongestId) return Invalid("an id may have ", kLongestId, " bytes");
  OPMUX_ASSIGN_OR_RETURN(const ServedModel model, service_.Find(decoded_.model, decoded_.version));
  named_ = model.op->def;
  OPMUX_ASSIGN_OR_RETURN(ModelBatch call, ModelBatch::Of(model, decoded_));
  BatchRequest request = {.key = call.Key(decoded_)};
  request.batch = context.Recall(request.key);
  if (request.batch == nullptr) request.batch = call.Make();
  for (Tensor& input : call.inputs) {
    request.payload.inputs.push_back(
        {std::move(input.buffer), static_cast<uint64_t>(input.type.bytes())});
  }
  return request;
}

absl::StatusOr<double> InferCall::ReplyBytes(const Batch& /*batch*/, const Plan& plan) const {
  constexpr double kLongestNumber = 28;  // With its comma, and the room that strings leave unused.
  double on_wire = 0;
  double memory = 3 * kLongestId;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    if (plan.outputs[i].fault != kNone) continue;
    const TensorType& type = *plan.values[plan.outputs[i].value].type;
    const auto elements = static_cast<double>(type.elements());
    const auto bytes = static_cast<double>(type.bytes());
    const bool text = decoded_.outputs[i].as_text;
    on_wire += text ? 2 * elements : bytes;
    memory += 1024 + (text ? kLongestNumber * elements : std::min<double>(bytes, kLargestCopied));
  }
  OPMUX_RETURN_IF_ERROR(CheckFits(on_wire));
  return memory;
}

absl::Status InferCall::Encode(const Outcome& outcome) {
  // A version that was registered meanwhile may have its tensors in another order.
  if (model() != nullptr && !SameNames(*model(), *named_)) {
    return RefusedForNow("the model was replaced during the call; send it again");
  }
  if (const Outcome::Result* failed = outcome.FirstFailure()) return failed->fault.status;
  bytes_ = codec_.Encode({decoded_, model()->version, outcome.results});
  return CheckFits(static_cast<double>(bytes_.size()));
}

void InferCall::Send(const absl::Status& status) {
  absl::StatusOr<absl::Cord> reply = std::exchange(bytes_, {});
  if (!status.ok()) reply = status;
  decoded_ = {};
  daemon_.counters.request_seconds.Observe(
      ToSeconds(Record(metrics::Method::kModelInfer, status, status)));
  Reply(reply);
}

}  // namespace opmux::inference
