// Keeps a tensor on a stream and holds a region until it is killed. Its arguments are the daemon's
// address and memory socket. With a third, it then asks for the tensor again and again, and never
// reads an answer.
#include <unistd.h>

#include <iostream>

#include "opmux/client.h"

// NOLINTNEXTLINE(bugprone-exception-escape): a tool may end with the exception's message.
int main(int argc, char** argv) {
  if (argc < 3) return 2;
  alarm(120);
  const opmux::SharedMemory memory = opmux::SharedMemory::Create(1 << 20, argv[2]).value();
  const auto stream = opmux::Client(argv[1]).OpenStream();
  opmux::v1::ExecuteStreamRequest request;
  opmux::v1::ExecuteBatchRequest& batch = *request.mutable_batch();
  opmux::AddInput(batch, "x", opmux::MakeTensor(std::vector<float>(1 << 18)));
  opmux::Keep(batch, "x");
  if (!stream->Execute(request).ok()) return 1;
  std::cout << "holding on\n" << std::flush;
  batch.clear_outputs();
  opmux::AddOp(batch, "neg", {"x"}, {"y"});
  for (int sent = 0; argc > 3 && sent < 2000 && stream->Send(request);) ++sent;
  pause();
}
