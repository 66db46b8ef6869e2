#pragma once

#include <string>
#include <string_view>

#include "input/read.hpp"
#include "support/scratch_folder.hpp"

namespace trainplan::testing {

/// Reads the file, and those that it names, from the disk.
Input read_input(const std::string& path, ReadOptions options);

/// The job's words with blanks between them. An unknown word has `?` in front, and one with a blank is quoted.
std::string words_of(const Launch& launch);
/// Each finding as `LINE:COLUMN rule: message; help`, one a line.
std::string findings_of(const Launch& launch);
/// The findings of each launch if it has any, or else its words; or why the input was declined.
std::string outcome_of(const Input& input);
std::string outcome_of(const std::string& path, std::string bytes, const ReadOptions& options = {});

}  // namespace trainplan::testing
