// The least that a gRPC server can do: completion queues that send each request's bytes back
// unparsed. Its argument is the number of threads. With `echo` after that, it parses each request
// and moves its first input into a response; `stock_echo` also leaves malloc's settings alone.
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <iostream>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "opmux/v1/opmux.grpc.pb.h"
#include "server/host/limits.h"

namespace {

// A registered method, which is faster than gRPC's generic service.
using Generated = opmux::v1::DispatchService;

struct Raw {
  using Service = Generated::WithRawMethod_ExecuteBatch<Generated::Service>;

  const grpc::ByteBuffer& Answer() const { return request; }

  grpc::ServerContext context;
  grpc::ByteBuffer request;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder{&context};
  bool answered = false;
};

struct Parsed {
  using Service = Generated::WithAsyncMethod_ExecuteBatch<Generated::Service>;

  const opmux::v1::ExecuteBatchResponse& Answer() {
    response.add_results()->mutable_tensor()->Swap(request.mutable_inputs(0));
    return response;
  }

  grpc::ServerContext context;
  opmux::v1::ExecuteBatchRequest request;
  opmux::v1::ExecuteBatchResponse response;
  grpc::ServerAsyncResponseWriter<opmux::v1::ExecuteBatchResponse> responder{&context};
  bool answered = false;
};

template <class Call>
void Serve(typename Call::Service& service, grpc::ServerCompletionQueue& queue) {
  const auto offer = [&] {
    auto* call = new Call;
    service.RequestExecuteBatch(&call->context, &call->request, &call->responder, &queue, &queue,
                                call);
  };
  for (int i = 0; i < 8; ++i) offer();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    auto* call = static_cast<Call*>(tag);
    if (std::exchange(call->answered, true)) {
      delete call;
      continue;
    }
    call->responder.Finish(call->Answer(), grpc::Status::OK, call);
    offer();
  }
}

template <class Call>
void Run(int thread_count) {
  typename Call::Service service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&service);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(thread_count);
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  std::cout << "listening on 127.0.0.1:" << port << "\n" << std::flush;
  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues) threads.emplace_back(Serve<Call>, std::ref(service), std::ref(*queue));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  // Both as the daemon does.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (argc < 3 || std::string_view(argv[2]) != "stock_echo") opmux::host::KeepFreedMemory();
  (argc > 2 ? Run<Parsed> : Run<Raw>)(std::atoi(argv[1]));
}
