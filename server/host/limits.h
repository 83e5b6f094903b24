// How much of the machine this process may use, under cgroups v1 and v2.
#pragma once

#include <cstdint>
#include <filesystem>

namespace opmux::host {

struct Limits {
  // The CPUs of its affinity mask, and the machine's memory.
  static Limits OfMachine();

  // Lowered by the process's cgroups and their ancestors. `root` stands for "/".
  Limits WithinCgroups(const std::filesystem::path& root = "/") const;

  int cpus;
  int64_t memory_bytes;
};

// Has malloc keep some tens of MiB that are freed, until malloc_trim. Otherwise each large message,
// and each batch of many ops, pays a page fault for every page that it touches.
void KeepFreedMemory();

// Lets the process open as many files as it may ask for, and returns that number.
int64_t RaiseDescriptorLimit();

}  // namespace opmux::host
