// Sends timed calls to a server on loopback, and prints a benchmark's figures.
#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
#include "kernels/core/cancellation.h"
#include "tests/support/process.h"

namespace opmux::test {

inline double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

inline constexpr const char* kExecuteBatch = "/opmux.v1.DispatchService/ExecuteBatch";

inline std::string TextOf(const grpc::ByteBuffer& bytes) {
  grpc::Slice whole;
  return bytes.DumpToSingleSlice(&whole).ok() ? std::string(whole.begin(), whole.end()) : "";
}

struct Sample {
  double median_seconds;
  double calls_per_second;
};

// With messages for types, it also serialises each request and parses each reply.
template <class Request, class Response>
Sample Drive(const Client& client, const Request& request, int in_flight, int calls,
             const std::function<bool(const Response&)>& right,
             const std::string& method = kExecuteBatch) {
  struct Call {
    grpc::ClientContext context;
    Response response;
    grpc::Status status;
    Clock::time_point start = Clock::now();
  };
  grpc::TemplatedGenericStub<Request, Response> stub(client.channel());
  grpc::CompletionQueue queue;
  std::vector<double> latencies;
  const Clock::time_point start = Clock::now();
  for (int started = 0; std::ssize(latencies) < calls;) {
    for (; started < std::min<int64_t>(calls, std::ssize(latencies) + in_flight); ++started) {
      auto* call = new Call;
      const auto reader = stub.PrepareUnaryCall(&call->context, method, request, &queue);
      reader->StartCall();
      reader->Finish(&call->response, &call->status, call);
    }
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    const std::unique_ptr<Call> call(static_cast<Call*>(tag));
    latencies.push_back(SecondsSince(call->start));
    if (!call->status.ok() || !right(call->response)) throw std::runtime_error("a wrong reply");
  }
  return {Median(latencies), calls / SecondsSince(start)};
}

// Samples by name, of which the medians count.
struct Figures : std::map<std::string, std::vector<double>> {
  // As one JSON object.
  void Print() const {
    const auto field = [](std::string* out, const auto& entry) {
      absl::StrAppend(out, "\"", entry.first, "\": ", Median(entry.second));
    };
    std::cout << "{" << absl::StrJoin(*this, ", ", field) << "}\n";
  }
};

}  // namespace opmux::test
