#include "server/engine/prepared_call.h"

namespace opmux {
namespace {

// `dtype_of` gives the dtype of the tensor at an index.
absl::Status MoveSpans(absl::Span<const PreparedRequest::MovedSpan> moved, const char* what,
                       absl::Span<Payload::Place> places, absl::FunctionRef<Dtype(int)> dtype_of) {
  for (const auto& [index, region, offset, size] : moved) {
    if (index >= places.size() || !places[index].shared) {
      return Invalid("the prepared batch has no ", what, " ", index, " in shared memory");
    }
    Payload::Place& place = places[index];
    const absl::Status status =
        size == place.size
            ? CheckAlignment(offset, dtype_of(static_cast<int>(index)))
            : Invalid("its span has ", size, " bytes, but it was prepared with ", place.size);
    if (!status.ok()) return WithContext(status, absl::StrCat(what, " ", index));
    place.region = region;
    place.offset = offset;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status UnknownHandle() {
  return absl::NotFoundError("the handle is unknown; send the batch again, with prepare");
}

PreparedCall::PreparedCall(std::shared_ptr<const PlannedBatch> planned, Payload payload,
                           const Regions& regions)
    : planned_(std::move(planned)), payload_(std::move(payload)) {
  for (int i = 0; i < std::ssize(payload_.inputs); ++i) {
    if (payload_.inputs[i].data_size > 0) data_inputs_.push_back(i);
    if (payload_.inputs[i].shared) region_ids_.push_back(payload_.inputs[i].region);
  }
  for (const Payload::Place& place : payload_.outputs) {
    if (place.shared) region_ids_.push_back(place.region);
  }
  std::ranges::sort(region_ids_);
  region_ids_.erase(std::ranges::unique(region_ids_).begin(), region_ids_.end());
  payload_.regions.clear();
  HeldRegions held;
  bindings_ = BindMoved({}, regions, held);
}

int64_t PreparedCall::bytes() const {
  constexpr int64_t kPerPlace = sizeof(Payload::Place) + 4 * sizeof(Buffer);
  return planned_->own_bytes + kPerPlace * places();
}

absl::StatusOr<Bindings> PreparedCall::Bind(PreparedRequest& request, const Regions& regions,
                                            HeldRegions& held) const {
  if (request.data.size() != data_inputs_.size()) {
    return Invalid("the prepared batch has ", data_inputs_.size(), " inputs in data, but ",
                   request.data.size(), " were sent");
  }
  const bool moved = !request.inputs.empty() || !request.outputs.empty();
  OPMUX_ASSIGN_OR_RETURN(Bindings bindings,
                         moved ? BindMoved(request, regions, held) : BindUnmoved(regions, held));
  for (size_t i = 0; i < data_inputs_.size(); ++i) {
    const int input = data_inputs_[i];
    if (const uint64_t size = payload_.inputs[input].data_size; request.data[i].size != size) {
      return Invalid("input ", Quote(planned_->batch->inputs[input].name), " takes ", size,
                     " bytes, but data holds ", request.data[i].size);
    }
    bindings.inputs[input] = std::move(request.data[i].elements);
  }
  return bindings;
}

// A region's id is never used again, so the addresses hold for as long as the ids are known.
absl::StatusOr<Bindings> PreparedCall::BindUnmoved(const Regions& regions,
                                                   HeldRegions& held) const {
  for (const uint64_t id : region_ids_) {
    if (held.emplace_back(regions.Find(id)) == nullptr) return UnknownHandle();
  }
  return bindings_;
}

absl::StatusOr<Bindings> PreparedCall::BindMoved(const PreparedRequest& request,
                                                 const Regions& regions, HeldRegions& held) const {
  const Plan& plan = planned_->plan;
  Payload payload = payload_;
  OPMUX_RETURN_IF_ERROR(MoveSpans(request.inputs, "input", absl::MakeSpan(payload.inputs),
                                  [&](int i) { return plan.values[i].type->dtype; }));
  OPMUX_RETURN_IF_ERROR(
      MoveSpans(request.outputs, "output", absl::MakeSpan(payload.outputs),
                [&](int i) { return plan.values[plan.outputs[i].value].type->dtype; }));
  if (!regions.Attach(payload)) return UnknownHandle();
  held = std::move(payload.regions);
  return Bindings::Take(plan, payload);
}

}  // namespace opmux
