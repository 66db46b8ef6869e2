#include "report/diff/snapshot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "base/json_tree.hpp"
#include "base/number.hpp"
#include "base/plan_schema.hpp"
#include "base/secret_scan.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "report/plan/stage_view.hpp"

namespace trainplan::diff {
namespace {

using NodeKind = JsonNode::Kind;

/// Both follow from the arguments, and the groups can be huge.
constexpr std::array<std::string_view, 2> k_uncompared_keys{"groups", "patches"};

/// A null node if the member is missing or null.
const JsonNode& member(const JsonNode& parent, std::string_view key, NodeKind kind) {
  static const JsonNode k_missing;
  constexpr std::array k_kind_names{"null", "true or false", "a number", "a string", "a list", "an object"};
  const JsonNode* found = parent.find(key);
  if (found != nullptr && !found->is_null() && found->kind != kind) {
    throw Error(fmt::format("its `{}` is not {}", key, k_kind_names.at(static_cast<std::size_t>(kind))));
  }
  return found == nullptr ? k_missing : *found;
}

const std::vector<JsonNode>& items_of(const JsonNode& parent, std::string_view key, NodeKind kind) {
  const std::vector<JsonNode>& items = member(parent, key, NodeKind::array).items;
  if (std::ranges::any_of(items, [&](const JsonNode& item) { return item.kind != kind; })) {
    throw Error(fmt::format("its `{}` holds an item of the wrong type", key));
  }
  return items;
}

Value value_of(const JsonNode& node) {
  switch (node.kind) {
    case NodeKind::null:
      return {};
    case NodeKind::boolean:
      return node.number != 0;
    case NodeKind::number: {
      const auto whole = parse_python_int(node.text);
      return whole ? Value(*whole) : Value(node.number);
    }
    case NodeKind::text:
      return without_secrets(node.text, TextKind::word);
    case NodeKind::object:
      throw Error(fmt::format("its `{}` is an object, where a value belongs", abridged(node.key)));
    case NodeKind::array:
      break;
  }
  Value::List items;
  for (const JsonNode& item : node.items) {
    items.push_back(value_of(item));
  }
  return items;
}

std::int64_t amount_in(const JsonNode& number, std::string_view key) {
  const auto whole = parse_python_int(number.text);
  if (!whole || *whole < 0) {
    throw Error(fmt::format("its `{}` holds {}, where a whole number from 0 belongs", key, abridged(number.text)));
  }
  return *whole;
}

Value amount_of(const JsonNode& parent, std::string_view key) {
  const JsonNode& number = member(parent, key, NodeKind::number);
  return number.is_null() ? Value() : Value(amount_in(number, key));
}

Value text_of(const JsonNode& parent, std::string_view key) {
  return value_of(member(parent, key, NodeKind::text));
}

template <typename Item>
Value as_list(const std::set<Item>& items) {
  return Value::List(items.begin(), items.end());
}

Value names_of(const JsonNode& parent, std::string_view key) {
  std::set<std::string> names;
  for (const JsonNode& name : items_of(parent, key, NodeKind::text)) {
    names.insert(name.text);
  }
  return as_list(names);
}

/// The layers in one of the lists of these stages' chunks. None if any is not known.
Value layers_of(std::span<const JsonNode> stages, std::string_view list) {
  std::set<std::int64_t> layers;
  bool is_known = !stages.empty();
  for (const JsonNode& stage : stages) {
    is_known = is_known && !member(stage, "chunks", NodeKind::array).is_null();
    for (const JsonNode& chunk : items_of(stage, "chunks", NodeKind::object)) {
      is_known = is_known && !member(chunk, list, NodeKind::array).is_null();
      for (const JsonNode& layer : items_of(chunk, list, NodeKind::number)) {
        layers.insert(amount_in(layer, list));
      }
    }
  }
  return is_known ? as_list(layers) : Value();
}

/// A stored plan may have been edited, or written when fewer kinds of secret were known.
bool shows_secret(std::string_view name, const JsonNode& value) {
  return !value.text.starts_with("${") && is_secret(name, value.text);
}

class SnapshotReader {
public:
  explicit SnapshotReader(const JsonNode& plan) : m_plan(plan), m_stages(items_of(plan, "stages", NodeKind::object)) {}

  Snapshot read() {
    for (const Stack& stack : all_stacks()) {
      if (text_of(m_plan, "stack") == Value(stack.name) && text_of(m_plan, "stack_version") == Value(stack.version)) {
        m_snapshot.stack = &stack;
      }
    }
    m_snapshot.stages = m_stages.size();
    for (const JsonNode& remark : items_of(m_plan, "remarks", NodeKind::text)) {
      m_snapshot.remarks.push_back(without_secrets(remark.text));
    }
    read_job();
    read_launch();
    read_members(Section::arguments, "", member(m_plan, "args", NodeKind::object));
    read_layout();
    read_memory();
    read_time();
    return std::move(m_snapshot);
  }

private:
  void add(Entry entry) { m_snapshot.entries.push_back(std::move(entry)); }

