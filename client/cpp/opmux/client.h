// A client of the opmux daemon. Thread-safe; copies share their connections, which are made on
// first use and made again after a restart. It calls over the daemon's local socket if it has that,
// and may then be used in a forked child. Otherwise it uses gRPC.
//
//   opmux::Client client("localhost:7470");
//   absl::StatusOr<opmux::v1::Tensor> sum =
//       client.Run("add", {opmux::MakeTensor<float>({1, 2}), opmux::MakeTensor<float>({3, 4})});
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "opmux/builder.h"
#include "opmux/prepared_batch.h"
#include "opmux/request.h"
#include "opmux/settings.h"
#include "opmux/shared_memory.h"
#include "opmux/stream.h"

namespace opmux {

struct CallOptions {
  std::optional<std::chrono::nanoseconds> timeout;
};

struct ModelOptions {
  std::string version = "1.0.0";
  std::string doc;
  CallOptions call;  // The timeout is for the whole model.

  // Called with the bytes sent so far. The total grows once the model's external data is known.
  std::function<void(uint64_t sent, uint64_t total)> progress;
};

struct RegisteredModel {
  std::string version;
  std::string highest_version;  // What a call by name gets.
};

// Whether the daemon refused the request before it had any effect, because it was full or shutting
// down. Such a request is safe to send again, even if it writes in place.
bool NothingRan(const absl::Status& status);

// What a batch came to. An error means that it failed as a whole.
using BatchReply = absl::StatusOr<v1::ExecuteBatchResponse>;
using BatchCallback = std::function<void(BatchReply)>;

class Client {
 public:
  // "host:port" or "unix:path".
  explicit Client(const std::string& address = DefaultAddress());

  // If a file cannot be read, each call fails and says so.
  explicit Client(const ClientSettings& settings);

  // An error means that the batch failed as a whole. Each result has a status too: see TensorOf.
  absl::StatusOr<v1::ExecuteBatchResponse> Execute(const v1::ExecuteBatchRequest& request,
                                                   const CallOptions& options = {}) const;

  // `response` may be on an arena, which makes a reply with many results quicker to build.
  absl::Status Execute(const PreparedBatch& batch, v1::ExecuteBatchResponse& response,
                       const CallOptions& options = {}) const;

  // For a batch whose outputs all go to shared memory. It gives the first error, of the batch or of
  // a result, and saves building a response with an entry for each.
  absl::Status Execute(const PreparedBatch& batch, const CallOptions& options = {}) const;

  // These return at once, and are done with the request by then. `done` runs once, on a thread that
  // the client starts for all its callbacks, so it must not throw, or wait for another such call.
  // Only for a call that cannot start does it run on the caller's thread.
  // Destroying the last copy of the client cancels the calls, and waits for their callbacks.
  void ExecuteAsync(const v1::ExecuteBatchRequest& request, BatchCallback done,
                    const CallOptions& options = {}) const;
  void ExecuteAsync(const PreparedBatch& batch, BatchCallback done,
                    const CallOptions& options = {}) const;

  // Likewise, with a future in place of the callback.
  std::future<BatchReply> Submit(const v1::ExecuteBatchRequest& request,
                                 const CallOptions& options = {}) const;
  std::future<BatchReply> Submit(const PreparedBatch& batch, const CallOptions& options = {}) const;

  // The timeout is for the whole stream.
  std::unique_ptr<BatchStream> OpenStream(const CallOptions& options = {}) const;

  absl::Status RegisterOp(v1::OpDefinition definition, const CallOptions& options = {}) const;

  // Sends the ONNX file at `path` and its external data. The daemon has it until it exits.
  absl::StatusOr<RegisteredModel> RegisterModel(const std::string& name, const std::string& path,
                                                const ModelOptions& options = {}) const;

  absl::Status UnregisterOp(const std::string& name, const std::string& version = "1.0.0",
                            const CallOptions& options = {}) const;

  // A batch of one op that has one output.
  absl::StatusOr<v1::Tensor> Run(const std::string& op, std::vector<v1::Tensor> inputs,
                                 const OpAttrs& attrs = {}, const CallOptions& options = {}) const;

  // An empty name lists all.
  absl::StatusOr<v1::ListOpsResponse> ListOps(const std::string& name = "",
                                              const CallOptions& options = {}) const;

  absl::StatusOr<v1::GetStatsResponse> GetStats(const CallOptions& options = {}) const;
  absl::Status ResetStats(bool clear_caches = false, const CallOptions& options = {}) const;

  // OK while the daemon accepts work.
  absl::Status CheckHealth(const CallOptions& options = {}) const;

  // For SharedMemory::Create. Empty if this client knows of none.
  const std::string& memory_socket() const;

  // For the generated stubs. It starts gRPC, and does not add the token or the name.
  const std::shared_ptr<grpc::Channel>& channel() const;

 private:
  struct Connection;

  std::shared_ptr<Connection> connection_;
};

}  // namespace opmux
