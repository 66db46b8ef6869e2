#pragma once

#include <cstddef>
#include <cstdint>

/// Bounds that keep any input cheap to refuse. Each is far above real use; docs/limits.md lists them.
namespace trainplan::limits {

inline constexpr std::size_t k_file_bytes = std::size_t{4} << 20;
/// These three hold for a YAML or JSON config together with the files that it extends.
inline constexpr std::size_t k_config_bytes = std::size_t{512} << 10;
inline constexpr std::size_t k_config_files = 200;
inline constexpr std::size_t k_config_keys = 5'000;
inline constexpr std::size_t k_plan_bytes = std::size_t{96} << 20;
/// A log is read as a stream, and the rest of a longer line is passed over.
inline constexpr std::uint64_t k_log_bytes = std::uint64_t{64} << 30;
inline constexpr std::size_t k_log_line_bytes = std::size_t{256} << 10;
/// In a plan, apart from its groups, or in a baseline.
inline constexpr std::size_t k_json_values = 500'000;
/// What trying fixes may take: candidates for each launch, and for each input the work of reading it again.
inline constexpr int k_fix_candidates = 400;
inline constexpr std::size_t k_fix_work_bytes = std::size_t{64} << 20;
/// `--fix` goes over its inputs this often at most, and each time applies this many fixes to one.
inline constexpr std::size_t k_mending_passes = 5;
inline constexpr int k_fixes_in_a_pass = 200;
/// The search for other launches that read an edited file.
inline constexpr std::size_t k_sharer_entries = 50'000;
inline constexpr std::size_t k_sharer_bytes = std::size_t{64} << 20;
/// One message to the language server.
inline constexpr std::size_t k_message_bytes = std::size_t{32} << 20;

/// A checkout's Python. What lies past these is not read, and a flag that it may declare is then no error.
inline constexpr std::size_t k_python_file_bytes = std::size_t{2} << 20;
/// These hold for each package and each entry script.
inline constexpr std::size_t k_python_bytes = std::size_t{16} << 20;
inline constexpr std::size_t k_python_files = 10'000;
inline constexpr std::size_t k_python_imports = 50'000;
inline constexpr std::size_t k_python_dataclasses = 200;
inline constexpr std::size_t k_declared_flags = 5'000;
inline constexpr std::size_t k_python_name_bytes = 1'000;
inline constexpr std::size_t k_python_choices_bytes = 4'000;
inline constexpr std::size_t k_python_call_depth = 8;
inline constexpr int k_nesting_depth = 100;
inline constexpr int k_include_depth = 32;
inline constexpr std::size_t k_string_bytes = std::size_t{4} << 20;
inline constexpr std::size_t k_words = 200'000;
inline constexpr std::int64_t k_list_items = 100'000;
inline constexpr std::int64_t k_layers = 10'000;
inline constexpr std::int64_t k_world_size = std::int64_t{1} << 20;

}  // namespace trainplan::limits
