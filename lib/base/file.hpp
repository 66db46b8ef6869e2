#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/limits.hpp"

namespace trainplan {

/// Who asked for a file. A user may name a pipe, as in `<(generate)`; a path found inside an input must be a file.
enum class Pipes { refused, allowed };

/// The bytes of a file, or of standard input for "-" where pipes are allowed. Throws Error.
std::string read_file(const std::string& path, std::size_t most_bytes = limits::k_file_bytes,
                      Pipes pipes = Pipes::refused);

/// Hands a file, a pipe or standard input over piece by piece. Throws Error.
void read_in_pieces(const std::string& path, const std::function<void(std::string_view)>& take);

/// The bytes of a regular file from `offset` on. Throws Error.
std::string part_of_file(const std::string& path, std::uint64_t offset, std::size_t most_bytes);

bool is_regular_file(const std::string& path);
bool is_directory(const std::string& path);

}  // namespace trainplan
