// Hands the connections that the daemon has accepted to a gRPC server.
#pragma once

#include <grpcpp/server_builder.h>

#include "server/host/descriptor.h"

namespace opmux::rpc {

class Entrance {
 public:
  Entrance(grpc::ServerBuilder& builder, std::shared_ptr<grpc::ServerCredentials> credentials)
      : acceptor_(builder.experimental().AddExternalConnectionAcceptor(
            grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
            std::move(credentials))) {}

  // Once the server has started.
  void Take(int listener, host::Descriptor connection) const {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters handed;
    handed.listener_fd = listener;
    handed.fd = connection.Release();
    acceptor_->HandleNewConnection(&handed);
  }

 private:
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
};

}  // namespace opmux::rpc