  void read_members(Section section, std::string_view prefix, const JsonNode& object) {
    std::set<std::string_view> seen;
    for (const JsonNode& item : object.items) {
      if (!seen.insert(item.key).second) {
        throw Error(fmt::format("its `{}` has `{}` twice", object.key, abridged(item.key)));
      }
      const bool is_hidden = section == Section::arguments && shows_secret("--" + item.key, item);
      add({section, std::string(prefix) + item.key, is_hidden ? Value(std::string("***")) : value_of(item)});
    }
  }

  void read_job() {
    add({Section::job, "stack", text_of(m_plan, "stack")});
    add({Section::job, "stack_version", text_of(m_plan, "stack_version")});
    add({Section::job, "starts_on_stock", value_of(member(m_plan, "starts_on_stock", NodeKind::boolean))});
    std::set<std::string> rules;
    for (const JsonNode& finding : items_of(m_plan, "diagnostics", NodeKind::object)) {
      if (member(finding, "severity", NodeKind::text).text == "warning") {
        rules.insert(member(finding, "rule", NodeKind::text).text);
      }
    }
    add({Section::job, "warnings", as_list(rules), Form::names});
    add({Section::job, "features", names_of(m_plan, "features"), Form::names});
    add({Section::job, "optimizer", text_of(member(m_plan, "optimizer", NodeKind::object), "class")});
    add({Section::job, "requires", names_of(m_plan, "requires"), Form::names});
  }

  /// A stored plan may spell out a secret that a plan made today would leave to the node. The job is the same.
  void read_environment(const JsonNode& launch) {
    std::set<std::string> inherited;
    for (const JsonNode& name : items_of(launch, "inherit_env", NodeKind::text)) {
      inherited.insert(name.text);
    }
    JsonNode env = member(launch, "env", NodeKind::object);
    const auto is_spelt_out = [](const JsonNode& variable) { return shows_secret(variable.key, variable); };
    for (const JsonNode& variable : env.items) {
      if (is_spelt_out(variable)) {
        inherited.insert(variable.key);
      }
    }
    std::erase_if(env.items, is_spelt_out);
    read_members(Section::job, "env.", env);
    add({Section::job, "inherit_env", as_list(inherited), Form::names});
  }

  void read_launch() {
    const JsonNode& launch = member(m_plan, "launch", NodeKind::object);
    add({Section::layout, "world_size", amount_of(m_plan, "world_size")});
    if (launch.is_null()) {
      m_snapshot.remarks.emplace_back("it has no launch command, so its entry script and environment are not known");
      return;
    }
    add({Section::job, "entry", text_of(launch, "entry")});
    read_environment(launch);
    read_starting(launch);
    add({Section::layout, "nodes", amount_of(launch, "nodes")});
    add({Section::layout, "devices_per_node", amount_of(launch, "devices_per_node")});
    if (const auto unknown = std::ranges::count_if(member(launch, "argv", NodeKind::array).items, &JsonNode::is_null)) {
      m_snapshot.remarks.push_back(fmt::format("its command line has {}, and an unknown value is compared as None",
                                               counted(unknown, "unknown word")));
    }
  }

  /// Plans of the first release do not say these things, and no difference is made of that.
  void read_starting(const JsonNode& launch) {
    const JsonNode& settings = member(launch, "launcher_settings", NodeKind::object);
    if (settings.is_null()) {
      return;
    }
    Value::List options;
    for (const JsonNode& setting : settings.items) {
      if (setting.key != "program") {
        options.emplace_back(
          without_secrets(fmt::format("--{}{}{}", setting.key, setting.text.empty() ? "" : " ", setting.text)));
      }
    }
    const auto add_if_both = [&](const char* name, Value value, Form form) {
      add({Section::job, name, std::move(value), form, Entry::Needs::both_sides});
    };
    add_if_both("launcher", text_of(settings, "program"), Form::plain);
    add_if_both("launcher_options", options, Form::names);
    add_if_both("setup", value_of(member(launch, "setup", NodeKind::array)), Form::names);
    add_if_both("unknown_words", value_of(member(launch, "unknown_words", NodeKind::array)), Form::names);
  }

