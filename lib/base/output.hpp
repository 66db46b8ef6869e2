#pragma once

#include <string>
#include <string_view>

namespace trainplan {

/// Writes to standard output if the path is empty or "-". Throws Error.
///
/// A stream, which is a pipe, a device or an open descriptor such as /dev/stdout, is written to where it stands. A file
/// keeps its links, owner, mode and attributes, and a full disk leaves it as it was.
void write_output(const std::string& path, std::string_view content);

/// Throws the Error that write_output would for a folder, a read-only file or a descriptor that is not open.
void refuse_unwritable(const std::string& path);

/// Whether write_output would add to a stream, and so replace nothing.
bool is_stream(const std::string& path);

/// Whether both paths lead to one regular file, or would once it is written.
bool is_same_file(const std::string& a, const std::string& b);

}  // namespace trainplan
