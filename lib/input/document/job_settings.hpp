#pragma once

#include <optional>
#include <span>
#include <string>

#include "input/document/reading.hpp"
#include "input/document/variables.hpp"

/// Reads what a config says of the job besides its flags. Mistakes become findings of the launch.
namespace trainplan::document {

inline constexpr std::string_view k_top_keys[] = {"stack", "cluster", "env",           "extends",
                                                  "args",  "entry",   "with_features", "schema_version"};
inline constexpr std::string_view k_cluster_keys[] = {"nodes",       "devices_per_node", "world_size",
                                                      "master_addr", "master_port",      "node_rank"};

/// A setting's name, whatever its case and whichever of `-` and `_` it has.
std::string setting_name(const Node& key);
/// "did you mean `nodes`?", or else the names that there are.
std::string help_among(std::string_view name, std::span<const std::string_view> names);
/// Reports a value that is neither a map nor null.
bool expect_map(const Node::Entry& entry, Reading& reading);

/// A scalar with its variables expanded.
Word read_text(const Node::Entry& entry, Variables& variables, Reading& reading);
/// Throws Refusal if there is no such stack: checked against some other one, the flags would raise false errors.
std::string read_stack_name(const Node::Entry& entry);
/// A list of names, or one text with commas between them. Empty if it is anything else.
std::optional<std::vector<std::string>> read_names(const Node& value);
/// Empty if the value is null, unknown or faulty.
std::optional<std::int64_t> read_count(const Node::Entry& entry, std::int64_t least, std::int64_t most,
                                       Variables& variables, Reading& reading);
/// Sets the launch's variables from maps of names to values, of which the later win. Null takes a variable out.
void read_env(std::span<const Node* const> maps, Variables& variables, Reading& reading);
/// Sets the launch's cluster from the entries of `cluster:` maps, of which the later win.
void read_cluster(std::span<const Node::Entry> entries, Variables& variables, Reading& reading);

}  // namespace trainplan::document
