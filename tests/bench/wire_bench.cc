// Times the daemon's own readers and writer of the wire format beside protobuf's generated code,
// which is what each would otherwise be. Prints one JSON object.
#include "server/host/limits.h"
#include "server/wire/encode.h"
#include "server/wire/peek.h"
#include "server/wire/scan.h"
#include "server/wire/split.h"
#include "tests/bench/drive.h"
#include "tests/support/runner.h"

namespace opmux::test {
namespace {

using wire::Envelope;

// In the pieces that a socket would deliver. `bytes` outlives it.
absl::Cord Received(absl::string_view bytes) {
  absl::Cord cord;
  for (size_t at = 0; at < bytes.size(); at += 64 << 10) {
    cord.Append(absl::MakeCordFromExternal(bytes.substr(at, 64 << 10), [] {}));
  }
  return cord;
}

v1::ExecuteBatchRequest Adds(int count, int64_t floats) {
  v1::ExecuteBatchRequest request;
  for (int i = 0; i < count; ++i) {
    const std::string x = "x" + std::to_string(i);
    AddInput(request, x, MakeTensor(std::vector<float>(floats, 1)));
    AddOp(request, "add", {x, x}, {"y" + std::to_string(i)});
  }
  return request;
}

// The reply as generated code would build it.
std::string WithMessages(const Outcome& outcome) {
  google::protobuf::Arena arena;
  auto& response = *google::protobuf::Arena::CreateMessage<v1::ExecuteBatchResponse>(&arena);
  for (const Outcome::Result& result : outcome.results) {
    v1::Result& entry = *response.add_results();
    v1::Tensor& tensor = *entry.mutable_tensor();
    entry.set_name(result.name.data(), result.name.size());
    tensor.set_name(result.name.data(), result.name.size());
    tensor.set_dtype(v1::DTYPE_F32);
    tensor.add_shape(result.tensor.type.elements());
    tensor.set_data(result.tensor.buffer.get(), result.tensor.type.bytes());
  }
  return response.SerializeAsString();
}

void Measure(const std::string& label, int count, int64_t floats, Figures& figures) {
  Runner runner;
  BufferPool pool(runner.cpu());
  pool.SetRoom(1 << 30);
  const std::string bytes = Adds(count, floats).SerializeAsString();
  const absl::Cord request = Received(bytes);
  Outcome outcome;
  for (int i = 0; i < count; ++i) {
    const Buffer buffer = pool.Allocate(4 * floats);
    std::fill_n(buffer.get(), 4 * floats, std::byte{1});
    outcome.results.push_back({"y", {}, {{Dtype::kF32, {floats}}, buffer}});
  }
  if (wire::Encode(outcome, Envelope::kBatch) != WithMessages(outcome)) {
    throw std::runtime_error("the replies differ");
  }
  const std::map<std::string, std::function<bool()>> ways = {
      {"parse",
       [&] {
         google::protobuf::Arena arena;
         using Message = v1::ExecuteBatchRequest;
         return wire::Parse(request, *google::protobuf::Arena::CreateMessage<Message>(&arena)).ok();
       }},
      {"split",
       [&] {
         Payload payload;
         return wire::Split(request, Envelope::kBatch, pool, payload).ok();
       }},
      {"peek", [&] { return !wire::Peek(request, Envelope::kBatch).mutates; }},
      {"serialise", [&] { return !WithMessages(outcome).empty(); }},
      {"encode", [&] { return !wire::Encode(outcome, Envelope::kBatch).empty(); }}};
  for (int round = 0; round < 61; ++round) {
    for (const auto& [name, way] : ways) {
      const auto start = std::chrono::steady_clock::now();
      if (!way()) throw std::runtime_error(name + " failed");
      figures[label + "_" + name].push_back(SecondsSince(start));
    }
  }
}

}  // namespace
}  // namespace opmux::test

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main() {
  opmux::host::KeepFreedMemory();  // As the daemon does.
  opmux::test::Figures figures;
  opmux::test::Measure("many", 1000, 256, figures);
  opmux::test::Measure("large", 1, 4 << 20, figures);
  figures.Print();
}
