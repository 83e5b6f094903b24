// The least that a gRPC server can do: completion queues that send each request's bytes back
// unparsed. Its argument is the number of threads.
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <iostream>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "opmux/v1/opmux.grpc.pb.h"

namespace {

// A registered method, which is faster than gRPC's generic service.
using Generated = opmux::v1::DispatchService;
using Service = Generated::WithRawMethod_ExecuteBatch<Generated::Service>;

struct Call {
  grpc::ServerContext context;
  grpc::ByteBuffer bytes;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder{&context};
  bool answered = false;
};

void Serve(Service& service, grpc::ServerCompletionQueue& queue) {
  const auto offer = [&] {
    auto* call = new Call;
    service.RequestExecuteBatch(&call->context, &call->bytes, &call->responder, &queue, &queue,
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
    call->responder.Finish(call->bytes, grpc::Status::OK, call);
    offer();
  }
}

}  // namespace

int main(int argc, char** argv) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);  // As the daemon does.
  Service service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.RegisterService(&service);
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(argc > 1 ? std::atoi(argv[1])
                                                                            : 1);
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  std::cout << "listening on 127.0.0.1:" << port << "\n" << std::flush;
  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (auto& queue : queues) threads.emplace_back(Serve, std::ref(service), std::ref(*queue));
}
