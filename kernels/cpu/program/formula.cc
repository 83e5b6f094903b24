#include "kernels/cpu/program/formula.h"

#include <numeric>

#include "kernels/core/element.h"

namespace opmux::cpu {

Formula::Value Formula::Add(Input input) {
  inputs_.push_back(std::move(input));
  return tape_.Input(inputs_.back().dtype);
}

Formula::Value Formula::Load(const Array& array, Dtype as) {
  return Cast(
      Add({array.dtype, array.data, Elements(array.shape), BroadcastStrides(array.shape, shape_)}),
      as);
}

Formula::Value Formula::Constant(double value, Dtype dtype) {
  auto* element = reinterpret_cast<std::byte*>(&constants_.at(constant_count_++));
  StoreDouble(dtype, value, element);
  return Load({dtype, {}, element}, dtype);
}

Formula::Value Formula::Position(DimSet dims, Dtype dtype) {
  Shape counted(shape_.begin(), shape_.end());
  for (size_t dim = 0; dim < counted.size(); ++dim) {
    if (!dims[dim]) counted[dim] = 1;
  }
  return Add({dtype, nullptr, 0, BroadcastStrides(counted, shape_)});
}

Formula::Value Formula::operator()(absl::string_view body, std::initializer_list<Value> operands) {
  const Dtype dtype = std::rbegin(operands)->dtype;
  return (*this)(body, operands, dtype, dtype);
}

Formula::Value Formula::operator()(absl::string_view body, std::initializer_list<Value> operands,
                                   Dtype dtype, Dtype result) {
  return tape_.Apply(tape_.loops().bodies.at(body), dtype, result, operands);
}

Formula::Sources Formula::SourcesInOrder(absl::Span<const int> order) const {
  const auto ordered = [order](ShapeView values) {
    Shape result;
    for (const int dim : order) result.push_back(values[dim]);
    return result;
  };
  const Shape shape = ordered(shape_);
  Sources sources;
  for (const Input& input : inputs_) {
    sources.push_back(
        {input.dtype, input.data, input.elements, Walk(shape, ordered(input.strides))});
  }
  return sources;
}

void Formula::Store(Value value, const Array& to, RunContext& context) && {
  tape_.Store(Cast(value, to.dtype));
  tape_.Finish();
  absl::InlinedVector<int, kMaxRank> order(shape_.size());
  std::iota(order.begin(), order.end(), 0);
  // Kernels apply no body that can fail.
  RunTape(tape_, SourcesInOrder(order), {to.data}, Elements(shape_), context).IgnoreError();
}

void Formula::Reduce(Value value, Fold fold, DimSet dims, std::byte* out, Scratch scratch,
                     RunContext& context) && {
  tape_.Expose(value);
  tape_.Finish();
  int64_t results = 1;
  int64_t terms = 1;
  for (size_t dim = 0; dim < shape_.size(); ++dim) (dims[dim] ? terms : results) *= shape_[dim];
  // The two ways round differently, so the sizes of the kept dimensions have no say.
  const bool columns = !shape_.empty() && !dims[shape_.size() - 1];
  absl::InlinedVector<int, kMaxRank> order;
  for (const bool reduced : {columns, !columns}) {
    for (int dim = 0; dim < std::ssize(shape_); ++dim) {
      if (dims[dim] == reduced) order.push_back(dim);
    }
  }
  RunFold({tape_, SourcesInOrder(order), fold, ComputeDtype(value.dtype), results, terms, columns},
          out, scratch, context);
}

}  // namespace opmux::cpu
