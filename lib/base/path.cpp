#include "base/path.hpp"

#include <fmt/core.h>

#include <unistd.h>
#include <filesystem>

#include <array>
#include <climits>
#include <vector>

#include "base/text.hpp"

namespace trainplan {

std::string tidy_path(std::string_view path) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(path, '/')) {
    if (part == ".." && !parts.empty() && parts.back() != "..") {
      parts.pop_back();
    } else if (!part.empty() && part != "." && !(part == ".." && path.starts_with('/'))) {
      parts.emplace_back(part);
    }
  }
  return (path.starts_with('/') ? "/" : "") + join(parts, "/");
}

std::string folder_of(std::string_view path) {
  const std::size_t name_end = path.find_last_not_of('/');
  const std::size_t slash = path.rfind('/', name_end);
  if (slash == std::string_view::npos) {
    return ".";
  }
  const std::size_t end = path.find_last_not_of('/', slash);
  return end == std::string_view::npos ? "/" : std::string(path.substr(0, end + 1));
}

std::string absolute_path(const std::string& path) {
  if (path.starts_with('/')) {
    return tidy_path(path);
  }
  std::array<char, PATH_MAX> buffer;
  const char* start = ::getcwd(buffer.data(), buffer.size());
  return tidy_path(std::string(start != nullptr ? start : "").append("/").append(path));
}

std::string path_from_here(const std::string& path) {
  return std::filesystem::path(absolute_path(path)).lexically_relative(absolute_path("."));
}

std::string uri_of(std::string_view path) {
  constexpr std::string_view k_unreserved = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/";
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const char c : path.starts_with("./") ? path.substr(2) : path) {
    uri += k_unreserved.find(c) != std::string_view::npos ? std::string(1, c)
                                                          : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return uri;
}

}  // namespace trainplan
