#include "server/models/onnx/value.h"

#include <numeric>

#include "kernels/core/element.h"

namespace opmux::onnx {
namespace {

template <class T>
T Unwrap(absl::StatusOr<T> result) {
  if (!result.ok()) throw Refusal{result.status()};
  return *std::move(result);
}

// Takes off a permute that swaps the last two dimensions.
void Untranspose(Value& x, bool& transpose) {
  const Graph& graph = x.emitter().expander().graph();
  const int producer = graph.values[x.id()].producer;
  if (producer == kNone || x.rank() < 2 || graph.nodes[producer].def().name != "permute") return;
  std::vector<int64_t> swap(x.rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap.rbegin()[0], swap.rbegin()[1]);
  if (graph.nodes[producer].attrs().Ints("dims") != swap) return;
  x = x.emitter().Wrap(graph.nodes[producer].inputs[0]);
  transpose = !transpose;
}

}  // namespace

int64_t Product(ShapeView sizes) {
  if (const absl::Status status = CheckShape(sizes); !status.ok()) throw Refusal{status};
  return Elements(sizes);
}

int Value::axis(int64_t given) const {
  if (given < -rank() || given >= rank())
    Fail("the shape ", ToString(shape()), " has no axis ", given);
  return static_cast<int>(given < 0 ? given + rank() : given);
}

bool Value::is_constant() const {
  return emitter_->expander().graph().values[id_].constant != nullptr;
}

Tensor Value::Read() const {
  if (elements() > KnownValues::kLargestValue) {
    Fail("it takes a few numbers, not a tensor of ", ToString(shape()));
  }
  return elements() == 0 ? Tensor{type_} : Unwrap(emitter_->expander().Read(id_));
}

std::vector<double> Value::ReadFloats() const {
  const Tensor tensor = Read();
  std::vector<double> numbers(elements());
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = LoadDouble(dtype(), tensor.buffer.get() + i * SizeOf(dtype()));
  }
  return numbers;
}

Shape Value::ReadInts() const {
  if (kFloats.contains(dtype())) return To(Dtype::kI64).ReadInts();
  const Tensor tensor = Read();
  Shape numbers(elements());
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = Bounded(LoadInteger(dtype(), tensor.buffer.get() + i * SizeOf(dtype())));
  }
  return numbers;
}

double Value::ReadFloat() const {
  if (elements() != 1) Fail("it takes one number, not a tensor of ", ToString(shape()));
  return ReadFloats()[0];
}

int64_t Value::ReadInt() const {
  if (elements() != 1) Fail("it takes one number, not a tensor of ", ToString(shape()));
  return ReadInts()[0];
}

Value Value::operator()(const char* op, const Args& attrs) const { return Op(op, {*this}, attrs); }

Value Value::To(Dtype dtype) const {
  return dtype == type_.dtype ? *this
                              : (*this)("cast", {{"dtype", std::string(Name(dtype)).c_str()}});
}

Value Value::Reshape(const Shape& shape) const {
  return shape == type_.shape ? *this : (*this)("reshape", {{"shape", shape}});
}

Value Value::Expand(const Shape& shape) const {
  Product(shape);
  return shape == type_.shape ? *this : (*this)("expand", {{"shape", shape}});
}

Value Value::Permute(const Shape& order) const {
  if (std::ssize(order) != rank()) Fail(ToString(order), " is no order of ", rank(), " axes");
  Shape axes;
  Shape moved;  // Axes of size 1 can go anywhere without moving an element.
  Shape result;
  for (const int64_t given : order) {
    axes.push_back(axis(given));
    result.push_back(dim(given));
    if (std::ranges::count(axes, axes.back()) > 1) Fail(ToString(order), " repeats an axis");
    if (dim(given) != 1) moved.push_back(axes.back());
  }
  return std::ranges::is_sorted(moved) ? Reshape(result) : (*this)("permute", {{"dims", axes}});
}

Value Value::MoveAxis(int from, int to) const {
  Shape order(rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + axis(from));
  order.insert(order.begin() + axis(to), axis(from));
  return Permute(order);
}

Value Value::Slice(int64_t along, int64_t start, int64_t end, int64_t step) const {
  if (start == 0 && end >= dim(along) && step == 1) return *this;
  return (*this)("slice", {{"dim", axis(along)}, {"start", start}, {"end", end}, {"step", step}});
}

Value Value::At(int64_t along, int64_t index) const {
  Shape rest = shape();
  rest.erase(rest.begin() + axis(along));
  return Slice(along, index, index + 1).Reshape(rest);
}

Value Value::Along(int along, int rank) const {
  Shape shape(rank, 1);
  shape.at(along) = elements();
  return Reshape(shape);
}

Value Value::Like(double number) const {
  return emitter_->Scalar(number, kHalves.contains(dtype()) ? Dtype::kF32 : dtype());
}

