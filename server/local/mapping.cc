#include "server/local/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <cstring>

#include "kernels/core/status.h"

namespace opmux::local {
namespace {

// The seals come first: asking any other file for its status could wait on a client's own server.
absl::StatusOr<struct stat> Inspect(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0) return Invalid("the descriptor is no memfd; make one with memfd_create");
  if ((seals & F_SEAL_SHRINK) == 0) {
    return Invalid("the file is not sealed against shrinking; create it with MFD_ALLOW_SEALING, ",
                   "and add F_SEAL_SHRINK");
  }
  struct statfs system = {};
  if (fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC) {
    return Invalid("a memfd of huge pages can fault; create it without MFD_HUGETLB");
  }
  struct stat file = {};
  if (fstat(fd, &file) != 0 || file.st_size == 0) {
    return Invalid("the file is empty; give it its size before it is sent");
  }
  return file;
}

}  // namespace

struct Mapper::Mapped {
  ~Mapped() {
    if (region.data != MAP_FAILED) munmap(region.data, region.size);
    mapper->GiveBack(share);
  }

  std::shared_ptr<Mapper> mapper;
  SharingLimits share;
  Region region;
  Descriptor connection;
};

absl::StatusOr<std::shared_ptr<const Region>> Mapper::Map(const Descriptor& file,
                                                          Descriptor& connection) {
  OPMUX_ASSIGN_OR_RETURN(const struct stat status, Inspect(file.get()));
  const SharingLimits share = {1, status.st_size,
                               std::max<int64_t>(status.st_size - status.st_blocks * 512, 0)};
  OPMUX_RETURN_IF_ERROR(Take(share));
  const auto size = static_cast<uint64_t>(status.st_size);
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  const bool writable = data != MAP_FAILED;
  if (!writable) data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  const int error = errno;
  // All memfds are in one file system, so the inode tells them apart.
  const std::shared_ptr<Mapped> mapped(new Mapped{
      shared_from_this(), share, {static_cast<std::byte*>(data), size, writable, status.st_ino}});
  if (data == MAP_FAILED) return Invalid("the file cannot be mapped: ", std::strerror(error));
  madvise(data, size, MADV_DONTDUMP);
  mapped->connection = std::move(connection);
  return std::shared_ptr<const Region>(mapped, &mapped->region);
}

absl::Status Mapper::Take(const SharingLimits& share) {
  const auto text = [](int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); };
  const std::lock_guard lock(mutex_);
  if (used_.regions >= limits_.regions) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the daemon holds ", limits_.regions, " regions (--max_regions); use fewer, larger ones"));
  }
  if (share.bytes > limits_.bytes - used_.bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        text(share.bytes), " more would pass --max_shared_memory, which is ", text(limits_.bytes)));
  }
  if (share.unallocated_bytes > limits_.unallocated_bytes - used_.unallocated_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(text(share.unallocated_bytes), " of the file is not allocated, which is more ",
                     "than the daemon can pay for; call fallocate on it first"));
  }
  used_ = {used_.regions + 1, used_.bytes + share.bytes,
           used_.unallocated_bytes + share.unallocated_bytes};
  return absl::OkStatus();
}

void Mapper::GiveBack(const SharingLimits& share) {
  const std::lock_guard lock(mutex_);
  used_ = {used_.regions - 1, used_.bytes - share.bytes,
           used_.unallocated_bytes - share.unallocated_bytes};
}

}  // namespace opmux::local
