#include "verify/run/capacity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan::verify {
namespace {

/// Three communicators, each with twice the default HCCL_BUFFSIZE.
constexpr double k_hccl_buffer_bytes = 3 * 400.0 * (1 << 20);

/// The number after a label in one of the kernel's files, or the first if there is no label.
std::optional<double> kernel_figure(const std::string& path, std::string_view label = {}) {
  try {
    const std::string text = read_file(path);
    const std::vector<std::string_view> words = split_words(text);
    const auto found = label.empty() ? words.begin() : std::ranges::find(words, label);
    const std::ptrdiff_t offset = label.empty() ? 0 : 1;
    return words.end() - found > offset ? parse_python_float(found[offset]) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The folders of this process's memory control group and its parents, in both versions of the hierarchy.
std::vector<std::string> control_group_folders() {
  std::vector<std::string> folders;
  const std::string listing = is_regular_file("/proc/self/cgroup") ? read_file("/proc/self/cgroup") : "";
  for (const std::string_view line : split(listing, '\n')) {
    const std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() == 3 && (fields[1].empty() || fields[1] == "memory")) {
      std::string folder = fields[1].empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
      for (const std::string_view part : split(fields[2], '/')) {
        folders.push_back(folder.append(part).append("/"));
      }
    }
  }
  return folders;
}

}  // namespace

std::optional<double> available_host_bytes() {
  std::optional<double> least;
  if (const std::optional<double> kibibytes = kernel_figure("/proc/meminfo", "MemAvailable:")) {
    least = *kibibytes * 1024;
  }
  for (const std::string& folder : control_group_folders()) {
    for (const auto& [file, held] : {std::pair{"memory.max", "anon"}, {"memory.limit_in_bytes", "total_rss"}}) {
      if (const std::optional<double> limit = kernel_figure(folder + file)) {
        // Past the limit the kernel thrashes and then kills. It can drop cached files, but not what processes hold.
        const double room = std::max(*limit - kernel_figure(folder + "memory.stat", held).value_or(0), 0.0);
        least = std::min(room, least.value_or(room));
      }
    }
  }
  return least;
}

void require_room(const Suite& suite, std::size_t ranks_on_host, const Hardware& hardware,
                  std::optional<double> host_bytes) {
  const auto require = [&](double needed, double available, const std::string& memory) {
    if (needed > available) {
      throw Error(fmt::format("{} needs about {} of {}, and {} is available", suite.feature(), format_bytes(needed),
                              memory, format_bytes(available)));
    }
  };
  const bool is_cpu = hardware.kind == BackendKind::cpu;
  if (!is_cpu) {
    require(suite.device_bytes + (suite.team_size > 1 ? k_hccl_buffer_bytes : 0),
            static_cast<double>(hardware.free_device_bytes), "memory on each device");
  }
  if (host_bytes) {
    const auto ranks = static_cast<double>(ranks_on_host);
    const double teams = std::ceil(ranks / static_cast<double>(suite.team_size));
    require((ranks * (suite.host_bytes + (is_cpu ? suite.device_bytes : 0))) + (teams * suite.leader_host_bytes),
            *host_bytes, "host memory for " + counted(static_cast<long long>(ranks_on_host), "rank"));
  }
}

}  // namespace trainplan::verify