std::vector<Value> Emitter::Apply(const char* op, absl::Span<const Value> inputs,
                                  const Args& attrs) {
  constexpr size_t kMostValues = 4 * kMaxBatchEntries;
  if (expander_.graph().values.size() > kMostValues)
    Fail("the model takes more than ", kMostValues, " ops");
  Graph::Node node = like_;
  node.op = built_ins_.at(op).get();
  node.site.def = &node.def();
  for (const Value& input : inputs) {
    if (input) node.inputs.push_back(input.id());
  }
  node.own_attrs =
      Unwrap(Attrs::Bind(node.def().attrs, std::vector<RawAttr>(attrs.begin(), attrs.end())));
  if (const absl::Status status =
          CheckArity(node.def(), node.inputs.size(), node.def().outputs.size());
      !status.ok()) {
    throw Refusal{status};
  }
  std::vector<Value> results;
  for (const int id : expander_.Apply(std::move(node))) {
    if (const int fault = expander_.graph().values[id].fault; fault != kNone) throw Faulted{fault};
    results.push_back(Wrap(id));
  }
  return results;
}

void Emitter::CheckRoomFor(int64_t numbers) const {
  constexpr int64_t kMostBytes = 64 << 20;
  if (numbers > (kMostBytes - expander_.graph().literal_bytes) / 8) {
    Fail("the plan's own tables would take more than ", FormatBytes(kMostBytes));
  }
}

Value Emitter::Add(Tensor tensor) {
  return Wrap(expander_.AddLiteral(std::move(tensor), like_.fixed ? like_.model : nullptr));
}

Value Emitter::Scalar(double number, Dtype dtype) {
  Tensor tensor = MakeLiteral({dtype});
  StoreDouble(dtype, number, tensor.buffer.get());
  return Add(std::move(tensor));
}

Value Emitter::Floats(absl::Span<const double> numbers, Dtype dtype) {
  CheckRoomFor(std::ssize(numbers));
  Tensor tensor = MakeLiteral({dtype, {std::ssize(numbers)}});
  for (size_t i = 0; i < numbers.size(); ++i) {
    StoreDouble(dtype, numbers[i], tensor.buffer.get() + i * SizeOf(dtype));
  }
  return Add(std::move(tensor));
}

Value Emitter::Integers(absl::Span<const int64_t> numbers) {
  CheckRoomFor(std::ssize(numbers));
  Tensor tensor = MakeLiteral({Dtype::kI64, {std::ssize(numbers)}});
  std::ranges::copy(numbers, reinterpret_cast<int64_t*>(tensor.buffer.get()));
  return Add(std::move(tensor));
}

Value Emitter::Arange(int64_t count) {
  constexpr int64_t kLongestTable = 1024;
  if (count > kLongestTable) return Scalar(1, Dtype::kI64).Expand({count})("cumsum") - 1;
  std::vector<int64_t> numbers(Product({count}));
  std::iota(numbers.begin(), numbers.end(), 0);
  return Integers(numbers);
}

Value Emitter::FromWeights(absl::FunctionRef<Value()> derive) {
  const bool before = std::exchange(like_.fixed, true);
  Value result = derive();
  like_.fixed = before;
  return result;
}

Value Op(const char* op, const std::vector<Value>& inputs, const Args& attrs) {
  if (inputs.empty() || !inputs[0]) Fail("it needs an input");
  return inputs[0].emitter().Apply(op, inputs, attrs)[0];
}

Value Take(const Value& x, int along, const Value& indices) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + x.axis(along)), indices.shape().begin(),
               indices.shape().end());
  const Value flat = indices.rank() > 1 ? indices.Reshape({indices.elements()}) : indices;
  return Op("index_select", {x, flat}, {{"dim", along}}).Reshape(shape);
}

Value FromStart(const Value& indices, int64_t size) {
  if (!kIntegers.contains(indices.dtype())) Fail("an index has the dtype ", Name(indices.dtype()));
  Value wide = indices.To(Dtype::kI64);
  if (wide.is_constant() && wide.elements() <= kMaxRank &&
      std::ranges::all_of(wide.ReadInts(), [](int64_t index) { return index >= 0; })) {
    return wide;
  }
  const Value shifted = wide + static_cast<double>(size);
  return Where(shifted < 0, wide, Where(wide < 0, shifted, wide));
}

Value LogSoftmax(const Value& x, int axis) {
  if (x.elements() == 0) return x;
  const Args along = {{"dim", axis}, {"keepdim", true}};
  const Value shifted = x - x("amax", along);
  const Value is_top = Op("eq", {shifted, x.Like(0)});
  const Value others = Where(is_top, x.Like(0), shifted("exp"))("sum", along);
  return shifted - (others + (is_top("sum", along) - 1).To(x.dtype()))("log1p");
}

Value Matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  Untranspose(b, transpose_b);
  return Op("matmul", {a, b}, {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

}  // namespace opmux::onnx