  void read_layout() {
    const JsonNode& sizes = member(m_plan, "parallel", NodeKind::object);
    for (const char* name : {"tp", "tp_x", "tp_y", "cp", "dp", "pp", "vpp", "ep", "etp", "num_microbatches"}) {
      const JsonNode& size = member(sizes, name, NodeKind::number);
      add({Section::layout, name, value_of(size)});
    }
    for (const char* list : {"noop", "swap", "recompute", "compress"}) {
      add({Section::layout, list, layers_of(m_stages, list), Form::layers});
    }
    std::set<std::string> scopes;
    for (const JsonNode& stage : m_stages) {
      for (const JsonNode& chunk : items_of(stage, "chunks", NodeKind::object)) {
        scopes.insert(member(chunk, "recompute_scope", NodeKind::text).text);
      }
    }
    scopes.erase("");
    add({Section::layout, "recompute_scope", as_list(scopes)});
    for (std::size_t stage = 0; stage < m_stages.size(); ++stage) {
      add({Section::layout, fmt::format("stage.{}.layers", stage), layers_of({&m_stages[stage], 1}, "layers"),
           Form::layers, Entry::Needs::same_stages});
    }
  }

  /// Null if no stage has the amount.
  const JsonNode& highest(std::string_view key, bool is_in_memory) const {
    static const JsonNode k_none_found;
    const JsonNode* found = &k_none_found;
    std::int64_t most = -1;
    for (const JsonNode& stage : m_stages) {
      const JsonNode& holder = is_in_memory ? member(stage, "memory", NodeKind::object) : stage;
      if (const Value amount = amount_of(holder, key); !amount.is_none() && amount.integer() > most) {
        most = amount.integer();
        found = &holder;
      }
    }
    return *found;
  }

  void read_memory() {
    const JsonNode& fullest = highest("peak_bytes", true);
    if (const Value fit = text_of(fullest, "fit"); !fit.is_none()) {
      const Value usable = value_of(
        member(member(m_plan, "device", NodeKind::object), "usable_bytes", NodeKind::number));
      add({Section::memory, "fit", fit, Form::plain, Entry::Needs::both_sides});
      add({Section::memory, "usable_bytes", usable, Form::bytes, Entry::Needs::both_sides});
    }
    add({Section::memory, "peak_bytes", amount_of(fullest, "peak_bytes"), Form::bytes});
    for (const MemoryPart& part : k_memory_parts) {
      add({Section::memory, fmt::format("breakdown.{}", part.name),
           amount_of(member(fullest, "breakdown", NodeKind::object), part.name), Form::bytes});
    }
    add({Section::memory, "pinned_host_bytes", amount_of(highest("pinned_host_bytes", true), "pinned_host_bytes"),
         Form::bytes});
    add({Section::memory, "parameters", amount_of(highest("parameters", false), "parameters"), Form::count});
    for (std::size_t stage = 0; m_stages.size() > 1 && stage < m_stages.size(); ++stage) {
      add({Section::memory, fmt::format("stage.{}.peak_bytes", stage),
           amount_of(member(m_stages[stage], "memory", NodeKind::object), "peak_bytes"), Form::bytes,
           Entry::Needs::same_stages});
    }
  }

  void read_time() {
    const JsonNode& step = member(m_plan, "step", NodeKind::object);
    const auto add_figure = [&](std::string name, const JsonNode& number, Form form) {
      if (!number.is_null()) {
        add({Section::time, std::move(name), number.number, form, Entry::Needs::both_sides});
      }
    };
    add_figure("seconds", member(step, "seconds", NodeKind::number), Form::seconds);
    const JsonNode& terms = member(step, "terms", NodeKind::object);
    for (const std::string_view term : timing::k_term_names) {
      add_figure(fmt::format("terms.{}", term), member(terms, term, NodeKind::number), Form::seconds);
    }
    add_figure("mfu", member(step, "mfu", NodeKind::number), Form::share);
    add_figure("total_seconds", member(step, "total_seconds", NodeKind::number), Form::seconds);
  }

  const JsonNode& m_plan;
  const std::vector<JsonNode>& m_stages;
  Snapshot m_snapshot;
};

void refuse_other_documents(const JsonNode& plan) {
  const Value version = amount_of(plan, "schema_version");
  refuse_newer_plan(version.is_none() ? 0 : version.integer());
  for (const std::string_view key : {"schema_version", "stack", "args", "parallel"}) {
    if (plan.find(key) == nullptr || plan.find(key)->is_null()) {
      throw Error(fmt::format("it has no `{}`, so it is not the output of `trainplan plan`", key));
    }
  }
}

}  // namespace

Snapshot read_snapshot(std::string source, std::string_view plan_json) {
  try {
    const JsonNode plan = parse_json(plan_json, k_uncompared_keys);
    refuse_other_documents(plan);
    Snapshot snapshot = SnapshotReader(plan).read();
    snapshot.source = std::move(source);
    return snapshot;
  } catch (const Error& fault) {
    throw Error(fmt::format("cannot read the plan {}: {}", source, fault.what()));
  }
}

}  // namespace trainplan::diff
