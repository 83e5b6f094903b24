// Looks at other processes.
#pragma once

#include <sys/types.h>

#include <fstream>
#include <string>

namespace opmux::host {

// Whether a signal or a debugger has stopped it. False for one that this process cannot see.
inline bool IsStopped(pid_t process) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line, '\0');
  const size_t name_end = line.rfind(") ");
  return name_end != std::string::npos && (line[name_end + 2] == 'T' || line[name_end + 2] == 't');
}

}  // namespace opmux::host
